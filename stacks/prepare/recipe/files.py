"""Finds a recipe's dataset and model among the job's files, and reads them."""

import contextlib
import json
import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from dayfly.components import registry
from dayfly.data.hub import Repository
from dayfly.data.rows import Shape
from dayfly.errors import RecordError, UsageError, suggest
from dayfly.record import inputs, run_inputs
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
    """Of a recipe's dataset or model. A resumed run's `uploads` may no longer be in the workdir."""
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
    if key != "model":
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
        what = f"{place.path} is not a {'folder' if key == 'model' else 'file'}"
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


def model_in_store(job: Job, listed: Sequence[Input]) -> ModelSource:
    """Empty unless the model is an input that the plan has listed, in a bucket or from a run."""
    assert job.spec.recipe
    staged = _STAGED.fullmatch(job.spec.recipe.model)
    item = next((one for one in listed if staged and one.name == staged[1]), None)
    if not (staged and item and item.files and (source := item.source)):
        return ModelSource()
    folder = PurePosixPath(staged[2])
    paths = {PurePosixPath(file.path): file.bytes for file in item.files}
    files = {path.name: size for path, size in paths.items() if path.parent == folder}

    def read(name: str) -> bytes | None:
        if folder / name not in paths:
            return None
        if source.scheme == "run":
            with contextlib.suppress(UsageError):  # a resumed run has a copy, so that run may be gone
                return run_inputs.content(item.name, source, str(folder / name))
            raise RecordError("the run is gone")
        store = inputs.store_of(item.name, source, env_file.environment())
        return store.get(str(PurePosixPath(source.prefix, folder, name)))

    try:
        config = json.loads(read("config.json") or b"") if "config.json" in files else None
    except RecordError:
        return ModelSource(None, files, may_grow=bool(job.spec.setup))  # the machine may be allowed more
    except (ValueError, RecursionError):
        where = f"input {item.name}: {folder / 'config.json'}"
        raise UsageError("not valid JSON", "Get a whole copy of the model.", where) from None
    return ModelSource(config, files, may_grow=bool(job.spec.setup), read=read)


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
