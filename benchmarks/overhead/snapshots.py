"""What snapshots cost a job that runs: the bytes sent, the agent's CPU, and the speed of a training loop."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dayfly.record.snapshots.index import Snapshot
from dayfly.record.snapshots.trees import CHECKPOINTS, LIST, OUTPUT, WORK
from tests import tools
from tests.clouds.kit.server import Request

from .figures import Figure, Row, in_turns
from .live_run import LiveRun, launched
from .proxy import body_bytes

MODEL_MB, SMALL_FILES, SMALL_BYTES, CHANGES = 256, 1_000, 4096, 2
LOG_MB, APPENDED_BYTES, APPENDS = 1024, 200_000, 2
IDLE_FILES, IDLE_BYTES, IDLE_SECONDS, MOST_CPU_PERCENT = 100_000, 256, 40, 3
ROUNDS, TRAIN_SECONDS, SAVE_SECONDS, MOST_SLOWER_PERCENT = 7, 20, 10, 2
LOOP = Path(__file__).with_name("training_loop.py")


@dataclass(frozen=True)
class Sent:
    of_files: int
    in_all: int  # with the list of files, the index, logs and heartbeats

    @staticmethod
    def by(requests: Sequence[Request]) -> "Sent":
        uploads = (one for one in requests if one.method == "PUT" and not one.path.endswith(LIST))
        of_files = (one for one in uploads if re.search("/(checkpoints|artifacts)/", one.path))
        return Sent(sum(map(body_bytes, of_files)), sum(map(body_bytes, requests)))


@dataclass(frozen=True)
class Training:
    step_ms: float
    waiting_percent: float  # of the loop's time, in which it was not on a core

    @staticmethod
    def told_in(printed: str) -> "Training":
        steps, seconds, cpu_seconds = map(float, re.findall(r"(?m)^trained (.*)$", printed)[0].split())
        if re.findall(r'(?m)^{"step": (\d+)', printed) != [str(step + 1) for step in range(int(steps))]:
            raise RuntimeError("the training loop's log lacks steps")
        return Training(1000 * seconds / steps, 100 * (1 - cpu_seconds / seconds))


def prepare() -> None:
    tools.minio()


def measure(scratch: Path) -> Iterator[Row]:
    yield from _bytes_sent(scratch)
    for maker in ("setup", "run"):
        yield from _idle_files(scratch, maker)
    yield from _training(scratch)


def _bytes_sent(scratch: Path) -> Iterator[Row]:
    """The bytes are random, so that nothing on the way can compress or skip them."""
    job = f"""
exec 3>>train.log
head --bytes {LOG_MB}M /dev/urandom >&3
cd "$DAYFLY_CHECKPOINT_DIR"
head --bytes {MODEL_MB}M /dev/urandom >model.bin
{_making("small", SMALL_FILES, SMALL_BYTES)}
for n in $(seq {CHANGES}); do gate change-$n; head --bytes {SMALL_BYTES} /dev/urandom >small/000/00.bin; done
for n in $(seq {APPENDS}); do gate append-$n; head --bytes {APPENDED_BYTES} /dev/urandom >&3; done
"""
    total = (LOG_MB + MODEL_MB) * 2**20 + SMALL_FILES * SMALL_BYTES
    with launched(scratch, job) as run:
        last = run.snapshot(lambda one: one.line.bytes == total)
        run.expect(Sent.by(run.requests()).of_files >= total, "the proxy missed some of the first snapshot")
        last, changes = _sent_after(run, last, "change", CHANGES)
        last, appends = _sent_after(run, last, "append", APPENDS)
        held = run.on_machine(WORK, CHECKPOINTS)
        run.expect(run.restored(last) == held, "the snapshot is not what the job wrote")
        run.finish()
        at_end = Figure([Sent.by(run.requests()).of_files / 2**20], "MB")
        run.expect(run.delivered()["workdir/train.log"] == held[f"{WORK}/train.log"], "the log is another")
    change = (
        f"a change to one of {SMALL_FILES:,} files of {SMALL_BYTES:,} bytes, beside {total / 2**30:.2g} GB"
    )
    yield _sent_row(change, changes, SMALL_BYTES)
    # A short tail is sent again with the next, which keeps the parts of a log few.
    append = f"{APPENDED_BYTES:,} bytes more in a log of {LOG_MB / 1024:.2g} GB"
    yield _sent_row(append, appends, APPENDS * APPENDED_BYTES)
    yield Row("files sent at the end of that job, to give each artifact an object of its own", at_end)


def _sent_after(run: LiveRun, last: Snapshot, gate: str, count: int) -> tuple[Snapshot, list[Sent]]:
    sent = []
    for number in range(1, count + 1):
        run.open_gate(f"{gate}-{number}")
        last = run.snapshot_after(last)
        sent.append(Sent.by(run.requests()))
    return last, sent


def _sent_row(after: str, sent: Sequence[Sent], most: int) -> Row:
    of_files = Figure([one.of_files for one in sent], "bytes")
    against = f"all requests {Figure([one.in_all for one in sent], 'bytes')}"
    holds = all(0 < one.of_files <= most for one in sent)
    return Row(f"files sent after {after}", of_files, against, f"at most {most:,} bytes", holds)


def _idle_files(scratch: Path, maker: str) -> Iterator[Row]:
    """From one snapshot to a later one, since a window between two would leave out what they cost."""
    making = _making("data", IDLE_FILES, IDLE_BYTES)
    logging = """
gate log
until [ -e "$GATES/quiet" ]; do echo "step $((++step))"; sleep 0.1; done >>train.log
touch "$GATES/is-quiet"
"""
    stored = IDLE_FILES if maker == "run" else 0
    with launched(scratch, *((making + logging,) if stored else (logging, making))) as run:
        if stored:
            run.snapshot(lambda one: one.line.files == stored)
        run.open_gate("log")
        first = last = run.snapshot(lambda one: one.line.files == stored + 1)
        run.requests()
        began, cpu_began = time.monotonic(), run.cpu_seconds()
        while time.monotonic() - began < IDLE_SECONDS:
            last = run.snapshot_after(last)
        seconds, cpu_seconds = time.monotonic() - began, run.cpu_seconds() - cpu_began
        sent, count = Sent.by(run.requests()), last.number - first.number
        run.open_gate("quiet")
        run.until((run.place / "gates" / "is-quiet").exists)
        held = {f"workdir{path.removeprefix(WORK)}": one for path, one in run.on_machine(WORK).items()}
        run.expect(len(held) == IDLE_FILES + 1, "the workdir lacks files")
        run.finish()
        wanted = held if stored else {"workdir/train.log": held["workdir/train.log"]}
        run.expect(run.delivered() == wanted, "the artifacts are not what `run` wrote")
    percent = 100 * cpu_seconds / seconds
    yield Row(
        f"the agent's CPU beside {IDLE_FILES:,} idle files that `{maker}` made, and a growing log",
        Figure([percent], "% of a core"),
        f"over {seconds:.0f} s; snapshots: {count}, of {sent.in_all / count / 1024:,.0f} KB each",
        f"under {MOST_CPU_PERCENT}%",
        percent < MOST_CPU_PERCENT,
    )


def _making(folder: str, count: int, size: int) -> str:
    code = (
        f"import pathlib, sys; sys.path.append({str(tools.ROOT)!r}); from {__package__} import trees; "
        f"trees.write_small(pathlib.Path({folder!r}), {count}, {size})"
    )
    return shlex.join(["python", "-c", code])


def _training(scratch: Path) -> Iterator[Row]:
    loop = ["python", "-P", str(LOOP), str(TRAIN_SECONDS), str(SAVE_SECONDS)]
    sides = in_turns(ROUNDS, lambda: _under_agent(scratch, loop), lambda: _bare(scratch, loop))
    own, bare = (Figure([one.step_ms for one in side], "ms") for side in sides)
    slower = 100 * (own.median / bare.median - 1)
    against, target = f"bare {bare}: {slower:+.1f}%", f"under {MOST_SLOWER_PERCENT}% more"
    yield Row("a step of a training loop", own, against, target, slower < MOST_SLOWER_PERCENT)
    # The machine's speed drifts by more than the target, and this share does not drift with it.
    own, bare = (Figure([one.waiting_percent for one in side], "%") for side in sides)
    yield Row("the share of its time in which that loop is held up", own, f"bare {bare}")


def _under_agent(scratch: Path, loop: list[str]) -> Training:
    with launched(scratch, f'gate train\n{shlex.join(loop)}\ntouch "$GATES/has-trained"') as run:
        os.sync()
        run.open_gate("train")
        run.until((run.place / "gates" / "has-trained").exists)
        run.expect(Sent.by(run.requests()).of_files > 0, "no snapshot was taken while the loop ran")
        held = run.on_machine(OUTPUT, CHECKPOINTS)
        run.finish()
        run.expect(run.restored(run.snapshot(bool)) == held, "the snapshot is not what the loop saved")
        return Training.told_in(run.rehearsal.log())


def _bare(scratch: Path, loop: list[str]) -> Training:
    with tempfile.TemporaryDirectory(dir=scratch) as folder, Path(folder, "printed").open("w+") as printed:
        env = dict.fromkeys(("DAYFLY_OUTPUT_DIR", "DAYFLY_CHECKPOINT_DIR"), folder)
        env |= {"DAYFLY_METRICS_FILE": f"{folder}/metrics.jsonl", "PYTHONUNBUFFERED": "1"}
        os.sync()
        subprocess.run([sys.executable, *loop[1:]], env=os.environ | env, stdout=printed, check=True)
        printed.seek(0)
        return Training.told_in(printed.read())
