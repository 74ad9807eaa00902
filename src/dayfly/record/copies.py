"""Copies files from one record into another, since a machine may read only its own."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from dayfly.errors import DayflyError, RecordError, StoreError
from dayfly.record import files
from dayfly.record.files import Progress
from dayfly.record.formats import File, Input, Tree
from dayfly.record.run_record import RunRecord
from dayfly.record.snapshots import trees
from dayfly.record.snapshots.index import INHERITED
from dayfly.record.snapshots.trees import Entry, Part

_ROOM = "Each file passes through this computer. Set TMPDIR to a folder with room for the largest."
_TREE = "tree.json"


class InputFolder(RunRecord):
    """An input that came from a run. Its files stay as that run stored them, so packed ones stay packed."""

    def __init__(self, record: RunRecord, name: str) -> None:
        super().__init__(record.store, record.run_id)
        self._prefix = record.key(f"inputs/{name}")

    def key(self, name: str) -> str:
        return f"{self._prefix}/{name}".rstrip("/")

    def entries(self) -> list[Entry]:
        if (tree := self.read(_TREE, Tree)) is None:
            raise RecordError("this input is missing from the store", where=self.url)
        return trees.read(self, tree)

    def fill(self, source: RunRecord, entries: Sequence[Entry], progress: Progress) -> None:
        self.write(_TREE, Copier(source, self, progress).tree(entries))


class Copier:
    """Within one store the bytes stay there, and the machine checks their SHA-256."""

    def __init__(self, source: RunRecord, target: RunRecord, progress: Progress) -> None:
        self.source, self.target, self.progress = source, target, progress
        self._copied: dict[str, Part] = {}

    def tree(self, entries: Sequence[Entry]) -> Tree:
        """An object that an earlier call has copied is shared."""
        parts = {part.key(self.source): part for entry in entries for part in entry.parts}
        missing = [part for key, part in parts.items() if key not in self._copied]
        files.in_parallel(missing, lambda part: part.bytes, self._part)
        moved = [entry._replace(parts=tuple(map(self._moved, entry.parts))) for entry in entries]
        return trees.write(self.target, trees.new_part(INHERITED, trees.LIST, 0), moved, trees.encode(moved))

    def input(self, item: Input) -> None:
        """`item` is as the source's record lists it. One in a bucket is read from there."""
        source, target = InputFolder(self.source, item.name), InputFolder(self.target, item.name)

        def move(file: File) -> None:
            old, new = (files.key_of(place.key(""), file.path) for place in (source, target))
            self._object(old, new, file)

        if item.source is None:
            files.in_parallel(item.files, lambda file: file.bytes, move)
        elif item.source.scheme == "run":
            target.fill(source, source.entries(), self.progress)

    def _moved(self, part: Part) -> Part:
        return self._copied[part.key(self.source)]._replace(bytes=part.bytes, offset=part.offset)

    def _part(self, part: Part) -> None:
        key, place = part.key(self.source), trees.new_part(INHERITED, part.name, part.bytes)
        pack = None if part.offset is None else self.source.store.head(key)
        self._object(key, place.key(self.target), File(path="", bytes=pack["size"] if pack else part.bytes))
        self._copied[key] = place

    def _object(self, source: str, target: str, file: File) -> None:
        old, new = self.source.store, self.target.store
        if (old.location.url, old.location.endpoint) == (new.location.url, new.location.endpoint):
            if (found := new.head(source)) is None or found["size"] != file.bytes:
                what = "it is missing, or not of the size that the record says"
                raise RecordError(what, where=old.url(source))
            new.copy(source, target)
            return self.progress(file.bytes)
        with tempfile.TemporaryDirectory() as scratch:
            plain = File(path="file", bytes=file.bytes, sha256=file.sha256)
            try:
                draft = files.fetch_file(old, source, plain, Path(scratch), self.progress)
            except (RecordError, StoreError):
                raise
            except DayflyError as error:
                raise StoreError(error.what, _ROOM) from None
            return new.upload(target, draft, self.progress)
