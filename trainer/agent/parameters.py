"""The agent's clock, time-outs and size thresholds. `Machine` carries them, so a test can pass its own."""

import time
from dataclasses import dataclass

from dayfly.plan.attempt_end import BOOT_LIMIT


class Clock:
    """The machine's time.

    Code that only waits for a real process uses `time` instead, so that a test's clock cannot outrun it.
    """

    def monotonic(self) -> float:
        return time.monotonic()

    def wall(self) -> float:
        return time.time()

    def thread_time(self) -> float:
        return time.thread_time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


@dataclass(frozen=True)
class Timeouts:
    """How many seconds the agent waits for each thing."""

    store_outage: float = 20 * 60
    """For the store, before the job starts. An outage must not end a run that has trained for days."""
    failing_upload: float = 120
    """For the store, after the job has ended. The volume is then kept instead."""
    list_unsaved: float = 120
    """For the list of the files on a volume that is being kept."""
    guest_function: float = 120
    """For a function of the provider's guest.sh."""
    gpu_tool: float = 120
    """For nvidia-smi or amd-smi. Without persistence mode, nvidia-smi first wakes every GPU."""
    cuda_start: float = 240
    """For CUDA to start on every GPU."""
    gpu_exchange: float = 20
    """For one GPU to write and read a few megabytes of another's memory."""
    save_pause: float = 8
    """For the job's next change to a file. After that, its save counts as finished."""
    save_before_sigterm: float = 30
    """For a save that is under way, before the job gets SIGTERM."""
    peer_arrival: float = BOOT_LIMIT.total_seconds()
    """For the other nodes to boot."""
    peer_heartbeat: float = 5
    """Between this node's heartbeats to the others."""
    peer_lost: float = 60
    """For the heartbeat of a node that cannot be reached over the network either."""
    peer_snapshot: float = 15
    """For such a node's part of a snapshot."""
    peer_halt: float = 10
    """For the store to tell the other nodes that the job has ended. After that, saving matters more."""
    watcher: float = 4
    """For a launcher to see the result, before the machine posts news that a launcher would supersede."""


@dataclass(frozen=True)
class Thresholds:
    """The sizes at which the agent changes how it works."""

    max_files: int = 1_000_000
    """With more files than this, snapshots leave out the fullest folder."""
    small_tree_files: int = 3_000
    """Up to this many, a full scan takes only milliseconds."""
    min_paths_per_scan: int = 200
    """Without inotify, each scan checks at least this many of the paths that have not changed lately."""
    large_workdir_bytes: int = 10 * 2**30
    """A job that writes more than this in its workdir gets a warning."""
    cheap_copy_bytes: int = 64 * 2**20
    """A snapshot copies this much of the smallest files before it uploads them, in case they change."""
    spare_disk_bytes: int = 2**28
    """Such copies leave this much of the disk free, beside the room for another save."""
    log_chunk_bytes: int = 4 * 2**20
    """The largest object in which the log is stored."""
