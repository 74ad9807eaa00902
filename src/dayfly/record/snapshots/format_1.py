"""The checkpoints of a format 1 record, read as snapshots.

Format 1 stored each step of the checkpoint folder by itself, and restored the newest version of all steps
together. So the steps up to each one make a snapshot.
"""

import posixpath
from datetime import datetime

from dayfly.record.formats import AttemptId, File, Stored
from dayfly.record.run_record import RunRecord
from dayfly.record.snapshots import trees
from dayfly.record.snapshots.index import INHERITED, Index, Snapshot, read_either
from dayfly.record.snapshots.trees import CHECKPOINTS, Entry, Part

NAMES = ("checkpoints.json", "checkpoints.copy.json")
_LOGS = "logs"
_SECOND_NS = 10**9


class _Piece(File):
    attempt_id: AttemptId
    stored_as: str
    modified_ns: int = 0


class _Step(Stored):
    step: str
    files: tuple[_Piece, ...]
    links: dict[str, str] = {}  # noqa: RUF012
    packed: tuple[str, ...] = ()  # if so, `files` are zips of them
    damaged: bool = False

    def entries(self) -> list[Entry]:
        found = [
            Entry(
                f"{CHECKPOINTS}/{f'{file.attempt_id}-{file.stored_as}' if self.packed else file.path}",
                "zip" if self.packed else "file",
                file.bytes,
                file.sha256 or "",
                (Part(file.attempt_id, "checkpoints", file.stored_as, file.bytes),),
                file.modified_ns,
                file.executable,
            )
            for file in self.files
        ]
        for path, target in self.links.items():
            place, real = f"{CHECKPOINTS}/{path}", f"{CHECKPOINTS}/{target}"
            relative = posixpath.relpath(f"/{real}", posixpath.dirname(f"/{place}"))
            found.append(Entry(place, "link", target=relative, leads_to=real))
        return found


class _Index(Stored):
    checkpoints: tuple[_Step, ...]  # oldest first


def index_of(record: RunRecord) -> Index:
    created_at = record.run.created_at
    steps = _with_timestamps([step for step in _steps(record) if not step.damaged], created_at)
    newest = {step.step: step for step in steps if step.step == _LOGS}
    found: list[Snapshot] = []
    for step in [step for step in steps if step.step != _LOGS] or list(newest.values()):
        newest[step.step] = step
        entries = list({entry.path: entry for one in newest.values() for entry in one.entries()}.values())
        tree = trees.described(entries, inline=tuple(trees.lines_of(entries)))
        number = len(found) + 1
        found.append(Snapshot(number=number, time=created_at, attempt_id=0, save=number, trees=(tree,)))
    return Index(snapshots=tuple(found), count=len(found))


def _with_timestamps(steps: list[_Step], since: datetime) -> list[_Step]:
    """Scripts find their newest step by its timestamp, and format 1 kept none for zips or recovered files."""
    latest, found = int(since.timestamp()) * _SECOND_NS, []
    for step in steps:
        folders = {file.path.partition("/")[0] for file in step.files}
        names = sorted(folders, key=lambda name: (len(name), name))
        times = {name: latest + _SECOND_NS * place for place, name in enumerate(names, 1)}
        pieces = [
            file.model_copy(update={"modified_ns": file.modified_ns or times[file.path.partition("/")[0]]})
            for file in step.files
        ]
        latest = max((file.modified_ns for file in pieces), default=latest)
        found.append(step.model_copy(update={"files": tuple(pieces)}))
    return found


def _steps(record: RunRecord) -> tuple[_Step, ...]:
    listed: tuple[_Step, ...] = ()  # `recover --from` wrote no index, but listed the files in the result
    for request in reversed(record.requests()):
        result = record.read_attempt(request).result
        if result and result.checkpoints and not listed:
            pieces = (
                _Piece(**f.model_dump(), attempt_id=request.attempt_id, stored_as=f.path)
                for f in result.checkpoints
            )
            listed = (_Step(step="", files=tuple(pieces)),)
        if index := read_either(record, request.attempt_id, NAMES, _Index):
            return (*index.checkpoints, *listed)
    index = read_either(record, INHERITED, NAMES, _Index)
    return (*(index.checkpoints if index else ()), *listed)
