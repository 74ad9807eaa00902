"""Which of the workdir's files `setup` depends on, so that a retry runs it again only when it must."""

import fnmatch
import posixpath
import re
from collections.abc import Callable, Collection, Iterator

_WORD = re.compile(r"""[^\s"'`;&|<>()=,:\[\]]+""")
# Installers read these without being told to.
_IMPLIED = (
    *("pyproject.toml", "setup.py", "setup.cfg", "uv.lock", "uv.toml", "poetry.lock", "pdm.lock", "Pipfile*"),
    *("pixi.toml", "pixi.lock", "environment.y*ml", ".python-version"),
)
_BUILDS = {"make", "cmake", "ninja", "meson", "cargo", "maturin", "build_ext"}
_BUILD_FILES = (
    *("[Mm]akefile", "CMakeLists.txt", "meson.build", "Cargo.*"),
    *(f"*.{suffix}" for suffix in ("mk", "c", "cc", "cpp", "h", "hpp", "cu", "cuh", "pyx", "rs")),
)
_LISTS_MORE = (".sh", ".bash", ".txt", ".in", "")  # scripts and requirements, which may name other files
_IN_PLACE = ("-e", "--editable", "cd", "pushd", "-C")  # the folder after these is not copied


def texts_and_files(setup: str, files: Collection[str], read: Callable[[str], str]) -> tuple[str, set[str]]:
    """The script with the scripts that it calls, and the files that any of them name."""
    texts, found = [setup], {file for pattern in _IMPLIED for file in _matching(pattern, files)}
    followed: set[str] = set()
    for text in texts:
        for word, before in _words(text):
            named = _matching(word, files)
            for file in named - followed:
                if posixpath.splitext(file)[1] in _LISTS_MORE and "*" not in word:
                    followed.add(file)
                    texts.append(read(file))
            found |= named
            if before == "-m":
                found |= _matching(f"{word.replace('.', '/')}.py", files) | _under(
                    word.replace(".", "/"), files
                )
            elif before not in _IN_PLACE:
                found |= _under("." if word == "--no-editable" else word, files)
            if word in _BUILDS or before in ("-e", "--editable"):  # compiled code is never in place
                found.update(file for pattern in _BUILD_FILES for file in _matching(pattern, files))
    return "\n".join(texts), found


def _words(text: str) -> Iterator[tuple[str, str]]:
    """Each word as a relative path, with the word before it."""
    for line in re.sub(r"(?m)(^|\s)#.*", "", text.replace("\\\n", " ")).splitlines():
        line = re.sub(r"(^|[;&|]\s*)\s*\.\s", r"\1 ", line)  # the dot that runs a script
        words = _WORD.findall(re.sub(r"\$\{?PWD\}?|\$\(pwd\)", ".", line))
        for before, word in zip(["", *words], words, strict=False):
            yield re.sub(r"^(\.\./|.*\$[^/]*/|/)+", "", posixpath.normpath(word)), before


def _matching(word: str, files: Collection[str]) -> set[str]:
    """In any folder, since the script may have changed to it."""
    if "*" in word:
        return {*fnmatch.filter(files, word), *fnmatch.filter(files, f"*/{word}")}
    return {file for file in files if file == word or file.endswith(f"/{word}")}


def _under(folder: str, files: Collection[str]) -> set[str]:
    return {file for file in files if folder == "." or file.startswith(f"{folder}/")}
