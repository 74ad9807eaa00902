"""Storing and restoring on MinIO, in turns with rclone. Each time is that of a whole process."""

import functools
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tests import minio, tools

from . import trees
from .figures import Figure, Row, in_turns

ROUNDS, LARGE_MB, SMALL_FILES, SMALL_BYTES = 3, 5 * 1024, 10_000, 4096
LEAST_SPEED, MOST_MB = 0.9, 300
# As many files at once as dayfly moves, and parts as large. rclone compares MD5s unless it is told not to.
RCLONE_FLAGS = ("--checksum", "--transfers=16", "--s3-chunk-size=8M", "--s3-no-check-bucket", "--fast-list")


@dataclass(frozen=True)
class Trip:
    seconds: dict[str, float]  # by verb
    peak_mb: float = 0


def prepare() -> None:
    tools.minio()
    _rclone()


def measure(scratch: Path) -> Iterator[Row]:
    source = scratch / "source"
    trees.write_large(source / "step-1" / "model.bin", LARGE_MB)
    yield from _compare(scratch, source, {"checkpoints": f"a {LARGE_MB / 1024:.2g} GB snapshot"})
    shutil.rmtree(source)
    trees.write_small(source / "step-1", SMALL_FILES, SMALL_BYTES)
    small = f"{SMALL_FILES:,} files of {SMALL_BYTES // 1024} KB"
    yield from _compare(
        scratch, source, {"checkpoints": f"{small} as a snapshot", "output": f"{small} as outputs"}
    )


def _compare(scratch: Path, source: Path, titles: dict[str, str]) -> Iterator[Row]:
    """`titles` has the folders of a machine in which dayfly is to find the files."""
    trip = functools.partial(_trip, scratch / "trip", source, trees.digests(source))
    peer, *ours = in_turns(ROUNDS, *(functools.partial(trip, folder) for folder in (None, *titles)))
    for title, trips in zip(titles.values(), ours, strict=True):
        for verb in ("store", "restore"):
            own, other = (Figure([one.seconds[verb] for one in side], "s") for side in (trips, peer))
            speed = other.median / own.median
            against, target = f"rclone {other}: {speed:.2f}x its speed", f"at least {LEAST_SPEED}x"
            yield Row(f"{verb} {title}", own, against, target, speed >= LEAST_SPEED)
        peaks = Figure([one.peak_mb for one in trips], "MB")
        yield Row(f"peak memory for {title}", peaks, "", f"under {MOST_MB} MB", max(peaks.samples) < MOST_MB)


def _trip(place: Path, source: Path, wanted: dict[str, str], folder: str | None) -> Trip:
    """To a new server and back, by rclone if there is no `folder`."""
    for name in ("minio", "from", "to"):
        (place / name).mkdir(parents=True)
    with minio.serve(place / "minio") as server:
        bucket = server.new_bucket()
        if folder:
            (place / "from" / folder).symlink_to(source)
            trip = _by_dayfly(server.endpoint, bucket, place, folder)
        else:
            trip = _by_rclone(server.endpoint, bucket, source, place)
    if trees.digests(place / "to" / (folder or "")) != wanted:
        raise RuntimeError(f"{'dayfly' if folder else 'rclone'} did not bring back the files that it stored")
    shutil.rmtree(place)
    return trip


def _by_dayfly(endpoint: str, bucket: str, place: Path, folder: str) -> Trip:
    mover, seconds, peaks = [sys.executable, "-m", f"{__package__}.mover"], {}, []
    for verb, root in (("store", "from"), ("restore", "to")):
        seconds[verb], printed = _timed([*mover, verb, folder, f"s3://{bucket}", endpoint, place / root])
        peaks.append(float(printed.split()[-1]))
    return Trip(seconds, max(peaks))


def _by_rclone(endpoint: str, bucket: str, source: Path, place: Path) -> Trip:
    env = {
        "HOME": str(place),
        "RCLONE_CONFIG": os.devnull,
        "RCLONE_S3_PROVIDER": "Minio",
        "RCLONE_S3_ENDPOINT": endpoint,
        "RCLONE_S3_ACCESS_KEY_ID": minio.ACCESS_KEY,
        "RCLONE_S3_SECRET_ACCESS_KEY": minio.SECRET_KEY,
    }
    copy, remote = [_rclone(), "copy", *RCLONE_FLAGS], f":s3:{bucket}"
    ways = {"store": (source, remote), "restore": (remote, place / "to")}
    return Trip({verb: _timed([*copy, *ends], env)[0] for verb, ends in ways.items()})


def _timed(command: Sequence[str | Path], env: dict[str, str] | None = None) -> tuple[float, str]:
    os.sync()  # or this one would pay for the writes of the one before
    began = time.perf_counter()
    printed = subprocess.check_output(command, env=env, cwd=tools.ROOT, text=True)
    return time.perf_counter() - began, printed


def _rclone() -> Path:
    return Path(tools.conda_prefix("rclone"), "bin", "rclone")
