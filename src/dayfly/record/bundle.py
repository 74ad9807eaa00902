"""The job's workdir and dayfly's own code, as zip files that depend only on their contents."""

import hashlib
import shutil
import zipfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import dayfly
from dayfly.errors import UsageError
from dayfly.record.files import describe
from dayfly.record.walk import walk
from dayfly.spec.encoding import decode
from dayfly.spec.units import format_bytes

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_BYTES = 500 * 2**20
MAX_FILES = 100_000
VERSION_CONTROL = (".git", ".hg/", ".svn/")
CACHES = (
    *("__pycache__/", ".venv/", "node_modules/", ".DS_Store", ".ipynb_checkpoints/"),
    *(".mypy_cache/", ".pytest_cache/", ".ruff_cache/"),
)
CREDENTIALS = (
    *(".env", ".env.*", ".envrc", ".netrc", ".ssh/", ".aws/", ".pulumi/", "Pulumi.*.yaml"),
    "gha-creds-*.json",  # Google's login for GitHub Actions puts its key into the checkout
)
LEFT_OUT = (*VERSION_CONTROL, *CACHES, *CREDENTIALS)
_SHIPPED = (".py", ".ptx", ".sh", ".txt", ".j2")
_ADVICE = "List what the job does not need in .dayflyignore, and pass large data as `inputs`."


@dataclass(frozen=True)
class Bundle:
    files: dict[str, Path]
    bytes: int

    def digest(self) -> str:
        whole = hashlib.sha256()
        for name, path in self.files.items():
            whole.update(describe(path, name).model_dump_json().encode())
        return whole.hexdigest()

    def write(self, target: Path) -> None:
        with zipfile.ZipFile(target, "w") as archive:
            for name, path in self.files.items():
                entry = zipfile.ZipInfo(name)
                entry.compress_type = zipfile.ZIP_DEFLATED
                entry.external_attr = (0o100755 if path.stat().st_mode & 0o100 else 0o100644) << 16
                with path.open("rb") as source, archive.open(entry, "w") as out:
                    shutil.copyfileobj(source, out)


def of_workdir(root: Path, without: Collection[Path] = (), needed: Iterable[Path] = ()) -> Bundle:
    """What to upload. `needed` files go in even if they are ignored."""
    rules = _Rules(root)
    files: dict[str, Path] = {}
    total = 0

    def add(found: Iterable[tuple[str, Path]]) -> None:
        nonlocal total
        for name, path in found:
            total += 0 if name in files else path.stat().st_size
            files[name] = path
            if len(files) > MAX_FILES:
                raise UsageError(f"the workdir is over the limit of {MAX_FILES:,} files", _ADVICE, str(root))
            if total > MAX_BYTES:
                what = f"the workdir exceeds the limit of {format_bytes(MAX_BYTES)} at {name}"
                raise UsageError(what, _ADVICE, str(root))

    try:
        add(walk(root, lambda path, is_folder: path in without or rules.ignore(path, is_folder)))
        for path in needed:
            name = path.relative_to(root).as_posix()
            add([(name, path)] if path.is_file() else ((f"{name}/{part}", file) for part, file in walk(path)))
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}", _ADVICE, error.filename) from None
    return Bundle(files, total)


def of_dayfly() -> Bundle:
    """The launcher's own copy of the agent and the recipes, since a machine cannot install them."""
    root = Path(dayfly.__file__).parent
    launcher_only = {root / name for name in ("cli", "stacks", "components", "cloud_init")}
    found = walk(root, lambda path, _: path in launcher_only)
    files = {f"dayfly/{name}": path for name, path in found if path.suffix in _SHIPPED}
    return Bundle(files, sum(path.stat().st_size for path in files.values()))


def unpack(archive: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(archive) as source:
        for entry in source.infolist():
            Path(source.extract(entry, folder)).chmod(entry.external_attr >> 16 & 0o755)


class _Rules:
    """Ignore files as git reads them, from the repository's root down. A .dayflyignore overrides them all."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
        self.defaults = _compiled(LEFT_OUT)
        self.specs: dict[tuple[Path, str], list[tuple[str, GitIgnoreSpec]]] = {}
        # Rules from above that ignore the workdir itself would leave nothing of it.
        if root != self.top and self._is_ignored_by(root, True, ".gitignore"):
            self.top, self.specs = root, {}

    def ignore(self, path: Path, is_folder: bool) -> bool:
        if (asked := self._is_ignored_by(path, is_folder, ".dayflyignore")) is not None:
            return asked
        if is_folder and ((path / "pyvenv.cfg").exists() or (path / "conda-meta").is_dir()):
            return True
        by_default = self.defaults.match_file(_name_of(path, is_folder))
        return by_default or bool(self._is_ignored_by(path, is_folder, ".gitignore"))

    def _is_ignored_by(self, path: Path, is_folder: bool, kind: str) -> bool | None:
        for prefix, spec in self._above(path.parent, kind):
            if (match := spec.check_file(prefix + _name_of(path, is_folder)).include) is not None:
                return match
        return None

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


def _read_rules(file: Path) -> "GitIgnoreSpec":
    data = file.read_bytes()
    try:
        text = decode(data, str(file))
    except UsageError:  # git takes any bytes, such as a Latin-1 comment
        text = data.decode(errors="surrogateescape")
    try:
        return _compiled(text.splitlines())
    except ValueError as error:
        raise UsageError(str(error), "Fix or remove that line.", str(file)) from None
