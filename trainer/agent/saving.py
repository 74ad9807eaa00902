"""Storing what an attempt made. The result is written last, and is the commit."""

import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from dayfly.record import files, nodes
from dayfly.record.artifacts import MAX_LISTED
from dayfly.record.formats import File, Result, Tree
from dayfly.record.run_record import RESULT, RunRecord, in_slot
from dayfly.record.snapshots.trees import OUTPUT, Entry
from dayfly.record.tree import walk
from dayfly.trainer.agent.journal import Journal
from dayfly.trainer.agent.retries import Retries

_NAMED_ODDITIES = 20


class Saver:
    def __init__(
        self,
        record: RunRecord,
        slot: int,
        retries: Retries,
        journal: Journal,
        scratch: Path,
        node: int = 0,
        nodes: int = 1,
    ) -> None:
        self.record, self.slot, self.journal, self.scratch = record, slot, journal, scratch
        self.retries, self.node, self.nodes = retries, node, nodes
        self.stored: dict[str, File] = {}
        self.tree: Tree | None = None
        self.is_foreign: Callable[[str], bool] = lambda path: False  # another node delivers it
        self.unreadable: list[str] = []

    def store_outputs(self, folder: Path, snapshot: Callable[[dict[str, str]], Iterable[Entry]]) -> None:
        """The last snapshot goes first, as time may run out. It gives what it stored as artifacts."""
        found: dict[str, Path] = {}
        try:
            found = self._listed(folder)
        except OSError as error:
            self.unreadable.append(str(error))
        is_archived = len(found) > MAX_LISTED
        names = {f"{OUTPUT}/{path.relative_to(folder)}": name for name, path in found.items()}
        for entry in snapshot({} if is_archived else names):
            name, about = entry.parts[0].name, {"sha256": entry.sha256, "executable": entry.executable}
            if names.get(entry.path) == name:
                self.stored[name] = File.model_validate({"path": name, "bytes": entry.bytes} | about)
        if is_archived:
            found = {nodes.artifact_path("artifacts.tar", self.node, self.nodes): self._archive(folder)}
        rest = [item for item in found.items() if item[0] not in self.stored]
        files.in_parallel(rest, lambda item: item[1].stat().st_size, lambda item: self._store(*item))

    def commit(self, result: Result, name: str = RESULT) -> None:
        self.journal.read_metrics()
        self.retries.until_done(self.journal.send_logs)
        self.journal.send_samples()
        self.journal.send_curves()
        is_own = self.slot == self.journal.slot
        more = {
            "artifacts": tuple(self.stored[path] for path in sorted(self.stored)),
            "tree": None if result.reason == "upload_failed" else self.tree,
            "metrics": result.metrics | self.journal.metrics,
            # What a helper sends is on its own result.
            "sent_bytes": self.journal.sent_bytes if is_own else result.sent_bytes,
            "activity": self.journal.timesheet.activity() if is_own else result.activity,
        }

        def write() -> None:  # the machine bills through every retry
            now = self.journal.now().replace(microsecond=0)
            self.record.write(
                in_slot(self.slot, name, self.node), result.model_copy(update=more | {"finished_at": now})
            )

        self.retries.until_done(write)

    def _store(self, name: str, source: Path) -> None:
        key = files.key_of(self.record.key(in_slot(self.slot, "artifacts")), name)
        try:
            size = source.stat().st_size
            self.stored[name] = self.retries.until_done(
                lambda: files.store_file(self.record.store, key, source, name, self.journal.sending(size))
            )
        except OSError as error:
            self.unreadable.append(str(error))

    def _listed(self, folder: Path) -> dict[str, Path]:
        """By their names as artifacts, and only up to the first that is too many."""
        found: dict[str, Path] = {}
        odd: list[Path] = []
        for name, path in self._walk(folder, odd.append) if folder.is_dir() else ():
            found[nodes.artifact_path(name, self.node, self.nodes)] = path
            if len(found) > MAX_LISTED:
                break
        for path in odd[:_NAMED_ODDITIES]:
            what = (
                "a link to nothing, or back to its own folder" if path.is_symlink() else "not a regular file"
            )
            self.journal.say(f"the output {path.relative_to(folder)} is not an artifact: it is {what}")
        if len(odd) > _NAMED_ODDITIES:
            self.journal.say(f"nor are {len(odd) - _NAMED_ODDITIES:,} more like those")
        return found

    def _walk(
        self, folder: Path, odd: Callable[[Path], None] = lambda path: None
    ) -> Iterator[tuple[str, Path]]:
        def skip(path: Path, is_folder: bool) -> bool:
            return not is_folder and self.is_foreign(f"{OUTPUT}/{path.relative_to(folder)}")

        return walk(folder, skip, odd)

    def _archive(self, folder: Path) -> Path:
        archive = self.scratch / "artifacts.tar"
        self.journal.say(f"there are over {MAX_LISTED:,} files, so they are stored as {archive.name}")
        with tarfile.open(archive, "w", dereference=True) as out:
            for name, path in self._walk(folder):
                out.add(path, name)
                out.members.clear()  # type: ignore[attr-defined]
                out.inodes.clear()  # type: ignore[attr-defined]
        return archive
