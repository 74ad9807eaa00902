"""Where an image's path leads. The launcher looks only among what the machine will get."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dayfly.data import images
from dayfly.data.hub import Repository
from dayfly.data.images import Image
from dayfly.errors import DayflyError, UsageError
from dayfly.spec.text import nearest_file

if TYPE_CHECKING:
    from dayfly.spec.model import JobSpec

_INPUT_DIR = re.compile(r"^\$(DAYFLY_INPUT_DIR|\{DAYFLY_INPUT_DIR\})/")
_SEND_IT = (
    "Give a path from the rows' file or from the workdir, to an image inside the workdir or the rows' input "
    "folder. Or list the images' folder in `inputs`, and begin their paths with that input's name."
)


@dataclass(frozen=True)
class ImageFolders:
    workdir: Path
    inputs: tuple[tuple[str, Path | None], ...] = ()  # by name. None if only the machine can see it
    is_machine: bool = False
    may_grow: bool = False  # `setup` or a container image can bring more

    @classmethod
    def of_machine(cls) -> "ImageFolders":
        staged = os.environ.get("DAYFLY_INPUT_DIR")
        inputs = tuple((path.name, path) for path in Path(staged).glob("*")) if staged else ()
        return cls(Path.cwd(), inputs, is_machine=True)

    @classmethod
    def of_job(cls, spec: "JobSpec") -> "ImageFolders":
        inputs = (
            (name, Path(one.url) if one.scheme == "file" else None) for name, one in spec.inputs.items()
        )
        return cls(Path(spec.workdir), tuple(inputs), may_grow=bool(spec.setup or spec.image))

    def path_of(self, dataset: str) -> Path | None:
        """Where the launcher has a recipe's dataset, if it does."""
        if not _INPUT_DIR.match(dataset):
            paths = [_plain(self.workdir / dataset)]
        else:
            paths = [*self._in_inputs(Path(_INPUT_DIR.sub("", dataset)))]
        return next(filter(os.path.exists, paths), None)

    def found(self, image: Image, rows_file: Path, dataset: str) -> Image:
        """Checked, unless only the machine will have it. `dataset` is the name that the recipe gives."""
        if isinstance(image.source, bytes):
            return images.checked(image)
        name = Path(_INPUT_DIR.sub("", image.source).replace("\\", "/"))
        if self.is_machine and (repository := Repository.named(dataset)):
            return images.checked(image, _downloaded(name, rows_file, repository))
        path = self._path(name, _plain(rows_file), dataset)
        return images.checked(image, path) if path else image

    def _path(self, name: Path, rows_file: Path, dataset: str) -> Path | None:
        """Beside the rows or in a folder above them, in the workdir, or in an input."""
        places = list(self._places(name, rows_file, dataset))
        for path, is_sent in places:
            if (is_sent or self.is_machine) and os.path.isfile(path):  # noqa: PTH113 (which never raises)
                return path
        if name.parts and dict(self.inputs).get(name.parts[0], name) is None:
            return None
        if here := next((path for path, _ in places if os.path.isfile(path)), None):  # noqa: PTH113
            raise UsageError(f"the image `{name}` is at {here}, where the machine will not find it", _SEND_IT)
        # Among others of its kind, a missing image is a mistake rather than one that is yet to come.
        if self.may_grow and not any(_has_any(path.parent, path.suffix) for path, _ in places):
            return None
        what = f"the image `{str(name)[:200]}` is not beside the rows, in the workdir or in an input"
        raise UsageError(what, nearest_file(places[0][0]) or "Check the path.")

    def is_in_input(self, path: Path) -> bool:
        return any(root and path.is_relative_to(root) for _, root in self.inputs)

    def _places(self, name: Path, rows_file: Path, dataset: str) -> Iterator[tuple[Path, bool]]:
        """Each with whether the same path leads to it on the machine."""
        if name.is_absolute():
            yield name, False
            return
        is_staged = dataset.startswith(("$", "/"))
        roots = [root for _, root in self.inputs if root] if is_staged else [self.workdir]
        root = max((one for one in roots if rows_file.is_relative_to(one)), default=rows_file)
        above = [folder for folder in rows_file.parents[1:] if folder.is_relative_to(root)]
        for folder, top in (*((one, root) for one in (rows_file.parent, *above)), (self.workdir,) * 2):
            path = _plain(folder / name)
            # The workdir goes without the inputs that lie in it.
            yield path, path.is_relative_to(top) and not (top == self.workdir and self.is_in_input(path))
        yield from ((path, True) for path in self._in_inputs(name))

    def _in_inputs(self, name: Path) -> Iterator[Path]:
        for label, source in self.inputs:
            if source and (plain := Path(os.path.normpath(name))).is_relative_to(label):
                yield source / plain.relative_to(label)


def _downloaded(name: Path, rows_file: Path, repository: Repository) -> Path:
    """From the rows' own commit. A stranger's rows never reach the machine's own files."""
    from huggingface_hub import errors, hf_hub_download

    cached = f"datasets--{repository.name.replace('/', '--')}"
    root = next(one for one in rows_file.parents if one.parent.parent.name == cached)
    above = (_plain(folder / name) for folder in rows_file.parents if folder.is_relative_to(root))
    for file in (path.relative_to(root).as_posix() for path in above if path.is_relative_to(root)):
        try:
            return Path(hf_hub_download(repository.name, file, repo_type="dataset", revision=root.name))
        except errors.RemoteEntryNotFoundError:
            continue
        except Exception as error:  # no fault of the row's, so it is not passed over
            said = " ".join(str(error).split())[:300]
            raise DayflyError(f"cannot get `{file}` from {repository.name}: {said}", "Try again.") from None
    hint = "Download the dataset and its images, unpack them, and give the folder as one of the `inputs`."
    raise UsageError(f"the image `{str(name)[:200]}` is not a file of {repository.name}", hint)


def _plain(path: Path) -> Path:
    """Links stay, since the upload puts what they lead to in their place."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _has_any(folder: Path, suffix: str) -> bool:
    return os.path.isdir(folder) and any(path.suffix == suffix for path in folder.iterdir())  # noqa: PTH112
