"""A job that prints a million lines into MinIO, against one that prints a tenth of them in the same time."""

import functools
import itertools
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tests import minio, tools
from tests.harness import DAYFLY

from . import agents, proxy
from .figures import Figure, Row, in_turns
from .memory import peak_mb

ROUNDS, LINES, SECONDS = 3, 1_000_000, 6
# For ten times the lines. A few full chunks of 4 MB fit in that; the whole log, of 80 MB, does not.
MOST_MEMORY = MOST_REQUESTS = 1.5
LINE = "line {:07d} " + "x" * 66
JOB = f"""
import sys, time

count, began = int(sys.argv[1]), time.monotonic()
for number in range(count):
    print({LINE!r}.format(number), flush=True)
    if number % 1000 == 999:
        time.sleep(max(began + {SECONDS} * number / count - time.monotonic(), 0))
"""


@dataclass(frozen=True)
class Trial:
    wrong_lines: int
    requests: int
    peaks: dict[str, float]


def prepare() -> None:
    tools.minio()


def measure(scratch: Path) -> Iterator[Row]:
    for name in ("minio", "job"):
        (scratch / name).mkdir()
    (scratch / "job" / "talk.py").write_text(JOB)
    with minio.serve(scratch / "minio") as server:
        trial = functools.partial(_trial, server, scratch)
        few, many = in_turns(ROUNDS, lambda: trial(LINES // 10), lambda: trial(LINES))
    wrong = Figure([one.wrong_lines for one in many], "lines")
    yield Row(f"lost or out of order, of {LINES:,} lines", wrong, "", "none", not any(wrong.samples))
    for who in many[0].peaks:
        peaks = (Figure([one.peaks[who] for one in side], "MB") for side in (many, few))
        yield _row(f"peak memory of {who} with them", *peaks, most=MOST_MEMORY)
    requests = (Figure([one.requests for one in side], "requests") for side in (many, few))
    yield _row("store requests of the whole run", *requests, most=MOST_REQUESTS)


def _row(title: str, many: Figure, few: Figure, *, most: float) -> Row:
    ratio = many.median / few.median
    return Row(title, many, f"a tenth of the lines {few}: {ratio:.2f}x", f"at most {most}x", ratio <= most)


def _trial(server: minio.Minio, scratch: Path, lines: int) -> Trial:
    bucket, job, printed = server.new_bucket(), scratch / "job" / "job.yaml", scratch / "printed"
    with proxy.before(server) as counter:
        storage = f"{{url: s3://{bucket}, endpoint: {counter.url}}}"
        job.write_text(f"provider: local\nstorage: {storage}\nrun: python talk.py {lines}\n")
        launcher, agent = _watch(["run", str(job), "--yes", "--stack", bucket], printed)
        wrong, requests = _wrong_lines(printed, lines), len(counter.requests)
        reader, _ = _watch(["logs", f"s3://{bucket}/runs/{bucket}"], printed)
    peaks = {"the agent": agent, "`dayfly run`": launcher, "`dayfly logs`": reader}
    return Trial(wrong + _wrong_lines(printed, lines), requests, peaks)


def _watch(arguments: list[str], printed: Path) -> tuple[float, float]:
    """The peak memory of the command, and of the agent that it starts."""
    own, agent, process = 0.0, 0.0, None
    with printed.open("wb") as out, subprocess.Popen([DAYFLY, *arguments], stdout=out) as command:
        while command.poll() is None:
            process = process or agents.running()
            own = max(own, peak_mb(command.pid))
            agent = max(agent, peak_mb(process.pid) if process else 0)
            time.sleep(0.02)
    if command.returncode:
        raise RuntimeError(f"`dayfly {' '.join(arguments)}` ended with {command.returncode}")
    return own, agent


def _wrong_lines(printed: Path, count: int) -> int:
    with printed.open() as file:
        found = (line.rstrip("\n") for line in file if line.startswith("line "))
        return sum(a != b for a, b in itertools.zip_longest(found, map(LINE.format, range(count))))
