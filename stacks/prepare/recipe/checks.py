"""What can be known of a recipe before any money is spent: its data, access to its model, and its GPU."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from dayfly.components import registry
from dayfly.data.dataset import Dataset
from dayfly.data.hub import Repository
from dayfly.data.image_folders import ImageFolders
from dayfly.errors import UnpricedError, UsageError
from dayfly.market import catalog
from dayfly.plan import architecture, disk, vision_types
from dayfly.plan.gpu_fit import Fit
from dayfly.record.formats import Input
from dayfly.spec.load import Job
from dayfly.spec.model import JobSpec
from dayfly.spec.recipes import Grpo, Recipe
from dayfly.stacks.prepare.providers import provider_names
from dayfly.stacks.prepare.recipe import chats, datasets, model_support, rewards
from dayfly.stacks.prepare.recipe.datasets import DatasetFindings
from dayfly.stacks.prepare.recipe.files import (
    Place,
    Uploads,
    check_columns,
    check_uploaded,
    config_at,
    model_files,
    model_in_store,
    place_of,
    present,
)
from dayfly.stacks.prepare.recipe.findings import RecipeFindings
from dayfly.stacks.prepare.recipe.hub import AbsentError, Hub, NoAnswerError, cached_config
from dayfly.stacks.prepare.recipe.model_support import ModelSource
from dayfly.stacks.prepare.upload import Contents

T = TypeVar("T")
_ABSENT = "not on the hub"
_STALE = "The template is from the hub's cache here. If the hub has a newer one, `dayfly rows` gets it."
_SYSTEM_GB = 15  # the least that a system and the recipe's packages take


def check_offline(job: Job, files: bool = True) -> RecipeFindings:
    """Uses no network. Without `files`, the workdir is not looked at."""
    assert job.spec.recipe
    return _Checks(job, job.spec.recipe, None, None, files).run()


def key_of(spec: JobSpec) -> str:
    """A cache key: equal for recipes that differ only in settings that these checks ignore."""
    ignored = {"learning_rate", "lora_alpha", "seed", "eval_steps", "checkpoint_seconds"}
    return spec.recipe.model_dump_json(exclude=ignored) if spec.recipe else ""


def for_plan(job: Job, contents: Contents, offline: bool) -> RecipeFindings:
    assert job.spec.recipe
    uploads = contents.workdir.files  # none for a job of another commit
    files = not contents.stored_by and bool(uploads)
    hub, inputs = (None, ()) if offline else (Hub(job.spec), contents.inputs)
    checked = _Checks(job, job.spec.recipe, hub, uploads, files, inputs).run()
    is_auto = any(text.startswith("auto") for text in job.spec.gpu)
    if is_auto and checked.gpu and checked.fit and not checked.fit.needs_gb(1):
        what = f"`auto` goes by the model's size, which is not known: {checked.unknown}"
        error = job.document.error(("gpu",), what, "Name a GPU, or set `recipe.vram`.")
        if offline or checked.hub_may_know:  # a pull request has no token for a gated model
            raise UnpricedError(provider_names(job.spec)[0], error.what, error.hint, error.where)
        raise error
    return checked


@dataclass
class _Checks:
    job: Job
    recipe: Recipe
    hub: Hub | None
    uploads: Uploads | None
    files: bool
    inputs: tuple[Input, ...] = ()
    checked: RecipeFindings = field(default_factory=RecipeFindings)
    image_tokens: int = 0
    why_no_answer: str = "the hub was not asked"

    def run(self) -> RecipeFindings:
        spec, checked = self.job.spec, self.checked
        check_columns(self.job, self.recipe)
        self._datasets()
        if self.files and isinstance(self.recipe, Grpo):
            rewards.check(self.job, self.recipe, checked.summary)
        sellers = [name for name in provider_names(spec) if registry.provider(name).traits.sells_gpus]
        sold = [
            row
            for name in sellers
            for row in catalog.readable_listings(name)
            if row.market in spec.markets and (not spec.regions or row.region in ("", *spec.regions))
        ]
        checked.fit = Fit(spec, self.recipe, self._model(), sold, checked.most_images, self.image_tokens)
        try:
            checked.gpu = checked.fit.requests() if sellers else None
        except UsageError as error:
            raise self.job.document.error(("gpu",), error.what, error.hint) from None
        return checked

    def _locate(self, key: str) -> tuple[Place, Path | None]:
        place = place_of(self.job, key, self.uploads)
        path = present(self.job, key, place) if self.files else None
        if self.uploads:
            check_uploaded(self.job, key, place, self.uploads)
        return place, path

    def _datasets(self) -> None:
        recipe, checked = self.recipe, self.checked
        for key in ("dataset", "eval_dataset") if recipe.eval_dataset else ("dataset",):
            place, path = self._locate(key)
            found = DatasetFindings()
            if path:
                found = datasets.of_file(recipe, key, path, ImageFolders.of_job(self.job.spec))
            elif place.on_hub and (
                repository := Repository.named(getattr(recipe, key), Path(self.job.spec.workdir))
            ):
                wanted = Dataset.of(recipe, key)
                ask = partial(
                    Hub.dataset_files, repository=repository, config=wanted.config, split=wanted.split
                )
                found = datasets.on_hub(repository, self._asked(key, ask))
            checked.datasets[key] = found
            checked.notes += found.notes
        checked.notes += datasets.check_together(self.job, recipe, checked.datasets)

    def _model(self) -> architecture.Architecture | None:
        name, (place, path) = self.recipe.model, self._locate("model")
        if place.on_hub:
            revision = self.recipe.revision or "main"
            asked = self._asked("model", lambda hub: hub.model(name, revision))
            source = asked or ModelSource(cached_config(name, revision))
        elif self.recipe.revision:
            what, hint = f"`{name}` is a folder, which has no revisions", "Remove `revision`."
            raise self.job.document.error(("recipe", "revision"), what, hint)
        elif place.path:
            files = model_files(self.job, path) if path else None
            source = ModelSource(
                config_at(place, self.uploads or {}), files, may_grow=bool(self.job.spec.setup)
            )
        else:
            source = model_in_store(self.job, self.inputs)
        try:
            has_images = bool(self.checked.most_images)
            self.checked.notes += model_support.check(source, self.recipe, self.job.spec.setup, has_images)
        except UsageError as error:
            raise self.job.document.error(("recipe", "model"), error.what, error.hint) from None
        if self.files:
            self._chats(place, path, source)
        self.checked.largest_file = max(source.weights.values(), default=0)
        if not isinstance(config := source.config, dict):
            self.checked.hub_may_know = place.on_hub and self.why_no_answer != _ABSENT
            self.checked.unknown = "its config.json is not on this computer"
            if place.on_hub:
                self.checked.unknown += f", and {self.why_no_answer}"
            return None
        pixels = max(
            (one.summary.most_pixels for one in self.checked.datasets.values() if one.summary), default=0
        )
        self.image_tokens = vision_types.tokens(config["model_type"], self.checked.most_images, pixels)
        try:
            model = architecture.read(config)
        except ValueError as error:
            self.checked.unknown = str(error)
            return None
        self._disk(model, place.on_hub)
        return model

    def _chats(self, place: Place, path: Path | None, source: ModelSource) -> None:
        checked = self.checked
        if not any(found.dataset for found in checked.datasets.values()):
            return
        if place.on_hub:
            model = chats.on_hub(self.recipe, self.hub if source.files else None, source.files or ())
        else:
            model = chats.in_folder(path, source.may_grow) if path else chats.in_store(source)
        for key, found in checked.datasets.items():
            if found.dataset:
                try:
                    text, notes = chats.check(self.recipe.kind, found, model)
                except UsageError as error:
                    is_cached = place.on_hub and not source.files
                    hint = f"{error.hint} {_STALE}" if is_cached else error.hint
                    raise UsageError(error.what, hint, error.where) from None
                checked.datasets[key] = replace(found, text=found.text + text)
                checked.notes += [note for note in notes if note not in checked.notes]

    def _disk(self, model: architecture.Architecture, is_downloaded: bool) -> None:
        spec = self.job.spec
        needed = self.checked.disk_gb = disk.recipe_gb(model, self.recipe, is_downloaded)
        if needed and spec.disk and spec.disk < needed + _SYSTEM_GB:
            self.checked.notes.append(
                f"`disk: {spec.disk}GB` is likely too small: the model, checkpoints and outputs take about "
                f"{needed} GB, besides the system. Leave it out to have it sized"
            )

    def _asked(self, key: str, ask: Callable[[Hub], T]) -> T | None:
        try:
            return ask(self.hub) if self.hub else None
        except NoAnswerError as why:
            self.why_no_answer = str(why)
            self.checked.notes.append(f"access to the {key} was not checked: {why}")
        except UsageError as error:
            if not (isinstance(error, AbsentError) and self.job.spec.setup):
                raise self.job.document.error(("recipe", key), error.what, error.hint) from None
            self.why_no_answer = _ABSENT
            self.checked.notes.append(f"{error.what}, so `setup` must make it")
        return None
