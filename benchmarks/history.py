"""Times `dayfly ls` and `dayfly cost` over a folder store: python benchmarks/history.py [RUNS]

Exits 1 if a command takes 3 s over all the runs, or if its CPU time or memory grows faster than their count.
Each figure is from the quicker of two goes.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from dayfly.market.offer import Offer
from dayfly.plan.receipt import receipt_of
from dayfly.record import formats
from dayfly.record.run_record import Attempt, RunRecord, RunState
from dayfly.record.store import Store
from dayfly.spec.model import JobSpec, Location

DAYFLY = Path(sys.executable).parent / "dayfly"
COMMANDS = ("ls", "ls --all", "ls --json", "cost --by day --json")
LIMIT_SECONDS = 3
SLACK = 1.5  # for noise, in what each further run costs
OFFERS = [
    Offer(
        provider=provider,
        region="region",
        instance_type="type",
        market="spot",
        gpu=gpu,
        gpu_count=1,
        rates={"compute": Decimal(price), "volume": Decimal("0.011")},
        on_demand_usd=Decimal(price) * 3,
    )
    for provider, gpu, price in (("aws", "L4", "0.41"), ("gcp", "A100", "1.47"), ("verda", "H100", "0.93"))
]


class Measured(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def finished_run(store: Store, number: int) -> formats.Receipt:
    """Of the last year, with up to three attempts and two artifacts."""
    rng, run_id = random.Random(number), f"run-{number}"
    at = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=rng.randrange(365 * 86400))
    file = formats.File(path="model", bytes=2**28, sha256="0" * 64)
    run = formats.FrozenRun(
        run_id=run_id,
        created_at=at,
        owner=formats.Owner(project="dayfly", stack=run_id, name=run_id),
        spec=JobSpec.model_validate({"name": f"job-{number % 20}", "run": "train", "tags": {"team": "a"}}),
        offers=tuple(OFFERS),
        fingerprint="",
        workdir=file,
        agent=file,
    )
    attempts, count = [], rng.choice((1, 1, 1, 2, 3))
    for attempt_id in range(1, count + 1):
        start, at = at, at + timedelta(seconds=rng.randrange(600, 4 * 3600))
        request = formats.AttemptRequest(
            attempt_id=attempt_id,
            number=attempt_id,
            offer=rng.choice(OFFERS),
            name=run_id,
            created_at=start,
            start_by=start,
            work_seconds=86400,
            life_seconds=86400,
            limit="max_run_duration_reached",
        )
        machine = formats.MachineInfo(instance_id=f"i-{number}", started_at=start)
        result = formats.Result(
            status="succeeded" if attempt_id == count else "interrupted",
            finished_at=at,
            metrics={"loss": rng.random(), "step": 1000},
            artifacts=(file, file.model_copy(update={"path": "config"})),
            activity=formats.Activity(began_at=start + timedelta(seconds=90), ended_at=at, idle_seconds=30),
        )
        end = formats.End(status=result.status, machine=machine, ended_at=at, removed_at=at)
        attempts.append(Attempt(request, machine, None, result, end))
    receipt = receipt_of(RunRecord(store, run_id), RunState(run, tuple(attempts)), at)
    sizes = formats.Sizes(checkpoints=2**30, artifacts=2**29, inputs=2**20)
    return receipt.model_copy(update={"stored_bytes": sizes})


def fill(folder: Path, numbers: range) -> Decimal:
    """Only what is read of a closed run: its receipt, and when it closed. Returns what they cost."""
    store, total = Store(Location(url=str(folder))), Decimal(0)
    for number in numbers:
        receipt = finished_run(store, number)
        (folder / "runs" / receipt.run_id).mkdir(parents=True)
        (folder / "runs" / receipt.run_id / "receipt.json").write_text(receipt.model_dump_json())
        (closed := folder / "runs" / receipt.run_id / "closed.json").touch()
        os.utime(closed, (receipt.attempts[-1].ended_at.timestamp(),) * 2)
        total += receipt.cost.total_usd
    return total


def measure(command: str, folder: Path, output: Path) -> Measured:
    began = time.perf_counter()
    with output.open("wb") as file:
        process = subprocess.Popen([DAYFLY, *command.split(), "--storage", folder], stdout=file)
        _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"`dayfly {command}` failed")
    peak = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Measured(time.perf_counter() - began, used.ru_utime + used.ru_stime, peak)


def main(runs: int) -> int:
    counts, found, total = (0, runs // 2, runs), {}, Decimal(0)
    print(f"{'command':22}{'runs':>7}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "output")
        for count in counts:
            total = fill(Path(scratch, str(count)), range(count))
        for command in COMMANDS:
            # In turns, so that a slow spell of the machine does not pass for growth.
            rounds = [[measure(command, Path(scratch, str(n)), output) for n in counts] for _ in range(5)]
            for count, runs_of_it in zip(counts, zip(*rounds, strict=True), strict=True):
                one = found[command, count] = min(runs_of_it)
                print(f"{command:22}{count:7}{one.wall:8.2f}{one.cpu:8.2f}{one.megabytes:9.0f}", flush=True)
        counted = json.loads(output.read_text())["total"]
    misses = [] if (counted["runs"], Decimal(counted["usd"])) == (runs, total) else ["the total is wrong"]
    for command in COMMANDS:
        none, half, whole = (found[command, count] for count in counts)
        if whole.wall >= LIMIT_SECONDS:
            misses.append(f"`{command}` took {whole.wall:.2f} s ({whole.cpu:.2f} s of CPU)")
        for name in ("cpu", "megabytes"):
            base, first, both = (getattr(one, name) for one in (none, half, whole))
            if both - base > 2 * SLACK * (first - base):
                misses.append(f"`{command}`: {name} grew faster than the count")
    print("\n".join(f"MISSED: {miss}" for miss in misses) or "All targets are met.")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
