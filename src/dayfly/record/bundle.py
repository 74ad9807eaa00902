"""The job's workdir and dayfly's own code, as zip files that depend only on their contents."""

import builtins
import functools
import hashlib
import io
import shutil
import zipfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import dayfly
from dayfly.errors import UsageError
from dayfly.record.files import describe
from dayfly.record.ignore_rules import IgnoreRules
from dayfly.record.upload_screen import Screen
from dayfly.record.walk import walk
from dayfly.spec.units import format_bytes

MAX_BYTES = 500 * 2**20
MAX_FILES = 100_000
_SHIPPED = (".py", ".ptx", ".sh", ".txt", ".j2")
ADVICE = "List what the job does not need in .dayflyignore, and pass large data as `inputs`."
_ADVICE = f"{ADVICE} `dayfly preview --files` shows the sizes."


@dataclass(frozen=True)
class Bundle:
    files: dict[str, Path]
    bytes: int
    masked: "Mapping[Path, builtins.bytes]" = field(default_factory=dict, kw_only=True)  # sent in their place
    left_out: Mapping[Path, str] = field(default_factory=dict, kw_only=True)  # files and folders, and why
    is_listed: bool = field(default=True, kw_only=True)  # False if its files are unknown

    @functools.cached_property
    def digest(self) -> str:
        whole = hashlib.sha256()
        for name, path in self.files.items():
            file = describe(path, name)
            if copy := self.masked.get(path):
                file = file.model_copy(
                    update={"bytes": len(copy), "sha256": hashlib.sha256(copy).hexdigest()}
                )
            whole.update(file.model_dump_json().encode())
        return whole.hexdigest()

    def write(self, target: Path) -> None:
        with zipfile.ZipFile(target, "w") as archive:
            for name, path in self.files.items():
                entry = zipfile.ZipInfo(name)
                entry.compress_type = zipfile.ZIP_DEFLATED
                entry.external_attr = (0o100755 if path.stat().st_mode & 0o100 else 0o100644) << 16
                source = io.BytesIO(self.masked[path]) if path in self.masked else path.open("rb")
                with source, archive.open(entry, "w") as out:
                    shutil.copyfileobj(source, out)


def of_workdir(
    root: Path,
    without: Collection[Path] = (),
    needed: Iterable[Path] = (),
    screen: Screen | None = None,
    has_limits: bool = True,
) -> Bundle:
    """What to upload. `needed` files go in even if they are ignored."""
    rules, screen = IgnoreRules(root), screen or Screen()
    files: dict[str, Path] = {}
    ignored: dict[Path, str] = {}
    total = 0

    def add(name: str, path: Path) -> None:
        nonlocal total
        total += 0 if name in files else path.stat().st_size
        files[name] = path
        if has_limits and len(files) > MAX_FILES:
            raise UsageError(f"the workdir is over the limit of {MAX_FILES:,} files", _ADVICE, str(root))
        if has_limits and total > MAX_BYTES:
            what = f"the workdir exceeds the limit of {format_bytes(MAX_BYTES)} at {name}"
            raise UsageError(what, _ADVICE, str(root))

    def skip(path: Path, is_folder: bool) -> bool:
        if (reason := "" if path in without else rules.reason(path, is_folder)) is not None:
            ignored[path] = reason
        return reason is not None

    try:
        for name, path in screen.walk(root, "", rules, skip):
            add(name, path)
        for path in needed:
            name = path.relative_to(root).as_posix()
            if path.is_dir():
                for part, file in screen.walk(path, f"{name}/", rules, is_data=True):
                    add(f"{name}/{part}", file)
            elif screen.admits(name, path, lambda: True):
                add(name, path)
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}", _ADVICE, error.filename) from None
    screen.left_out -= files.keys()
    sent = set(files.values())
    # The reason is empty for what the caller left out.
    left_out = {path: why for path, why in (ignored | screen.reasons).items() if path not in sent}
    return Bundle(files, total, masked=screen.masked, left_out=left_out)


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
