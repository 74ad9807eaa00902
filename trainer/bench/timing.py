"""Times work on a device, which continues after the call that started it has returned."""

import time
from collections.abc import Callable

import torch
import torch.distributed as dist


def seconds(action: Callable[[], object], times: int, device: torch.device) -> float:
    """The time that the slowest process takes, once every device has finished its earlier work."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    if dist.is_initialized():
        dist.barrier(device_ids=[device.index] if device.type == "cuda" else None)
    began = time.perf_counter()
    for _ in range(times):
        action()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    took = torch.tensor(time.perf_counter() - began, dtype=torch.float64, device=device)
    if dist.is_initialized():
        dist.all_reduce(took, dist.ReduceOp.MAX)
    return took.item()
