"""A job's inputs. The launcher lists their files, so that a machine needs no right to list a bucket."""

from collections.abc import Container, Iterator, Mapping
from pathlib import Path

from dayfly.errors import UsageError
from dayfly.record import files, job_secrets
from dayfly.record.connect import Access
from dayfly.record.copies import InputFolder
from dayfly.record.fetch import Download
from dayfly.record.files import Progress
from dayfly.record.formats import File, Input, Inputs
from dayfly.record.ignore_rules import IgnoreRules
from dayfly.record.run_record import INPUTS, RunRecord
from dayfly.record.store import Store
from dayfly.record.upload_screen import Screen
from dayfly.record.walk import TangledError, walk
from dayfly.spec import env_file
from dayfly.spec.model import JobSpec, Location

MAX_FILES = 100_000


def list_files(name: str, source: Location, screen: Screen | None = None) -> Input:
    """The names and sizes of an input's files, without the credentials in a folder on this computer."""
    if source.scheme == "run":
        from dayfly.record import run_inputs  # it needs packages that a machine does not have

        return run_inputs.listed(name, source)
    if source.scheme == "file":
        root = Path(source.url)
        single = root.is_file()
        found = ((path, file.stat().st_size) for path, file in _screened(name, root, screen or Screen()))
    else:
        store, key = store_of(name, source, env_file.environment()), source.prefix
        listed = ((meta["path"][len(key) :].lstrip("/"), meta["size"]) for meta in store.objects(key))
        meta = store.head(key) if key else None
        single = bool(meta and (meta["size"] or not any(store.objects(key))))
        found = (item for item in ([(name, meta["size"])] if meta and single else listed))
    sizes: dict[str, int] = {}
    for path, size in found:
        sizes[path] = size
        if len(sizes) > MAX_FILES:
            what = f"input `{name}` is over the limit of {MAX_FILES:,} files"
            raise UsageError(what, "Pack it into archives.")
    # Consoles store an empty object for each folder that is made by hand.
    folders = {"", *(str(parent) for path in sizes for parent in Path(path).parents)}
    if clash := next((path for path, size in sizes.items() if size and path and path in folders), None):
        raise UsageError(f"input `{name}` has both a file and a folder named `{clash}`", "Rename one.")
    kept = tuple(File(path=path, bytes=size) for path, size in sizes.items() if path not in folders)
    if not kept:
        raise UsageError(f"input `{name}` has no files at {source.url}", "Check the address.")
    return Input(name=name, source=source, single=single, files=kept)


def _screened(name: str, root: Path, screen: Screen) -> Iterator[tuple[str, Path]]:
    screen.env_files_met.clear()
    try:
        if not root.is_file():
            yield from screen.walk(root, f"input {name}/", IgnoreRules(root), is_data=True)
        elif screen.admits(f"input {name}", root, lambda: True, is_data=True):
            yield name, root
    except TangledError as error:
        raise UsageError(
            error.what, f"Remove the links that repeat from input `{name}`.", error.where
        ) from None
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}", where=error.filename) from None
    if screen.env_files_met:
        what = f"input `{name}` holds the env file, which is never uploaded"
        raise UsageError(what, "Move the file out of it.", str(screen.env_files_met[0]))


def local_files(item: Input) -> dict[str, Path]:
    """An input's files on this computer. An input in a bucket has none."""
    if item.source is None or item.source.scheme != "file":
        return {}
    root, listed = Path(item.source.url), {file.path for file in item.files}
    return {item.name: root} if item.single else {name: path for name, path in walk(root) if name in listed}


def upload(record: RunRecord, listed: tuple[Input, ...], progress: Progress) -> None:
    def stored(item: Input) -> Input:
        if item.source and item.source.scheme == "run":
            from dayfly.record import run_inputs

            run_inputs.copy(item, record, progress)
        sources = local_files(item)
        if not sources:
            return item
        done: dict[str, File] = {}

        def move(path: str) -> None:
            done[path] = files.describe(sources[path], path)
            record.store.upload(_key(record, item, path), sources[path], progress)

        files.in_parallel(list(sources), lambda path: sources[path].stat().st_size, move)
        return item.model_copy(update={"source": None, "files": tuple(done[path] for path in sources)})

    record.write(INPUTS, Inputs(inputs=tuple(map(stored, listed))))


def stage(record: RunRecord, folder: Path, progress: Progress, secrets_key: str = "") -> None:
    manifest = record.read(INPUTS, Inputs)
    for item in manifest.inputs if manifest else ():
        needs_keys = item.source and item.source.credentials and item.source.scheme != "run"
        keys = job_secrets.input_keys(record, secrets_key) if needs_keys else {}
        fetch(record, item, folder, progress, keys)


def fetch(
    record: RunRecord,
    item: Input,
    folder: Path,
    progress: Progress,
    keys: Mapping[str, str],
    only: Container[str] | None = None,
) -> None:
    """An input's files, or `only` some, to where the job sees them in its input folder."""
    place = folder if item.single else folder / item.name
    if item.source and item.source.scheme == "run":
        stored = InputFolder(record, item.name)
        entries = [entry for entry in stored.entries() if only is None or entry.path in only]
        Download(stored, place, progress, overwrite=True).fetch(entries)
    else:
        store = store_of(item.name, item.source, keys, record.store.access) if item.source else record.store
        wanted = tuple(file for file in item.files if only is None or file.path in only)
        _stage_one(record, store, item.model_copy(update={"files": wanted}), place, progress)


def store_of(name: str, source: Location, env: Mapping[str, str], access: Access | None = None) -> Store:
    """The input's whole bucket, opened with its own key if it names one, and otherwise with `access`."""
    if source.credentials:
        if missing := [each for each in source.credentials.variables if not env.get(each)]:
            what = f"the credentials of input `{name}` are not set: {', '.join(missing)}"
            raise UsageError(what, f"Export them first, like `export {missing[0]}=...`.")
        key_id, secret = (env[each].strip() for each in source.credentials.variables)
        access = {"kind": "keys", "id": key_id, "secret": secret}
    return Store(source.model_copy(update={"url": f"{source.scheme}://{source.bucket}"}), access)


def describe_keys(spec: JobSpec) -> list[str]:
    """A line for the preview about each input that has credentials of its own."""
    return [
        f"{' and '.join(source.credentials.variables)}, with all their rights, to read the input `{name}`"
        for name, source in spec.inputs.items()
        if source.credentials
    ]


def _stage_one(record: RunRecord, store: Store, item: Input, folder: Path, progress: Progress) -> None:
    def move(file: File) -> None:
        if item.source is None:
            key = _key(record, item, file.path)
        else:
            key = item.source.prefix if item.single else f"{item.source.prefix}/{file.path}".lstrip("/")
        files.fetch_file(store, key, file, folder, progress)

    files.in_parallel(item.files, lambda file: file.bytes, move)


def _key(record: RunRecord, item: Input, path: str) -> str:
    return files.key_of(record.key(f"inputs/{item.name}"), path)
