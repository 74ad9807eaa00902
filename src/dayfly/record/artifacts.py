"""What a run delivers: its outputs, what it wrote in the workdir and, without outputs, its checkpoints."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from dayfly.errors import RecordError
from dayfly.record import files, nodes
from dayfly.record.fetch import Download
from dayfly.record.files import Progress
from dayfly.record.formats import Artifact, File, Tree
from dayfly.record.run_record import Attempt, RunRecord, RunState, attempt_key
from dayfly.record.selection import Selection
from dayfly.record.snapshots import index, trees
from dayfly.record.snapshots.index import Index, Snapshot
from dayfly.record.snapshots.trees import CHECKPOINTS, OUTPUT, WORK, Entry, Part
from dayfly.record.walk import MAX_FOLLOWS

MAX_LISTED = 20_000  # of one folder, which keeps a result and a receipt small


def in_results(attempts: Sequence[Attempt]) -> list[Entry]:
    """The outputs that the attempts' results list. If several have one path, the latest attempt wins."""
    layers = ((one.request.attempt_id, one.result.artifacts) for one in reversed(attempts) if one.result)
    return _overlaid([_stored_as(attempt_id, file) for file in listed] for attempt_id, listed in layers)


def of_run(record: RunRecord, state: RunState, kept: Index, with_checkpoints: bool = False) -> list[Entry]:
    """The run's artifacts. If the last attempt did not store its final files, the newest snapshot is used."""
    if state.run.format == 1:
        return in_results(state.attempts)
    attempt_id = max((one.attempt_id for one in kept.snapshots), default=0)
    each = dict(enumerate(next((one.trees for one in kept.best_first), kept.outputs)))
    final = final_trees(state)
    read = {node: trees.read(record, tree) for node, tree in (each | final).items()}
    # An earlier attempt's outputs were restored on the next machine, where the job may have deleted them.
    since = [one for one in state.attempts if one.request.attempt_id >= attempt_id]
    later = state.attempts[-1:] if final else since
    unstored = {node: entries for node, entries in read.items() if node not in final}
    outputs = _overlaid([in_results(later), _outputs(unstored, state.run.spec.nodes)])
    has_succeeded = any(one.result and one.result.status == "succeeded" for one in state.attempts[-1:])
    in_their_place = not outputs and (has_succeeded or bool(kept.snapshots))
    return _with_other_areas(outputs, read, with_checkpoints or in_their_place)


def delivered(record: RunRecord, state: RunState, kept: Index, with_checkpoints: bool = False) -> list[Entry]:
    """What a user gets: the run's artifacts, and any others that its receipt still lists."""
    return _overlaid([of_run(record, state, kept, with_checkpoints), _on_receipt(record)])


def without_links(entries: Iterable[Entry]) -> list[Entry]:
    """Replaces each link with its target's files, as among the outputs."""
    inside = [e._replace(path=f"{OUTPUT}/{e.path}", leads_to=f"{OUTPUT}/{e.leads_to}") for e in entries]
    return _area(inside, OUTPUT)


def final_trees(state: RunState) -> dict[int, Tree]:
    """By node: the folders as the last attempt left them."""
    each = (state.attempts[-1].nodes or state.attempts[-1:]) if state.attempts else ()
    return {node: one.result.tree for node, one in enumerate(each) if one.result and one.result.tree}


def of_snapshot(record: RunRecord, snapshot: Snapshot) -> list[Entry]:
    read = {node: trees.read(record, tree) for node, tree in enumerate(snapshot.trees)}
    return _with_other_areas(_outputs(read, len(read)), read, True)


def checkpoints_of(record: RunRecord, snapshot: Snapshot) -> list[Entry]:
    return _area(trees.merged([trees.read(record, tree) for tree in snapshot.trees]), CHECKPOINTS)


def listed(record: RunRecord, entries: Sequence[Entry]) -> tuple[Artifact, ...]:
    """The receipt's list. The URL of a huge folder, or of a file without its own object, is the record's."""
    by_folder: dict[str, list[Entry]] = {}
    for entry in entries:
        if entry.kind == "file":
            is_stored_apart = entry.parts and entry.parts[0].name == entry.path
            by_folder.setdefault("" if is_stored_apart else entry.path.partition("/")[0], []).append(entry)
    found = []
    for folder, group in by_folder.items():
        if folder and len(group) > MAX_LISTED:
            size, url = sum(entry.bytes for entry in group), f"{record.url}#{quote(folder)}/"
            found.append(Artifact(path=f"{folder}/", url=url, bytes=size, sha256=None))
            continue
        for entry in group:
            url = f"{record.url}#{quote(entry.path)}"
            url = record.store.url(entry.parts[0].key(record)) if entry.is_one_object else url
            found.append(Artifact(path=entry.path, url=url, bytes=entry.bytes, sha256=entry.sha256 or None))
    return tuple(sorted(found, key=lambda artifact: artifact.path))


def download(
    record: RunRecord,
    folder: Path,
    progress: Progress = lambda count: None,
    *,
    checkpoints: bool = False,
    snapshot: int | None = None,
    overwrite: bool = False,
    only: Selection | None = None,
) -> tuple[Download, list[str]]:
    """Fetches the artifacts, or the checkpoints that a next attempt would get. Notes name what it skips."""
    new_download = functools.partial(Download, record, folder, progress, overwrite)
    choose = only.of if only else list
    while True:
        kept = index.read(record)
        try:
            if snapshot is not None:
                entries = (checkpoints_of if checkpoints else of_snapshot)(record, kept.numbered(snapshot))
            elif checkpoints:
                return _first_intact(record, kept, new_download, choose)
            else:
                entries = delivered(record, record.state(), kept, bool(only and only.patterns))
            return new_download().fetch(choose(entries)), []
        except RecordError:
            if index.read(record) == kept:  # otherwise a running job has just pruned the snapshot
                raise


def _first_intact(
    record: RunRecord, kept: Index, new: Callable[[], Download], choose: Callable[[list[Entry]], list[Entry]]
) -> tuple[Download, list[str]]:
    """Fetches the best snapshot that is not damaged. Files of two snapshots are never mixed."""
    notes: list[str] = []
    for one in kept.best_first:
        try:
            return new().fetch_all_or_nothing(choose(checkpoints_of(record, one))), notes
        except RecordError as error:
            if index.read(record) != kept:
                raise
            notes.append(f"passed over snapshot {one.number}, which is damaged: {error}")
    if notes:
        raise RecordError("no stored snapshot is whole", "\n".join(notes[:5]))
    return new(), notes


def _on_receipt(record: RunRecord) -> Iterator[Entry]:
    """The artifacts that the receipt lists, in case a result has been damaged since it was written."""
    with contextlib.suppress(RecordError):
        receipt, requests = record.final_receipt(), record.requests()
        for artifact in receipt.artifacts if receipt else ():
            for request in requests:
                key = files.key_of(record.key(attempt_key(request.attempt_id, "artifacts")), artifact.path)
                if artifact.url.endswith(key):
                    yield _stored_as(request.attempt_id, File(**artifact.model_dump(exclude={"url"})))


def _stored_as(attempt_id: int, file: File) -> Entry:
    part = Part(attempt_id, "artifacts", file.path, file.bytes)
    return Entry(file.path, "file", file.bytes, file.sha256 or "", (part,), executable=file.executable)


def _outputs(read: dict[int, list[Entry]], count: int) -> list[Entry]:
    return [
        entry._replace(path=nodes.artifact_path(entry.path, node, count))
        for node, entries in read.items()
        for entry in _area(entries, OUTPUT)
    ]


def _with_other_areas(outputs: list[Entry], read: dict[int, list[Entry]], checkpoints: bool) -> list[Entry]:
    found, taken = list(outputs), {folder for e in outputs for folder in (*files.folders_of(e.path), e.path)}

    def add(folder: str, entries: list[Entry]) -> None:
        while folder in taken:  # the output folder's own names come first
            folder += "_"
        for entry in entries:
            found.append(entry._replace(path=f"{folder}/{entry.path}", leads_to=f"{folder}/{entry.leads_to}"))

    for node, entries in read.items():
        add(f"node-{node}/workdir" if node else "workdir", _area(entries, WORK))
    if checkpoints:
        add(CHECKPOINTS, _area(trees.merged([read[node] for node in sorted(read)]), CHECKPOINTS))
    return found


def _area(entries: list[Entry], area: str) -> list[Entry]:
    """The area's files, under portable names.

    A link stays a link only if it leads within the area, and never among the outputs. Any other link is
    replaced by its target's files, except in the workdir, where it is left out.
    """
    found = _with_links_followed(entries, area, False) or _with_links_followed(entries, area, True) or []
    names = files.portable_names([entry.path for entry in found])
    return [entry._replace(path=names[entry.path]) for entry in found]


def _with_links_followed(entries: list[Entry], area: str, each_once: bool) -> list[Entry] | None:
    """None if the links multiply. With `each_once`, a folder's files come under one name only."""
    prefix, found = f"{area}/", list[Entry]()
    follows, reached = collections.Counter[str](), set[str]()
    ahead: list[tuple[Entry, str, tuple[str, ...]]] = [
        (entry, entry.path.removeprefix(prefix), ())
        for entry in entries[::-1]
        if entry.path.startswith(prefix)
    ]
    while ahead:
        entry, path, followed = ahead.pop()
        if entry.kind in ("file", "zip"):
            found.append(entry._replace(path=path))
        elif entry.kind == "link" and area != OUTPUT and entry.leads_to.startswith(prefix):
            found.append(entry._replace(path=path, leads_to=entry.leads_to.removeprefix(prefix)))
        elif entry.kind == "link" and area != WORK and (real := entry.leads_to):
            if any(f"{link}/".startswith(f"{real}/") for link in (*followed, entry.path)):
                continue
            targets = [other for other in entries if f"{other.path}/".startswith(f"{real}/")]
            if any(other.path != real for other in targets):
                follows[entry.path] += 1
                if each_once and (real in reached or real.startswith(prefix)):
                    continue
                if follows[entry.path] > MAX_FOLLOWS and not each_once:
                    return None
                reached.add(real)
            way = (*followed, entry.path)
            ahead += [(other, path + other.path.removeprefix(real), way) for other in reversed(targets)]
    return found


def _overlaid(layers: Iterable[Iterable[Entry]]) -> list[Entry]:
    """For each path the first layer wins. A file also hides a later layer's folder of the same name."""
    found: dict[str, Entry] = {}
    for layer in layers:
        above, folders = set(found), {folder for path in found for folder in files.folders_of(path)}
        for entry in layer:
            if entry.path not in folders and above.isdisjoint([entry.path, *files.folders_of(entry.path)]):
                found[entry.path] = entry
    return [found[path] for path in sorted(found)]
