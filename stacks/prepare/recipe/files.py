"""Finds a recipe's dataset and model among the job's files, and reads them."""

import functools
import json
import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from dayfly.components import registry
from dayfly.data import summary
from dayfly.data.dataset import Dataset
from dayfly.data.hub import Repository
from dayfly.data.rows import SHAPES, Shape
from dayfly.data.summary import DatasetSummary
from dayfly.errors import RecordError, UsageError, suggest
from dayfly.record import inputs
from dayfly.record.formats import Input
from dayfly.spec import env_file
from dayfly.spec.load import Job
from dayfly.spec.recipes import Recipe
from dayfly.spec.text import nearest_file, read_text
from dayfly.stacks.prepare.providers import provider_names
from dayfly.stacks.prepare.recipe.model_support import ModelSource

Uploads = Mapping[str, Path]
_STAGED = re.compile(r"\$(?:DAYFLY_INPUT_DIR|\{DAYFLY_INPUT_DIR\})/([^/]+)/?(.*)")
_HUB_MODEL = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}")
_LFS = b"version https://git-lfs"


@dataclass(frozen=True)
class Place:
    """With neither a path nor a hub name, only the machine can see it."""

    path: Path | None = None
    on_hub: bool = False
    upload: str | None = None  # its name in the workdir


def place_of(job: Job, key: str, uploads: Uploads | None = None) -> Place:
    """Of the recipe's `dataset` or `model`. A resumed run's `uploads` may no longer be in the workdir."""
    spec, given, at = job.spec, getattr(job.spec.recipe, key), ("recipe", key)
    if staged := _STAGED.fullmatch(given):
        if staged[1] not in spec.inputs:
            raise job.document.error(at, f"`{staged[1]}` is not in `inputs`", suggest(staged[1], spec.inputs))
        source = spec.inputs[staged[1]]
        return Place(Path(source.url, staged[2]) if source.scheme == "file" else None)
    if "$" in given or (given.startswith("/") and spec.image):
        return Place()
    traits = [registry.provider(name).traits for name in provider_names(spec)]
    if key == "model" and given.startswith("/") and not any(one.sells_gpus for one in traits):
        return Place(None if any(one.remote for one in traits) else Path(given))  # on the user's own machine
    if given.startswith("/") and spec.setup:
        return Place()
    root, name = Path(spec.workdir), os.path.normpath(given)
    is_uploaded = name == "." or any(f"{one}/".startswith(f"{name}/") for one in uploads or ())
    if key == "dataset":
        is_name = Repository.named(given, root) is not None
    else:
        is_name = bool(_HUB_MODEL.fullmatch(given)) and not (root / given.partition("/")[0]).exists()
    if is_name and not is_uploaded:
        return Place(on_hub=True)
    if "://" in given or name.startswith(("/", "~")) or name.split("/")[0] == "..":
        hint = "Give a path inside it, or list it in `inputs` and use `$DAYFLY_INPUT_DIR/<name>`."
        raise job.document.error(at, f"`{given}` is not relative to the workdir", hint)
    return Place(root / name, upload=name)


def present(job: Job, key: str, place: Place) -> Path | None:
    """None if it is not here, and need not be."""
    if place.path and os.path.exists(place.path):  # noqa: PTH110 (which never raises)
        return place.path
    if place.path and not job.spec.setup:  # which may write it
        what = f"{place.path} is not a {'file' if key == 'dataset' else 'folder'}"
        raise job.document.error(("recipe", key), what, nearest_file(place.path) or "Check the path.")
    return None


def check_uploaded(job: Job, key: str, place: Place, uploads: Uploads) -> None:
    name = place.upload
    if (
        name
        and name != "."
        and not job.spec.setup
        and not any(f"{one}/".startswith(f"{name}/") for one in uploads)
    ):
        hint = suggest(name, uploads)
        hint = hint if hint.startswith("Did") else "Give a file of the workdir, or one of the `inputs`."
        raise job.document.error(
            ("recipe", key), f"`{name}` is not among the files that the machine gets", hint
        )


def check_columns(job: Job, recipe: Recipe) -> None:
    try:
        Shape(recipe.dataset_columns)
    except UsageError as error:
        raise job.document.error(("recipe", "dataset_columns"), error.what, error.hint) from None


def summary_of(recipe: Recipe, path: Path) -> tuple[DatasetSummary, tuple[str, ...]]:
    """With the reader's notes. Cached, since one command asks several times."""
    dataset = replace(Dataset.of(recipe), path=path)
    stamps = tuple((file, file.stat().st_mtime_ns, file.stat().st_size) for file, _ in dataset.files())
    keys = {"kind", "dataset", "dataset_split", "dataset_columns", "max_rows", "max_length"}
    kept = _summaries(recipe.model_dump_json(include=keys), stamps)
    if not kept:
        notes: list[str] = []
        dataset = replace(dataset, note=notes.append)
        rows = dataset.rows() if getattr(recipe, "kind", None) == "sft" else dataset.prompts()
        found = summary.summarize(rows, recipe.max_length)
        if found.rows < 2:
            what = f"the dataset needs at least 2 rows, since some are held out, and has {found.rows}"
            raise UsageError(what, SHAPES, str(path))
        kept.append((found, tuple(notes)))
    return kept[0]


@functools.lru_cache(maxsize=64)
def _summaries(settings: str, stamps: object) -> list[tuple[DatasetSummary, tuple[str, ...]]]:
    return []


def model_files(job: Job, folder: Path) -> dict[str, int]:
    """With their sizes."""
    if not folder.is_dir():
        return {folder.name: 0}
    files = {entry.name: entry.stat().st_size for entry in folder.iterdir() if entry.is_file()}
    for name in (*ModelSource(files=files).weights, "tokenizer.json"):
        is_pointer = 0 < files.get(name, 0) < 1024 and (folder / name).read_bytes().startswith(_LFS)
        if is_pointer and "lfs" not in (job.spec.setup or ""):
            what = f"{folder / name} is only a Git LFS pointer"
            raise job.document.error(("recipe", "model"), what, "Run `git lfs pull`.")
    return files


def model_in_bucket(job: Job, listed: Sequence[Input]) -> ModelSource:
    """Empty unless the model is an input that the plan has listed."""
    assert job.spec.recipe
    staged = _STAGED.fullmatch(job.spec.recipe.model)
    item = next((one for one in listed if staged and one.name == staged[1]), None)
    if not (staged and item and item.files and item.source and item.source.is_bucket):
        return ModelSource()
    folder = PurePosixPath(staged[2])
    paths = {PurePosixPath(file.path): file.bytes for file in item.files}
    files, config = {path.name: size for path, size in paths.items() if path.parent == folder}, None
    if "config.json" in files:
        store = inputs.store_of(item.name, item.source, env_file.environment())
        key = str(PurePosixPath(item.source.prefix, folder, "config.json"))
        try:
            config = json.loads(store.get(key) or b"")
        except RecordError:
            pass  # the machine may be allowed what this computer is not
        except (ValueError, RecursionError):
            raise UsageError("not valid JSON", "Get a whole copy of the model.", store.url(key)) from None
    return ModelSource(config, files, may_grow=bool(job.spec.setup))


def config_at(place: Place, uploads: Uploads) -> object:
    """None if there is none."""
    name = os.path.normpath(f"{place.upload}/config.json")
    file = uploads.get(name) or (place.path and place.path / "config.json")
    if not (file and os.path.isfile(file)):  # noqa: PTH113
        return None
    try:
        if file.suffix == ".zip":  # a resumed run's code
            return json.loads(zipfile.Path(file, name).read_bytes())
        return json.loads(read_text(file, "Give a model's folder."))
    except (ValueError, RecursionError) as error:
        where = f"{file}:{getattr(error, 'lineno', 1)}"
        raise UsageError("not valid JSON", "Get a whole copy of the model.", where) from None
