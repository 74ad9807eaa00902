"""What a run delivers: its output folder, what it wrote in the workdir, and else its checkpoint folder."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from dayfly.errors import RecordError
from dayfly.record import fetch, files, nodes
from dayfly.record.files import Progress
from dayfly.record.formats import Artifact, File, Tree
from dayfly.record.run_record import RunRecord, RunState, Try, in_slot
from dayfly.record.snapshots import index, trees
from dayfly.record.snapshots.index import Index, Snapshot
from dayfly.record.snapshots.trees import CHECKPOINTS, OUTPUT, WORK, Entry, Part

MAX_LISTED = 20_000  # of one folder, which keeps a result and a receipt small
_MAX_LINK_DEPTH = 8


def in_results(tries: Sequence[Try]) -> list[Entry]:
    """The output folders that attempts have stored at their ends. For one path, the latest counts."""
    layers = ((one.intent.slot, one.result.artifacts) for one in reversed(tries) if one.result)
    return _overlaid([_stored_as(slot, file) for file in listed] for slot, listed in layers)


def of_run(record: RunRecord, state: RunState, kept: Index) -> list[Entry]:
    """Where an attempt did not store its own end, the newest snapshot stands in."""
    if state.run.format == 1:
        return in_results(state.tries)
    slot = max((one.slot for one in kept.snapshots), default=0)
    each = dict(enumerate(next((one.trees for one in kept.best_first), kept.outputs)))
    final = final_trees(state)
    read = {node: trees.read(record, tree) for node, tree in (each | final).items()}
    # What an earlier attempt delivered came back to a later one, which may have deleted it.
    later = state.tries[-1:] if final else [one for one in state.tries if one.intent.slot >= slot]
    unstored = {node: entries for node, entries in read.items() if node not in final}
    outputs = _overlaid([in_results(later), _outputs(unstored, state.run.spec.nodes)])
    has_succeeded = any(one.result and one.result.status == "succeeded" for one in state.tries[-1:])
    return _with_the_rest(outputs, read, not outputs and (has_succeeded or bool(kept.snapshots)))


def final_trees(state: RunState) -> dict[int, Tree]:
    """By node: the folders as the last attempt left them."""
    each = (state.tries[-1].nodes or state.tries[-1:]) if state.tries else ()
    return {node: one.result.tree for node, one in enumerate(each) if one.result and one.result.tree}


def of_snapshot(record: RunRecord, snapshot: Snapshot) -> list[Entry]:
    read = {node: trees.read(record, tree) for node, tree in enumerate(snapshot.trees)}
    return _with_the_rest(_outputs(read, len(read)), read, True)


def checkpoints_of(record: RunRecord, snapshot: Snapshot) -> list[Entry]:
    return _area(trees.merged([trees.read(record, tree) for tree in snapshot.trees]), CHECKPOINTS)


def listed(record: RunRecord, entries: Sequence[Entry]) -> tuple[Artifact, ...]:
    """For the receipt. A huge folder, or a file with no object of its own, has the record's address."""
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
) -> tuple[fetch.Download, list[str]]:
    """The artifacts, or the checkpoint folder that the next attempt would get; and what was passed over."""
    while True:
        kept = index.read(record)
        try:
            if snapshot is not None:
                entries = (checkpoints_of if checkpoints else of_snapshot)(record, kept.numbered(snapshot))
            elif checkpoints:
                return _first_whole(record, kept, folder, progress, overwrite)
            else:
                entries = of_run(record, record.state(), kept)
                entries = _overlaid([entries, _on_receipt(record)])
            return fetch.fetch(record, entries, folder, progress, overwrite), []
        except RecordError:
            if index.read(record) == kept:  # otherwise a running job has pruned it under our hands
                raise


def _first_whole(
    record: RunRecord, kept: Index, folder: Path, progress: Progress, overwrite: bool
) -> tuple[fetch.Download, list[str]]:
    """By way of a folder of its own, so that no two snapshots are mixed."""
    notes: list[str] = []
    for one in kept.best_first:
        try:
            return fetch.fetch_whole(record, checkpoints_of(record, one), folder, progress, overwrite), notes
        except RecordError as error:
            if index.read(record) != kept:
                raise
            notes.append(f"passed over snapshot {one.number}, which is damaged: {error}")
    if notes:
        raise RecordError("no stored snapshot is whole", "\n".join(notes[:5]))
    return fetch.Download(record, folder), notes


def _on_receipt(record: RunRecord) -> Iterator[Entry]:
    """The receipt outlasts a result that has since been damaged."""
    with contextlib.suppress(RecordError):
        receipt, intents = record.final_receipt(), record.intents()
        for artifact in receipt.artifacts if receipt else ():
            for intent in intents:
                key = files.key_of(record.key(in_slot(intent.slot, "artifacts")), artifact.path)
                if artifact.url.endswith(key):
                    yield _stored_as(intent.slot, File(**artifact.model_dump(exclude={"url"})))


def _stored_as(slot: int, file: File) -> Entry:
    part = Part(slot, "artifacts", file.path, file.bytes)
    return Entry(file.path, "file", file.bytes, file.sha256 or "", (part,), executable=file.executable)


def _outputs(read: dict[int, list[Entry]], count: int) -> list[Entry]:
    return [
        entry._replace(path=nodes.artifact_path(entry.path, node, count))
        for node, entries in read.items()
        for entry in _area(entries, OUTPUT)
    ]


def _with_the_rest(outputs: list[Entry], read: dict[int, list[Entry]], checkpoints: bool) -> list[Entry]:
    found, taken = list(outputs), {folder for e in outputs for folder in (*files.folders_of(e.path), e.path)}

    def add(folder: str, entries: list[Entry]) -> None:
        while folder in taken:  # the output folder's own names come first
            folder += "_"
        found.extend(
            e._replace(path=f"{folder}/{e.path}", leads_to=f"{folder}/{e.leads_to}") for e in entries
        )

    for node, entries in read.items():
        add(f"node-{node}/workdir" if node else "workdir", _area(entries, WORK))
    if checkpoints:
        add(CHECKPOINTS, _area(trees.merged([read[node] for node in sorted(read)]), CHECKPOINTS))
    return found


def _area(entries: list[Entry], area: str) -> list[Entry]:
    """Its files, by names that any computer takes. Only a link within it stays one, and no output does."""
    prefix, found = f"{area}/", list[Entry]()

    def add(entry: Entry, path: str, followed: tuple[str, ...]) -> None:
        if entry.kind in ("file", "zip"):
            found.append(entry._replace(path=path))
        elif entry.kind == "link" and area != OUTPUT and entry.leads_to.startswith(prefix):
            found.append(entry._replace(path=path, leads_to=entry.leads_to.removeprefix(prefix)))
        elif entry.kind == "link" and area != WORK and (real := entry.leads_to):
            is_loop = any(f"{link}/".startswith(f"{real}/") for link in (*followed, entry.path))
            for other in () if is_loop or len(followed) > _MAX_LINK_DEPTH else entries:
                if other.path == real or other.path.startswith(f"{real}/"):
                    add(other, path + other.path.removeprefix(real), (*followed, entry.path))

    for entry in entries:
        if entry.path.startswith(prefix):
            add(entry, entry.path.removeprefix(prefix), ())
    names = files.portable_names([entry.path for entry in found])
    return [entry._replace(path=names[entry.path]) for entry in found]


def _overlaid(layers: Iterable[Iterable[Entry]]) -> list[Entry]:
    """The first that has a path counts, and a file hides a folder of its name in a later layer."""
    found: dict[str, Entry] = {}
    for layer in layers:
        above, folders = set(found), {folder for path in found for folder in files.folders_of(path)}
        for entry in layer:
            if entry.path not in folders and above.isdisjoint([entry.path, *files.folders_of(entry.path)]):
                found[entry.path] = entry
    return [found[path] for path in sorted(found)]
