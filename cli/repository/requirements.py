"""How to install a repository's Python packages."""

import re
import shlex
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dayfly.cli.repository import shell_scripts
from dayfly.errors import UsageError
from dayfly.spec import requirement_files
from dayfly.spec.text import read_text

_LISTS = (
    "requirements.txt",
    *(f"requirements{sign}{name}.txt" for name in ("train", "gpu", "base") for sign in "-_/"),
)
_OTHERS = ("requirements*.txt", "requirements/*.txt", "environment.y*ml", "Pipfile", "poetry.lock", "uv.lock")
_EXTRAS = ("train", "training")


@dataclass(frozen=True)
class Requirements:
    setup: tuple[str, ...]
    used: tuple[str, ...]  # the files that `setup` reads
    included: tuple[str, ...]  # by those files
    unused: tuple[str, ...]
    programs: dict[str, str]  # the console scripts that `setup` installs, with their functions
    import_path: tuple[str, ...]  # where the repository's own packages are, if they are not installed
    python: str | None  # only if dayfly's own will not do
    needs_git: bool
    makes_venv: bool  # a script of the job runs `uv venv`

    def env(self, *import_path: str) -> dict[str, str]:
        folders = ":".join(dict.fromkeys((*import_path, *self.import_path)))
        found = {"PYTHONPATH": folders} if folders else {}
        found |= {"UV_PROJECT_ENVIRONMENT": ".venv"} if self.makes_venv else {}
        # The version would come from .git, which is not uploaded.
        return found | ({"SETUPTOOLS_SCM_PRETEND_VERSION": "0.0.0"} if self.needs_git else {})


def of(folder: Path, command: str = "") -> Requirements:
    """With the job's `command`, its scripts also get the virtual environment that they name."""
    pyproject = _pyproject(folder / "pyproject.toml")
    project, tools = _table(pyproject, "project"), _table(pyproject, "tool")
    poetry, has_src = _table(tools, "poetry"), any(folder.glob("src/*.py")) or any(folder.glob("src/*/*.py"))
    extras = _table(project, "optional-dependencies")
    extra = next((name for name in _EXTRAS if name in extras), None)
    flag = f" --extra {extra}" if extra else ""
    steps: dict[str, str] = {}
    if (folder / "uv.lock").is_file() and (project or "uv" in tools):
        steps["uv.lock"] = f"uv sync{flag}"
        is_installed = bool(_table(tools, "uv").get("package", "build-system" in pyproject))
    else:
        if name := next((name for name in _LISTS if (folder / name).is_file()), None):
            steps[name] = f"pip install -r {shlex.quote(name)}"
        if is_installed := _is_package(folder, pyproject, has_src):
            target = shlex.quote(f".[{extra}]") if extra else "."
            steps["pyproject.toml" if project or poetry else "setup.py"] = f"pip install -e {target}"
        elif project.get("dependencies") or extra:
            steps["pyproject.toml"] = f"uv pip install -r pyproject.toml{flag}"
        elif poetry.get("dependencies") and not steps:
            steps["poetry.lock" if (folder / "poetry.lock").is_file() else "pyproject.toml"] = (
                "uv tool run poetry install --no-root"
            )
    seen = (
        path.relative_to(folder).as_posix() for pattern in _OTHERS for path in sorted(folder.glob(pattern))
    )
    import_path = [*(["."] if project or poetry else []), *(["src"] if has_src else [])]
    builders = str(_table(pyproject, "build-system").get("requires", "")).replace("_", "-")
    scripts = shell_scripts.text_of(command, folder)
    venv = shell_scripts.expected_venv(scripts)
    included = {one for name in steps for one in requirement_files.with_included(folder, name)}
    other_extras = (f"the extra `{name}`" for name in extras if name != extra)
    return Requirements(
        setup=(*([f'ln -s "$VIRTUAL_ENV" {venv}'] if venv else []), *steps.values()),
        used=tuple(steps),
        included=tuple(sorted(included - steps.keys())),
        unused=(*(name for name in seen if name not in included), *other_extras),
        programs=_table(poetry, "scripts") | _table(project, "scripts") if is_installed else {},
        import_path=() if is_installed else tuple(import_path),
        python=_python(str(project.get("requires-python", ""))),
        needs_git=is_installed and ("setuptools-scm" in builders or "hatch-vcs" in builders),
        makes_venv=bool(project and re.search(r"\buv +venv\b", scripts.removeprefix(command))),
    )


def above(folder: Path) -> Path | None:
    """The nearest file of requirements in the folders above, up to the root of the git repository."""
    places = [folder, *folder.parents]
    top = next((at for at, place in enumerate(places) if (place / ".git").exists()), 0)
    names = ("uv.lock", *_LISTS, "pyproject.toml", "setup.py")
    return next((one / name for one in places[1 : top + 1] for name in names if (one / name).is_file()), None)


def _pyproject(file: Path) -> dict[str, Any]:
    if not file.is_file():
        return {}
    try:
        return tomllib.loads(read_text(file, "Make it readable."))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"not valid TOML: {error}", "pip and uv would refuse it too.", str(file)) from None


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    return found if isinstance(found := parent.get(key), dict) else {}


def _is_package(folder: Path, pyproject: dict[str, Any], has_src: bool) -> bool:
    """Whether a build backend would find what to install. It fails on a folder of loose scripts and data."""
    project, tools = _table(pyproject, "project"), _table(pyproject, "tool")
    poetry = _table(tools, "poetry")
    if (setup := folder / "setup.py").is_file() and re.search(b"setuptools|distutils", setup.read_bytes()):
        return True
    name = re.sub(r"[-.]", "_", str(project.get("name") or poetry.get("name") or ""))
    if not name or False in (poetry.get("package-mode"), _table(tools, "uv").get("package")):
        return False
    stated = (
        _table(tools, "setuptools").keys() & {"packages", "py-modules", "package-dir"},
        "build" in _table(tools, "hatch"),
        "module" in _table(tools, "flit"),
        "build-backend" in _table(tools, "uv"),
        tools.keys() & {"maturin", "scikit-build"},
        "packages" in poetry,
        "scripts" in project,
        "dependencies" in project.get("dynamic", ()),
    )
    backend = str(_table(pyproject, "build-system").get("build-backend", "setuptools"))
    if "setuptools" in backend:  # outside src/, it refuses as soon as there is a second folder
        return any(stated) or (has_src and bool(project))
    places = (folder / parent / one for parent in (".", "src") for one in (name, name.lower()))
    return any(stated) or any((place / "__init__.py").is_file() for place in places)


def _python(specifier: str) -> str | None:
    """The nearest version to our own that `requires-python` allows, if it does not allow that one."""
    low, high = 0, sys.maxsize
    for sign, minor, patch in re.findall(r"([<>=~]=?)\s*3\.(\d+)(\.[\d*]+)?", specifier):
        if sign[0] != "<":
            low = max(low, int(minor))
        if sign == "<" and patch in ("", ".0"):
            high = min(high, int(minor) - 1)
        elif sign in ("<", "<=", "==") or (sign == "~=" and patch):
            high = min(high, int(minor))
    own = sys.version_info.minor
    nearest = max(low, min(own, high))
    return None if nearest == own else f"3.{nearest}"
