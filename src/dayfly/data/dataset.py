"""A recipe's dataset, wherever it is and however it was saved. Memory does not grow with it."""

import collections
import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dayfly.data import files, splits
from dayfly.data.columns import Named
from dayfly.data.hub import Repository
from dayfly.data.image_folders import ImageFolders
from dayfly.data.rows import Row, Shape
from dayfly.errors import UsageError
from dayfly.spec.text import nearest_file

_BAD_SHARE, _BAD_ANYWAY = 0.1, 20
_MAX_PATHS = 100  # to one folder


@dataclass(frozen=True)
class Dataset:
    name: str  # a file, a folder or a hub name, as the machine knows it
    config: str | None = None
    split: splits.Split = "train"
    columns: Named = field(default_factory=dict)
    max_rows: int | None = None
    path: Path | None = None  # where the launcher has it
    note: Callable[[str], None] = print
    key: str = "dataset"  # in the recipe
    image_folders: ImageFolders = field(default_factory=ImageFolders.of_machine)
    check: Callable[[Row], None] | None = (
        None  # raises for a row that the model cannot take, so it is skipped
    )
    _opened: dict[Path, str] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def of(cls, recipe: Any, key: str = "dataset") -> "Dataset":
        """The `dataset` or `eval_dataset` of a spec's recipe, or of the recipe's settings on the machine."""
        name, config, split = getattr(recipe, key), recipe.dataset_config, recipe.dataset_split
        if key != "dataset":
            is_same = os.path.normpath(name) == os.path.normpath(recipe.dataset)
            config, split = (config, splits.Evaluation(split)) if is_same else (None, splits.Evaluation())
        return cls(os.path.expandvars(name), config, split, recipe.dataset_columns, recipe.max_rows, key=key)

    def read_for(self, kind: str) -> Iterator[Row]:
        """The rows as that kind of recipe takes them. At their end, `note` is told what was not read."""
        return self.read_as(Shape(self.columns, kind))

    def rows(self) -> Iterator[Row]:
        return self.read_for("sft")

    def prompts(self) -> Iterator[Row]:
        """The rows as prompts: each ends before the answer, and keeps its other columns."""
        return self.read_for("grpo")

    def read_as(self, shape: Shape) -> Iterator[Row]:
        """The user cannot fix a dataset on the hub, so a few bad rows in one are skipped."""
        good, bad, first, forgives = 0, 0, None, self._repository is not None
        for path, record, where in self._records(shape):
            try:
                row = shape.row(record, where)
                row = row and self._with_images(row, path)
                if row and forgives and self.check:
                    self.check(row)
            except UsageError as error:
                bad, first = bad + 1, first or error
                if not forgives or bad > _BAD_ANYWAY + good * _BAD_SHARE:
                    raise
                continue
            if row:
                yield row
                if (good := good + 1) == self.max_rows:
                    break
        if first and not good:
            raise first
        if good and shape.absent and self.key == "dataset":
            what = f"no row has `{min(shape.absent)}`, which `dataset_columns` names"
            raise UsageError(what, "Check its spelling.", self.name)
        if first:
            self.note(f"bad rows that were passed over: {bad:,}; the first is {first.where}: {first.what}")
        for note in shape.omitted.notes():
            self.note(f"in `{self.key}`, {note}")

    def files(self) -> Iterator[tuple[Path, str]]:
        """The dataset's files, each with the name to use in messages."""
        path = self.path or Path(self.name)
        if repository := self._repository:
            yield from repository.download(self.config, self.split)
        elif path.is_dir():
            below = (file.relative_to(path).as_posix() for file in _files_under(path))
            try:
                names = splits.files_of(below, (), self.config, self.split)
            except UsageError as error:
                raise UsageError(error.what, error.hint, str(path)) from None
            yield from ((path / name, str(path / name)) for name in names)
        elif not path.is_file():
            raise UsageError("no such file", nearest_file(path) or "Check the path.", str(path))
        elif self.key == "dataset" and (self.config or self.split != "train"):
            hint = "Remove `dataset_config` and `dataset_split`."
            raise UsageError("one file has no configs or splits", hint, str(path))
        else:
            yield path, str(path)

    def sha256(self) -> str:
        """One hash of the files. Once rows were read it covers only their files, to spare a long download."""
        whole = hashlib.sha256()
        for path, _ in self._opened.items() or self.files():
            with path.open("rb") as file:
                while block := file.read(2**20):
                    whole.update(block)
        return whole.hexdigest()

    @property
    def _repository(self) -> Repository | None:
        return None if self.path else Repository.named(self.name)

    def _records(self, shape: Shape) -> Iterator[tuple[Path, object, str]]:
        for path, name in self.files():
            self._opened[path] = name
            suffix = files.suffix_of(self.name if path == self.path else name)
            for record, where in files.records(path, name, suffix, shape.columns, self.note):
                yield path, record, where

    def _with_images(self, row: Row, path: Path) -> Row:
        sides = [side for side in (row, row.rejected) if side and side.images]
        if not sides:
            return row
        try:
            distinct = dict.fromkeys(image for side in sides for image in side.images)
            found = {image: self.image_folders.found(image, path, self.name) for image in distinct}
        except UsageError as error:
            raise UsageError(error.what, error.hint, row.where) from None

        def shown(side: Row) -> Row:
            return replace(side, images=tuple(found[image] for image in side.images))

        return replace(shown(row), rejected=row.rejected and shown(row.rejected))


def _files_under(folder: Path) -> Iterator[Path]:
    visits = collections.Counter[Path]()
    for top, _, names in os.walk(folder, followlinks=True):
        visits[real := Path(top).resolve()] += 1
        if visits[real] > _MAX_PATHS:
            what = f"links to folders multiply: over {_MAX_PATHS} paths lead to {real}"
            raise UsageError(what, "Remove the links that repeat.")
        yield from (Path(top, name) for name in names)
