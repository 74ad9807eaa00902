"""Which files of its workdir a job takes with it."""

import contextlib
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from dayfly.errors import UsageError
from dayfly.home import home
from dayfly.record import bundle, fetched_files, job_secrets
from dayfly.record.bundle import Bundle
from dayfly.record.ignore_rules import IgnoreRules
from dayfly.record.upload_screen import Screen
from dayfly.spec import env_secrets
from dayfly.spec.model import JobSpec
from dayfly.spec.recipes import Grpo

_FETCHED = "fetched from an earlier run"
# Such as `--output_dir results`, which names a folder to write to.
_WRITTEN_TO = re.compile(
    r"(?i)(?<![\w-])(-o|-*(out|output|save|log|logging|results?)([_-]?(dir|path))?)[= ]\S+"
)


def screen_for(spec: JobSpec, more_secrets: Iterable[str] = ()) -> Screen:
    secrets = job_secrets.known((*spec.secrets, *spec.agent_variables)).values()
    return Screen([*secrets, *more_secrets], env_secrets.values_of(spec.secrets))


def of_job(spec: JobSpec, screen: Screen, has_limits: bool = True) -> Bundle:
    root = Path(spec.workdir)
    without = dict.fromkeys(_fetched(spec, root), _FETCHED) | {home(): "dayfly's own folder"}
    for name, place in spec.inputs.items():
        if place.scheme == "file":
            without[Path(place.url)] = f"the input `{name}`, which the job finds in $DAYFLY_INPUT_DIR"
    if spec.storage and spec.storage.scheme == "file":
        for name in ("runs", "names", "launches", "sweeps", "bench"):
            without[Path(spec.storage.url, name)] = "the job's storage"
    found = bundle.of_workdir(root, without, _needed(spec, root), screen, has_limits)
    return replace(found, left_out={path: without.get(path, why) for path, why in found.left_out.items()})


def listed(spec: JobSpec) -> Bundle:
    """For a look at the files, however many they are."""
    return of_job(spec, screen_for(spec), has_limits=False)


def notes(spec: JobSpec, found: Bundle) -> list[str]:
    root, paths = Path(spec.workdir), [path for path, why in found.left_out.items() if why == _FETCHED]
    folders = (one for one in fetched_files.inside(root) if any(path.is_relative_to(one) for path in paths))
    if not (names := sorted(f"{folder.relative_to(root).as_posix()}/" for folder in folders)):
        return []
    how = f"To send it anyway, add a line like `!{names[0]}` to .dayflyignore"
    return [f"what was fetched to {', '.join(names)} is left out of the upload. {how}"]


def _needed(spec: JobSpec, root: Path) -> list[Path]:
    """A dataset is often in .gitignore, but the job cannot do without it."""
    recipe = spec.recipe
    named = tuple(filter(None, (recipe.dataset, recipe.eval_dataset, recipe.model))) if recipe else ()
    rewards = spec.recipe.rewards if isinstance(spec.recipe, Grpo) else ()
    named += tuple(one.function.rpartition(":")[0] for one in rewards if one.function)
    named += (spec.function.rpartition(":")[0],) if spec.function else ()
    needed = [Path(os.path.normpath(root / name)) for name in named if (root / name).exists()]
    needed += _images(spec)
    return [path for path in needed if path.is_relative_to(root) and path != root]


def _images(spec: JobSpec) -> list[Path]:
    """The files that a recipe's rows show, except for those that an input brings."""
    if not (recipe := spec.recipe):
        return []
    from dayfly.data import summary  # other jobs start sooner without these
    from dayfly.data.dataset import Dataset
    from dayfly.data.image_folders import ImageFolders

    folders, found = ImageFolders.of_job(spec), list[Path]()
    for key in ("dataset", "eval_dataset"):
        if (name := getattr(recipe, key)) and (path := folders.path_of(name)):
            dataset = replace(Dataset.of(recipe, key), path=path, image_folders=folders)
            with contextlib.suppress(UsageError, OSError):  # the recipe's checks report it
                found += summary.of(dataset, recipe.kind, recipe.max_length).image_files
    return [path for path in found if not folders.is_in_input(path)]


def _fetched(spec: JobSpec, root: Path) -> list[Path]:
    """Earlier runs' artifacts, unless the job may read them."""
    settings = (f"{name}={value}" for name, value in spec.env.items())
    text = _WRITTEN_TO.sub("", "\n".join([spec.setup or "", spec.run or "", " ".join(spec.args), *settings]))
    found = []
    for folder, versions in fetched_files.inside(root).items():
        rules, name = IgnoreRules(root), re.escape(folder.relative_to(root).as_posix())
        if not (rules.reason(folder, True) or re.search(rf"(?<![\w.-]){name}(?![\w.-])", text)):
            found += fetched_files.unchanged(folder, versions, rules.keeps)
    return found
