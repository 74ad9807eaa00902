"""Writes and reads a file of `torch.save` one tensor at a time, so that it can be larger than host memory.

Mapping it would not do, since Linux refuses a private mapping that is larger than its memory.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode


@dataclass(frozen=True)
class Stored:
    """Where in a file a tensor is."""

    path: Path
    start: int
    bytes: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int  # of a view, in values

    def read(self) -> torch.Tensor:
        raw = torch.empty(self.bytes, dtype=torch.uint8, device="cpu")
        with self.path.open("rb") as file:
            file.seek(self.start)
            if file.readinto(raw.numpy().data) != self.bytes:
                raise OSError(f"{self.path.name} is cut short")
        return raw.view(self.dtype).as_strided(self.shape, self.stride, self.offset)


def outline(path: Path) -> Any:
    """The file's contents, with a `Stored` for each tensor."""

    def stored(one: Any) -> Stored:
        storage, view = one.untyped_storage(), (tuple(one.shape), one.stride(), one.storage_offset())
        return Stored(path, storage._checkpoint_offset, storage.nbytes(), one.dtype, *view)

    with FakeTensorMode():
        return _replaced(torch.load(path, map_location="cpu", weights_only=True), torch.Tensor, stored)


def write(path: Path, state: Any, values: Iterable[torch.Tensor]) -> None:
    """`state` gives the shapes of its tensors. `values` has them on the CPU, in the order of `leaves`."""
    with FakeTensorMode():
        empty = _replaced(state, torch.Tensor, lambda one: torch.empty(one.shape, dtype=one.dtype))
    try:
        with torch.serialization.skip_data(materialize_fake_tensors=True):
            torch.save(empty, path)
    except RuntimeError as error:  # as torch reports a full disk
        raise OSError(str(error)) from None
    places = leaves(outline(path), Stored)
    with path.open("r+b") as file:
        for place, value in zip(places, values, strict=True):
            file.seek(place.start)
            file.write(value.contiguous().view(-1).view(torch.uint8).numpy().data)


def leaves(state: Any, kind: type = torch.Tensor) -> list[Any]:
    found: list[Any] = []
    _replaced(state, kind, found.append)
    return found


def _replaced(state: Any, kind: type, replacement: Callable[[Any], Any]) -> Any:
    if isinstance(state, dict):
        return {key: _replaced(value, kind, replacement) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(_replaced(value, kind, replacement) for value in state)
    return replacement(state) if isinstance(state, kind) else state
