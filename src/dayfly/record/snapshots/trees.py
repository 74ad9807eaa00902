"""One node's files in a snapshot. Their list is an object of its own, with a line of JSON for each."""

import gzip
import hashlib
import io
import json
import secrets
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator, Field, TypeAdapter

from dayfly.errors import RecordError
from dayfly.record import files
from dayfly.record.formats import Size, Tree
from dayfly.record.run_record import RunRecord, attempt_key

WORK, OUTPUT, CHECKPOINTS = AREAS = ("work", "output", "checkpoints")
Kind = Literal["file", "folder", "link", "deleted", "zip"]  # only format 1 has a `zip`, which is unpacked
Doubt = Annotated[str, BeforeValidator(files.portable)]  # it may name a file
NO_FILES = Tree(files=0, bytes=0)
LIST = "files.jsonl.gz"
_MAX_LINE_BYTES = 2**16


class Part(NamedTuple):
    """Bytes of a file: a whole object or, with an `offset`, a range of one that holds many small files."""

    attempt_id: Size
    folder: Literal["checkpoints", "artifacts"]
    name: str
    bytes: Size
    offset: Size | None = None

    def key(self, record: RunRecord) -> str:
        return files.key_of(record.key(attempt_key(self.attempt_id, self.folder)), self.name)


class Entry(NamedTuple):
    path: str  # which begins with one of `AREAS`
    kind: Kind = "file"
    bytes: Size = 0
    sha256: str = ""
    parts: tuple[Part, ...] = ()
    modified_ns: Annotated[int, Field(ge=0, lt=2**63)] = 0
    executable: bool = False
    grows: bool = False  # the job appends to it
    target: str = ""  # of a link, as the job wrote it
    leads_to: str = ""  # the same as a path in the tree, if it is one
    mode: Annotated[int, Field(ge=0, le=0o777)] = 0  # if it is known

    @property
    def is_one_object(self) -> bool:
        return len(self.parts) == 1 and self.parts[0].offset is None


_ENTRY = TypeAdapter(Entry)


def area_of(path: str) -> str:
    return path.partition("/")[0]


def workdir_paths(entries: Iterable[Entry]) -> set[str]:
    there = (entry.path for entry in entries if entry.kind != "deleted")
    return {path.partition("/")[2] for path in there if area_of(path) == WORK}


def new_part(attempt_id: int, path: str, size: int) -> Part:
    """Under a key that is never used twice, so that a late writer can overwrite nothing."""
    return Part(attempt_id, "checkpoints", f"{secrets.token_hex(6)}/{files.portable(path)}", size)


def list_of(tree: Tree) -> Part:
    return Part(tree.attempt_id, "checkpoints", tree.name, 0)


def lines_of(entries: Iterable[Entry]) -> Iterator[str]:
    return (json.dumps(entry, separators=(",", ":")) for entry in entries)


def renamed_path(path: str, rename: Callable[[str], str]) -> str:
    area, slash, rest = path.partition("/")
    return area + slash + rename(rest)


def renamed(entries: Iterable[Entry], rename: Callable[[str], str]) -> list[Entry]:
    """To hide the secrets in their names, or to reveal them."""

    def one(entry: Entry) -> Entry:
        if entry.kind == "link":
            entry = entry._replace(target=rename(entry.target), leads_to=renamed_path(entry.leads_to, rename))
        path = renamed_path(entry.path, rename)
        return entry if path == entry.path else entry._replace(path=path)

    return list(map(one, entries))


def described(entries: Sequence[Entry], **where: object) -> Tree:
    sizes = [entry.bytes for entry in entries if entry.parts]
    return Tree.model_validate({"files": len(sizes), "bytes": sum(sizes)} | where)


def encode(entries: Sequence[Entry]) -> bytes:
    out = io.BytesIO()
    with io.TextIOWrapper(gzip.GzipFile(fileobj=out, mode="wb", compresslevel=1, mtime=0), "ascii") as text:
        text.writelines(f"{line}\n" for line in lines_of(entries))
    return out.getvalue()


def write(record: RunRecord, place: Part, entries: Sequence[Entry], data: bytes) -> Tree:
    """`data` is what `encode` gave for the entries."""
    digest = files.store_pieces(record.store, place.key(record), iter([data]), len(data))
    return described(entries, attempt_id=place.attempt_id, name=place.name, sha256=digest)


def read(record: RunRecord, tree: Tree) -> list[Entry]:
    lines: Iterable[str | bytes] = tree.inline
    key = list_of(tree).key(record)
    if tree.name:
        data = b"".join(record.store.stream(key))
        if hashlib.sha256(data).hexdigest() != tree.sha256:
            raise RecordError("its SHA-256 is not what the record says", where=record.store.url(key))
        text = gzip.GzipFile(fileobj=io.BytesIO(data))
        lines = iter(lambda: text.readline(_MAX_LINE_BYTES), b"")
    try:
        return renamed((_ENTRY.validate_python(json.loads(line)) for line in lines), record.names.reveal)
    except (ValueError, OSError, EOFError, RecursionError, zlib.error):
        raise RecordError("this list of files is damaged", where=record.store.url(key)) from None


def keys_of(record: RunRecord, entries: Iterable[Entry]) -> set[str]:
    """The keys of the entries' objects. Artifacts are left out, since they are never pruned."""
    parts = (part for entry in entries for part in entry.parts)
    objects = {(part.attempt_id, part.name) for part in parts if part.folder != "artifacts"}
    return {Part(attempt_id, "checkpoints", name, 0).key(record) for attempt_id, name in objects}


def needed_by(record: RunRecord, tree: Tree, entries: Iterable[Entry] | None = None) -> set[str]:
    """The keys of its list and its files. A damaged list counts as empty."""
    try:
        listed = read(record, tree) if entries is None else entries
    except RecordError:
        listed = []
    return {list_of(tree).key(record), *keys_of(record, listed)}


def merged(each: Sequence[Sequence[Entry]], node: int = 0) -> list[Entry]:
    """The files that a node restores: its own, and for every other path that of the lowest node with it."""
    found = {entry.path: entry for entry in each[node]} if node < len(each) else {}
    for entries in (entries for other, entries in enumerate(each) if other != node):
        folders = {folder for path in found for folder in files.folders_of(path)}
        for entry in entries:
            above = (found[folder] for folder in files.folders_of(entry.path) if folder in found)
            has_place = entry.path not in folders and all(one.kind == "folder" for one in above)
            if entry.kind != "deleted" and has_place:
                found.setdefault(entry.path, entry)
    return list(found.values())
