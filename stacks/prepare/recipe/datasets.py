"""Reads a recipe's datasets before launch, and says what is in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dayfly.data import coverage, summary
from dayfly.data.columns import SHAPES
from dayfly.data.coverage import Coverage
from dayfly.data.dataset import Dataset
from dayfly.data.hub import Repository
from dayfly.data.image_folders import ImageFolders
from dayfly.data.summary import BYTES_A_TOKEN, DatasetSummary
from dayfly.errors import UsageError
from dayfly.spec.load import Job
from dayfly.spec.recipes import Recipe


@dataclass(frozen=True)
class DatasetFindings:
    text: str = "checked on the machine"
    dataset: Dataset | None = None  # if it can be read on this computer
    summary: DatasetSummary | None = None
    notes: tuple[str, ...] = ()


def of_file(recipe: Recipe, key: str, path: Path, folders: ImageFolders) -> DatasetFindings:
    dataset = replace(Dataset.of(recipe, key), path=path, note=lambda _: None, image_folders=folders)
    found = summary.of(dataset, recipe.kind, recipe.max_length)
    notes = [*found.notes]
    reasons = [f"{reason}: {number:,}" for reason, number in found.omitted.left_out.items()]
    hint = f"There are {'; '.join(reasons)}." if reasons else SHAPES
    if not recipe.eval_dataset and found.examples < 2:
        what = f"the dataset needs at least 2 rows, since some are held out, and has {found.rows}"
        raise UsageError(what, hint, str(path))
    if not found.rows:
        raise UsageError("the dataset has no rows", hint, str(path))
    if count := found.unseen_images:
        notes.append(f"{count:,} images of `{key}` are not on this computer, and are checked on the machine")
    text = f"{found.rows:,} rows, read from {', '.join(f'`{name}`' for name in found.columns)}"
    return DatasetFindings(text, dataset, found, (*notes, *_long_rows(found, recipe.max_length)))


def on_hub(repository: Repository, files: Sequence[str] | None) -> DatasetFindings:
    more = f" and {len(files) - 1} more" if files and len(files) > 1 else ""
    listed = f" ({files[0]}{more})" if files else ""
    return DatasetFindings(f"{repository.name} on the hub{listed}; its rows are checked on the machine")


def check_together(job: Job, recipe: Recipe, found: Mapping[str, DatasetFindings]) -> list[str]:
    """Whether `eval_dataset` has rows of `dataset`. Returns notes."""
    training, evaluation = (found.get(key, DatasetFindings()).dataset for key in ("dataset", "eval_dataset"))
    if not (training and evaluation):
        return []
    keys = [row.key_for(recipe.kind) for row in evaluation.read_for(recipe.kind)]
    unseen = set(keys)
    unseen.difference_update(row.key_for(recipe.kind) for row in training.read_for(recipe.kind))
    if not unseen:
        what = "every row of it is also in `dataset`"
        raise job.document.error(("recipe", "eval_dataset"), what, "Give rows of its own, or remove it.")
    seen = sum(key not in unseen for key in keys)
    return (
        [f"{seen:,} rows of `eval_dataset` are also in `dataset`, and are not evaluated on"] if seen else []
    )


def coverage_of(recipe: Recipe, found: DatasetSummary | None) -> Coverage | None:
    if not found:
        return None
    held_out = 0 if recipe.eval_dataset else coverage.held_out(found.examples, recipe.eval_fraction)
    return Coverage.of(recipe, found.examples - held_out)


def coverage_text(recipe: Recipe, found: DatasetSummary | None) -> str:
    """How much of the data the run will see."""
    if known := coverage_of(recipe, found):
        return f"about {known}" if found and found.likely_long else str(known)
    if recipe.epochs:
        limit = f", in at most {recipe.max_steps:,} steps" if recipe.max_steps else ""
        return f"{recipe.epochs:g} times through the training rows{limit}"
    known = Coverage.of(recipe, 1)
    return f"{known.rows:,} rows in {known.steps:,} steps, however many there are; `epochs: 1` takes them all"


def _long_rows(found: DatasetSummary, most: int) -> list[str]:
    if found.long_texts and found.long_texts == found.likely_long:
        return [
            f"about {found.long_texts:,} of {found.rows:,} texts are over `max_length: {most}`, and are "
            f"split into about {found.pieces:,} rows (at {BYTES_A_TOKEN} bytes a token)"
        ]
    surely = f"at least {found.surely_long:,}, by their words; " if found.surely_long else ""
    text = (
        f"about {found.likely_long:,} of {found.rows:,} rows are over `max_length: {most}` ({surely}"
        f"at {BYTES_A_TOKEN} bytes a token), the first at {found.first_long}. The recipe counts them exactly"
    )
    if found.long_texts:
        text += f", and splits the {found.long_texts:,} of plain text into about {found.pieces:,} rows"
    return [text] if found.likely_long else []
