"""One rank of the all-reduce: NCCL between GPUs, and gloo between processes on a CPU."""

import os

import torch
import torch.distributed as dist

from dayfly.trainer.bench import notes, timing

_REPEATS = 5


def main() -> None:
    device, backend, size = torch.device("cpu"), "gloo", 16 * 2**20
    if int(os.environ["DAYFLY_GPU_COUNT"]):
        # NVLink reaches its rate only with far larger messages.
        device, backend, size = torch.device("cuda", int(os.environ["LOCAL_RANK"])), "nccl", 256 * 2**20
        torch.cuda.set_device(device)
    dist.init_process_group(backend)
    ranks = dist.get_world_size()
    latency, whole = _timed(4, 50, device), _timed(size, 3, device)
    if dist.get_rank() == 0:
        found = {"backend": backend, "ranks": ranks, "latency_seconds": {"values": latency}, "bytes": size}
        rates = [size / one * 2 * (ranks - 1) / ranks for one in whole]
        notes.add(all_reduce=found | {"bus_bytes_per_second": {"values": rates}})
    dist.destroy_process_group()


def _timed(size: int, times: int, device: torch.device) -> list[float]:
    """Seconds for one all-reduce, in each repeat. A first round opens the connections."""
    zeros = torch.zeros(size // 4, dtype=torch.float32, device=device)
    rounds = [timing.seconds(lambda: dist.all_reduce(zeros), times, device) for _ in range(_REPEATS + 1)]
    return [took / times for took in rounds[1:]]
