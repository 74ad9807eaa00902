"""Which of a folder's files the user wants uploaded."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from dayfly.errors import UsageError
from dayfly.record import credential_files
from dayfly.spec.encoding import decode

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

VERSION_CONTROL = (".git", ".hg/", ".svn/")
CACHES = (
    *("__pycache__/", ".venv/", "node_modules/", ".DS_Store", ".ipynb_checkpoints/"),
    *(".mypy_cache/", ".pytest_cache/", ".ruff_cache/"),
)
PULUMI = (".pulumi/", "Pulumi.*.yaml")
_DEFAULTS = {
    "version control": VERSION_CONTROL,
    "a cache or an environment": CACHES,
    "Pulumi's state or stack settings": PULUMI,
}
_OWN = ".dayflyignore"


class _Match(NamedTuple):
    ignores: bool
    file: Path
    line: str


class IgnoreRules:
    """Ignore files as git reads them, from the repository's root down. A .dayflyignore overrides them all."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
        self.defaults = {what: _compiled(lines) for what, lines in _DEFAULTS.items()}
        self._numbers: dict[Path, dict[str, int]] = {}
        self.specs: dict[tuple[Path, str], list[tuple[str, GitIgnoreSpec]]] = {}
        # Rules from above that ignore the workdir itself would leave nothing of it.
        if root != self.top and (match := self._match(root, True, ".gitignore")) and match.ignores:
            self.top, self.specs = root, {}

    def reason(self, path: Path, is_folder: bool) -> str | None:
        """Why it is ignored, or None if it is not."""
        if own := self._match(path, is_folder, _OWN):
            return self._described(own) if own.ignores else None
        if is_folder and ((path / "pyvenv.cfg").exists() or (path / "conda-meta").is_dir()):
            return "a Python environment"
        for what, spec in self.defaults.items():
            if spec.match_file(_name_of(path, is_folder)):
                return what
        of_git = self._match(path, is_folder, ".gitignore")
        return self._described(of_git) if of_git and of_git.ignores else None

    def keeps(self, path: Path, is_folder: bool) -> bool:
        """Whether a `!` line of a .dayflyignore covers it."""
        own = self._match(path, is_folder, _OWN)
        return own is not None and not own.ignores

    def asks_for(self, path: Path, is_folder: bool = False) -> bool:
        """Whether a `!` line names it. One for its folder does not, unless that is such as `.ssh`."""
        for prefix, spec in self._above(path.parent, _OWN):
            found = spec.check_file(prefix + _name_of(path, is_folder))
            if found.index is not None:
                line = str(getattr(spec.patterns[found.index], "pattern", "")).strip().removeprefix("!")
                last = _compiled([f"/{line.rstrip('/').rpartition('/')[2]}"])
                folders = path.relative_to(self.root).parts[:-1]
                is_in_login = any(credential_files.by_name(name, True) for name in folders)
                is_named = (is_folder or not line.endswith("/")) and last.match_file(path.name)
                return not found.include and (is_named or is_in_login)
        return False

    def _match(self, path: Path, is_folder: bool, kind: str) -> _Match | None:
        for prefix, spec in self._above(path.parent, kind):
            found = spec.check_file(prefix + _name_of(path, is_folder))
            if found.include is not None and found.index is not None:
                line = str(getattr(spec.patterns[found.index], "pattern", "")).strip()
                return _Match(found.include, path.parents[prefix.count("/")] / kind, line)
        return None

    def _described(self, match: _Match) -> str:
        if match.file not in self._numbers:  # the last of equal lines is the one that decides
            self._numbers[match.file] = {line.strip(): at for at, line in enumerate(_lines(match.file), 1)}
        number = self._numbers[match.file].get(match.line)
        return f"ignored by `{match.line}` in {os.path.relpath(match.file, self.root)}:{number}"

    def _above(self, folder: Path, kind: str) -> "list[tuple[str, GitIgnoreSpec]]":
        """The rules that apply in this folder, nearest first, each with the path from its file to here."""
        if (folder, kind) not in self.specs:
            inherited = [] if folder == self.top else self._above(folder.parent, kind)
            specs = [(f"{prefix}{folder.name}/", spec) for prefix, spec in inherited]
            if (file := folder / kind).is_file():
                specs.insert(0, ("", _read_rules(file)))
            self.specs[folder, kind] = specs
        return self.specs[folder, kind]


def _name_of(path: Path, is_folder: bool) -> str:
    return f"{path.name}/" if is_folder else path.name


def _compiled(lines: Iterable[str]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(lines, backend="simple")  # the others take only names in UTF-8


def _lines(file: Path) -> list[str]:
    data = file.read_bytes()
    try:
        text = decode(data, str(file))
    except UsageError:  # git takes any bytes, such as a Latin-1 comment
        text = data.decode(errors="surrogateescape")
    return text.splitlines()


def _read_rules(file: Path) -> "GitIgnoreSpec":
    try:
        return _compiled(_lines(file))
    except ValueError as error:
        raise UsageError(str(error), "Fix or remove that line.", str(file)) from None
