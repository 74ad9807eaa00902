"""Tries dayfly on your own cloud account for under $1, and prints a report that you can paste into a bug.

Other flags, like `--storage s3://bucket` or `--gpu L4`, go to each job. Progress goes to standard error, and
is not fit to publish.
"""

import argparse
import contextlib
import json
import os
import platform
import re
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from decimal import Decimal
from importlib.metadata import version
from pathlib import Path
from typing import Any

import vendors
from report import Outcome, Report

from dayfly.components.gcp import api as gcp
from dayfly.errors import DayflyError
from dayfly.record import formats, stores
from dayfly.record.run_record import RunRecord
from dayfly.stacks.attempts import status
from dayfly.stacks.attempts.inventory import inventory_of, poll_seconds
from dayfly.stacks.commands.recover import Recovery
from dayfly.stacks.reporter import Reporter
from dayfly.stacks.runs.loop import Lifecycle

JOB = Path(__file__).with_name("job.yaml")
QUICKSTART = JOB.parent.parent / "quickstart" / "job.yaml"
PARTS = ("machine", "kept", "image", "quickstart")
TOTAL_USD, RUN_USD, HOURLY_USD = Decimal("0.90"), Decimal("0.60"), Decimal(2)
END_SECONDS = 900  # GPU machines take minutes to go after their bill has ended
PROBES = {
    "gpu": "the job sees a GPU",
    "user": "it runs as root",
    "compiler": "it can compile a Python extension",
    "open_files": "it may open more than 1,024 files",
    "disks": "its caches have as much room as its outputs",
    "upgrades": "no automatic upgrade can replace the driver",
    "storage_keys": "the machine cannot write outside its run's record",
}


class Stop(Exception):
    """It is not safe, or of no use, to rent another machine."""


def dayfly(*arguments: object, seconds: float | None = None) -> tuple[Any, str]:
    """The command's JSON, or False if it failed, and its last messages. After `seconds` it gets a Ctrl-C."""
    command = [sys.executable, "-m", "dayfly.cli", *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            out, said = process.communicate(timeout=seconds)
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as error:
            process.send_signal(signal.SIGINT)
            out, said = process.communicate()
            if isinstance(error, KeyboardInterrupt):
                raise
    answer = json.loads(out or "false")
    return False if isinstance(answer, dict) and "error" in answer else answer, last_lines(said)


def last_lines(text: str) -> str:
    return "\n".join(line[:300] for line in text.splitlines()[-25:])


class Smoke:
    def __init__(self, provider: str, flags: list[str], image: str, folder: Path) -> None:
        self.provider, self.flags, self.image_name, self.folder = provider, flags, image, folder
        where = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
        self.report = Report(f"dayfly {version('dayfly')}, {where}, {provider}, {formats.now():%Y-%m-%d}")
        self.least = self.most = Decimal(0)  # of what the runs so far have cost

    def all(self, parts: list[str]) -> None:
        self.report.private |= self._names()
        self.report.say("\ncheck")
        findings, said = dayfly("check", *self._job(JOB))
        if not findings:
            raise Stop(said)
        for one in findings:  # one that passes may show a balance or an account's name
            advice = "\n".join(filter(None, (one["detail"], one["remedy"])))
            self.report.add(one["topic"], one["ok"], "" if one["ok"] else advice)
        if self.report.has_failed:
            raise Stop("nothing was rented")
        funds, before = vendors.FUNDS.get(self.provider), None
        with contextlib.suppress(Exception):  # `check` has reported it
            before = funds and funds()
        for part in parts:
            self.report.say(f"\n{part}")
            getattr(self, part)()
        if funds and before is not None:
            self.report.check(
                "the balance fell by what the receipts say", lambda: self._paid(before - funds())
            )

    def machine(self) -> None:
        # On DigitalOcean, only a `disk` above the plan's own moves the caches.
        with self._run(JOB, *(("--set", "disk=1TB") if self.provider == "digitalocean" else ())) as record:
            self._assume("launched", record)
            if self._ends_itself(record):
                self._assume("ended", record)
        if not self._succeeded(record):
            return
        self.report.add("the secret arrived, and is hidden in the log", "secret is ***" in self._log(record))
        found = json.loads(self._artifact(record, "probe.json") or "{}")
        if not self.report.add("its artifact came back", bool(found)):
            return
        if not found["storage_keys"][0] and os.environ.get("DAYFLY_MACHINE_S3_ACCESS_KEY_ID"):
            found["storage_keys"][0] = None  # not every store can narrow a key
        probes = PROBES | ({"firewall": "its ports are closed"} if self.provider == "verda" else {})
        for name, claim in probes.items():
            self.report.add(claim, *found[name])

    def kept(self) -> None:
        with self._run(JOB, "--set", "run=python probe.py crash") as record:
            self._ends_itself(record, may_keep=True)
            receipt, said = dayfly("destroy", record.run_id)
            is_kept = bool(receipt) and [one["kept"] for one in receipt["leftovers"]] == [True]
            if self.report.add(
                "only the volume of a crashed agent is kept", is_kept, "" if is_kept else said
            ):
                self._assume("kept", record)
                usd = TOTAL_USD - self.most - Decimal(receipt["cost"]["max_usd"])
                usd -= max(one.staging_usd for one in Recovery(Lifecycle(record, Reporter())).offers())
                if usd <= 0:
                    raise Stop("too little of the dollar is left for `recover`")
                _, said = dayfly("recover", record.run_id, "--yes", seconds=float(usd / HOURLY_USD * 3600))
                is_back = self._artifact(record, "model") == "weights"
                if self.report.add("`recover` stores its output", is_back, "" if is_back else said):
                    self._assume("recovered", record)

    def image(self) -> None:
        with self._run(JOB, "--set", f"image={self.image_name}", "--set", "run=nvidia-smi -L") as record:
            self._ends_itself(record)
        if self._succeeded(record):
            self.report.add("a job in an `image` sees the GPU", "GPU 0" in self._log(record))

    def quickstart(self) -> None:
        with self._run(QUICKSTART, "--gpu", "16GB+", "--set", "recipe.max_steps=3") as record:
            self._ends_itself(record)
        if self._succeeded(record):
            log, metrics = self._log(record), record.state().attempts[-1].result.metrics
            loading = next((line for line in log.splitlines() if "loading " in line), "")
            self.report.add("the recipe runs on the GPU", bool(loading) and "the CPU" not in loading, loading)
            before, after = metrics["eval_loss_before"], metrics["eval_loss"]
            self.report.add("its held-out loss falls", after < before, f"{before:.2f} to {after:.2f}")

    def _names(self) -> set[str]:
        """The bucket, the project and whatever else the flags name in the account."""
        flags = " ".join(self.flags) + (f" image={self.image_name}" if "/" in self.image_name else "")
        named = re.findall(r"storage\S*?[ =]\w+://([^\s/]+)", flags)
        for value in re.findall(r"(?:options\.\S+?|image)=(\S{4,})", flags):
            named += [value, value.rstrip("/").rpartition("/")[2]]
        with contextlib.suppress(DayflyError):
            named += [place.bucket for place in (stores.configured(), stores.saved_default()) if place]
        with contextlib.suppress(DayflyError):
            named += [gcp.project(None)] if self.provider == "gcp" else []
        return set(named)

    def _job(self, file: Path, *changes: str) -> list[object]:
        limits = {"budget": min(RUN_USD, TOTAL_USD - self.most), "price": HOURLY_USD, "attempts": 3}
        sets = (word for name, value in limits.items() for word in ("--set", f"limits.{name}={value}"))
        if self.provider == "vast":  # no budget counts its downloads
            changes += ("--set", "options.vast.bandwidth_price=0.005")
        return [file, "--provider", self.provider, *changes, *self.flags, *sets]

    @contextlib.contextmanager
    def _run(self, file: Path, *changes: str) -> Iterator[RunRecord]:
        """Launches a run with what is left of the dollar, and removes all of it afterwards."""
        name = f"smoke-{secrets.token_hex(3)}"
        self.report.say(f"     run {name}")
        try:
            receipt, said = dayfly("up", *self._job(file, *changes), "--stack", name, "--yes")
            if not self.report.add("it launches", bool(receipt) and receipt["status"] != "failed"):
                raise Stop(said)
            record = stores.find(name)
            self.report.private |= {record.store.location.bucket}
            yield record
        finally:
            self._remove(name)

    def _remove(self, name: str) -> None:
        receipt, said = dayfly("destroy", name, "--discard", "--if-exists")
        if receipt is None:
            return
        if not receipt or receipt["leftovers"]:
            self.report.add("nothing is left", False, said)
            raise Stop(f"something may STILL BE BILLING. Run `dayfly destroy {name} --discard`")
        cost = receipt["cost"]
        self.least, self.most = self.least + Decimal(cost["min_usd"]), self.most + Decimal(cost["max_usd"])
        for one in receipt["passed_over"]:
            self.report.say(f"     passed over {one['offer']}: {one['reason']}: {one['detail']}")
        for one in receipt["attempts"]:
            self.report.say(f"     {one['instance_type']} in {one['region']}, ${cost['total_usd']}")
        self.report.check("nothing is left", lambda: self._is_gone(stores.find(name)))

    def _is_gone(self, record: RunRecord) -> Outcome:
        requests = record.requests()
        offers, names = [one.offer for one in requests], {one.name for one in requests}
        found = inventory_of(requests[0]).find_all(record.store.installation, offers) if requests else []
        left = names & {one.name for one in found}
        return not left, ", ".join(left)

    def _ends_itself(self, record: RunRecord, may_keep: bool = False) -> bool:
        """Only looks, so that nothing but the machine is there to end its bill."""
        request = record.requests()[-1]
        give_up = request.deadline.timestamp()
        while True:
            state, seen = status.observe(record)
            if state.attempts[-1].result:
                give_up = min(give_up, time.time() + END_SECONDS)
            is_only_volume = (
                seen and seen.state in ("stopped", "kept") and (seen.ended_at or not seen.started_at)
            )
            if seen is None or seen.state == "gone" or (may_keep and is_only_volume):
                return bool(self.report.add("the machine ends its own bill", True))
            if time.time() > give_up:
                return bool(self.report.add("the machine ends its own bill", False, f"it is {seen.state}"))
            time.sleep(min(poll_seconds(request), 3))

    def _succeeded(self, record: RunRecord) -> bool:
        receipt, _ = dayfly("status", record.run_id)
        if receipt["status"] == "succeeded":
            return bool(self.report.add("the job succeeds", True))
        why = f"{receipt['reason']}: {receipt['detail']}\n{last_lines(self._log(record))}"
        return bool(self.report.add("the job succeeds", False, why))

    def _assume(self, when: vendors.Moment, record: RunRecord) -> None:
        for one in vendors.ASSUMPTIONS[self.provider]:
            if one.when == when:
                self.report.check(one.claim, lambda one=one: one.look(record))

    def _paid(self, usd: Decimal) -> Outcome:
        """A miss proves nothing: a vendor may book late, or for the account's other machines."""
        holds = usd > 0 and self.least - Decimal("0.01") <= usd <= self.most + Decimal("0.01")
        return holds or None, f"${usd:.4f}, against ${self.least} to ${self.most}"

    def _log(self, record: RunRecord) -> str:
        command = [sys.executable, "-m", "dayfly.cli", "logs", record.run_id]
        return subprocess.run(command, capture_output=True, text=True, errors="replace").stdout

    def _artifact(self, record: RunRecord, name: str) -> str | None:
        dayfly("fetch", record.run_id, self.folder / record.run_id)
        file = self.folder / record.run_id / name
        return file.read_text() if file.exists() else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("provider", choices=vendors.ASSUMPTIONS)
    parser.add_argument("--only", choices=PARTS, action="append", help="run only this part; may be repeated")
    parser.add_argument("--image", default="ubuntu:24.04", help="for the part `image`")
    known, flags = parser.parse_known_args()
    if "--allow-unattended" in flags:
        parser.error("each machine must be able to end its own bill; `dayfly check` says what that needs")
    os.environ["SMOKE_SECRET"] = secrets.token_hex(8)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder:
        smoke = Smoke(known.provider, flags, known.image, Path(folder))
        try:
            smoke.all(known.only or list(PARTS))
        except (Stop, DayflyError, KeyboardInterrupt) as error:
            smoke.report.add("the test ran to its end", False, str(error) or "it was interrupted")
    smoke.report.say(f"\nspent: at most ${smoke.most}")
    print(smoke.report.text())
    return int(smoke.report.has_failed)


if __name__ == "__main__":
    sys.exit(main())
