"""`World`: the processes that train together. All must make the same calls in the same order."""

import contextlib
import os
import signal
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
import torch.distributed.nn.functional  # imported later, its default arguments would hold the group for good

T = TypeVar("T")
STOPPED = 128 + signal.SIGTERM
# One may download, tokenize or save while the rest wait. A dead one is noticed at once all the same.
_PATIENCE = timedelta(hours=6)
_BUCKET_VALUES = 2**23


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    # Gloo, for all but tensors of the model: waiting on it does not trip NCCL's timeout.
    group: Callable[[], Any] = lambda: None

    @classmethod
    @contextlib.contextmanager
    def joined(cls) -> Iterator["World"]:
        local_rank, device = int(os.environ.get("LOCAL_RANK", 0)), torch.device("cpu")
        if torch.cuda.is_available():
            device = torch.device("cuda", local_rank)
            torch.cuda.set_device(device)
            torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each length of row
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            yield cls(device)
            return
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        # Weak, so that its threads end with the group: one that outlives Python can abort the process.
        group = weakref.ref(dist.new_group(backend="gloo", timeout=_PATIENCE))
        try:
            yield cls(device, dist.get_rank(), dist.get_world_size(), local_rank, group)
        except SystemExit:
            dist.destroy_process_group()
            raise
        dist.destroy_process_group()  # not after an error, when it would wait for the others

    @property
    def leads(self) -> bool:
        """Whether this is rank 0, the only process that writes checkpoints, outputs and metrics."""
        return self.rank == 0

    def say(self, text: str) -> None:
        if self.leads:
            print(text)

    def sum(self, *values: float) -> list[float]:
        totals = torch.tensor(values, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(totals, group=self.group())
        return totals.tolist()

    def average(self, tensors: Sequence[torch.Tensor]) -> None:
        """In place. Small tensors travel together, and a large one alone, without a copy."""
        buckets, values = list[list[torch.Tensor]](), _BUCKET_VALUES
        for tensor in tensors:
            if (values := values + tensor.numel()) > _BUCKET_VALUES or not buckets:
                buckets.append([])
                values = tensor.numel()
            buckets[-1].append(tensor)
        for bucket in buckets:
            flat = torch.cat([one.flatten() for one in bucket]) if bucket[1:] else bucket[0].flatten()
            dist.all_reduce(flat.div_(self.size))
            for tensor, part in zip(bucket, torch.split(flat, [one.numel() for one in bucket]), strict=True):
                tensor.copy_(part.view_as(tensor))

    def any(self, flag: bool) -> bool:
        return self.sum(flag)[0] > 0

    def wait(self) -> None:
        self.sum(0)

    def gather(self, value: T) -> list[T]:
        """The value of every process, by rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.group())
        return values

    def share(self, value: T) -> T:
        """Broadcasts the leader's value."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0, group=self.group())
        return box[0]

    def broadcast(self, tensor: torch.Tensor) -> torch.Tensor:
        """The leader's tensor, on the device. Of the others' only the shape and dtype count."""
        if self.leads:
            tensor = tensor.to(self.device).contiguous()
        else:
            tensor = torch.empty(tensor.shape, dtype=tensor.dtype, device=self.device)
        if self.size > 1:
            self.wait()  # the leader may be reading from a slow disk
            dist.broadcast(tensor, src=0)
        return tensor
