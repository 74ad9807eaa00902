"""The checks that come before anything is staged or installed."""

import collections
import contextlib
import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from dayfly.errors import DayflyError
from dayfly.market.cost import GB
from dayfly.market.gpus import GPUS
from dayfly.market.offer import Offer
from dayfly.plan.cuda import cuda_of
from dayfly.record.formats import Inputs
from dayfly.record.run_record import INPUTS, RunRecord
from dayfly.record.snapshots import index
from dayfly.spec.model import JobSpec
from dayfly.spec.units import format_bytes, format_duration
from dayfly.trainer.agent.health import amd, nvidia, verdict
from dayfly.trainer.agent.health.readings import Probe, Survey, exchange, probe
from dayfly.trainer.agent.health.verdict import Expected, Verdict
from dayfly.trainer.agent.machine import Machine

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_NO_P2P = "NCCL_P2P_DISABLE"
_TORCH_BYTES = 4 * GB  # the least that it takes with its CUDA libraries
_LISTED_FAULTS = 4


@dataclass
class HealthCheck:
    machine: Machine
    spec: JobSpec
    offer: Offer
    installs_torch: bool
    say: Callable[[str], None]
    chosen: frozenset[str] = field(default=frozenset(), init=False)
    """The UUIDs of the job's GPUs, if it uses only some of those in the user's own machine."""
    variables: dict[str, str] = field(default_factory=dict, init=False)
    """What the job needs in its environment to work on this machine."""

    def disk_problem(self, record: RunRecord) -> str | None:
        """Raises instead if the disk has the ordered size, since another machine's would be no larger."""
        machine, needed = self.machine, record.run.workdir.bytes
        with contextlib.suppress(DayflyError):  # staging retries a failing store
            listed = record.read(INPUTS, Inputs)
            inputs = sum(item.size for item in listed.inputs) if listed else 0
            machine.use_local_disk(inputs)
            if machine.inputs == machine.root / "inputs":
                needed += inputs
            needed += sum(one.line.bytes for one in index.read(record).best_first[:1])
        if self.spec.runs_our_code and self.installs_torch and self.offer.gpu:
            needed += _TORCH_BYTES
        disk, ordered = shutil.disk_usage(machine.root), self.offer.disk_gb
        has = f"the machine has {format_bytes(disk.free)} free"
        if verdict.short_of_disk(disk.free, disk.total, needed, ordered):
            fault = f"a disk of {ordered} GB was paid for, and {has}"
            return self._problem([fault], self.spec.health.enforce)
        if disk.free < needed and self.spec.health.enforce:
            remedy = "Set a larger `disk`." if ordered else "Make room on it."
            raise DayflyError(f"the job's files need {format_bytes(needed)}, and {has}", remedy)
        return None

    def gpu_problem(self) -> str | None:
        spec, sold = self.spec, GPUS.get(self.offer.gpu or "")
        if not self.offer.gpu_count:
            if spec.health.burn_in:
                self.say("there is no burn-in, as dayfly sees no GPU on this machine")
            return None
        vendor = sold.vendor if sold else "nvidia"
        expected = Expected(vendor, self.offer.gpu_count, sold, cuda_of(spec, self.installs_torch))
        # On the user's own machine, a job that says nothing of GPUs may not need them.
        is_enforced = spec.health.enforce and bool(
            sold or spec.gpu or spec.health.cuda or spec.health.burn_in
        )
        survey, started, found = self._judge(expected)
        if survey.cards:
            self.say(_described(survey))
        if spec.health.burn_in and not found.faults:
            self._burn_in(spec.health.burn_in, expected, survey, started, found)
        if started and min(expected.count, len(started.devices)) > 1 and not (found.faults and is_enforced):
            self._peer_to_peer(expected, survey, started, found)
        for note in dict.fromkeys(found.notes):
            self.say(note)
        return self._problem(found.faults, is_enforced)

    def _judge(self, expected: Expected) -> tuple[Survey, Probe | None, Verdict]:
        """Waits for a rented machine's driver, which may be starting, or recovering from one of our tests."""
        clock = self.machine.clock
        give_up = clock.monotonic() + (_driver_timeout() if expected.gpu else 0)
        survey, started = self._inspect(expected)
        if (found := verdict.judge(expected, survey, started)).is_transient and clock.monotonic() < give_up:
            self.say(f"waiting for the GPUs: {found.faults[0]}")
        while found.is_transient and clock.monotonic() < give_up:
            clock.sleep(2)
            survey, started = self._inspect(expected)
            found = verdict.judge(expected, survey, started)
        return survey, started, found

    def _inspect(self, expected: Expected) -> tuple[Survey, Probe | None]:
        if expected.vendor == "amd":
            return amd.survey(self.machine), None
        survey, env = nvidia.survey(self.machine), self._environment(expected)
        if not expected.gpu and env.get(_VISIBLE) in ("", "-1"):
            return Survey(error=f"{_VISIBLE} hides every GPU", has_answered=True), None
        started = probe(env, self.machine.timeouts.cuda_start)
        if not expected.gpu and _VISIBLE in env:
            used = {device.uuid for device in started.devices}
            cards = tuple(card for card in survey.cards if card.uuid in used)
            self.chosen = frozenset(card.uuid for card in cards if card.uuid)
            unknown = None if cards else f"it is not known which GPUs {_VISIBLE} means"
            survey = replace(survey, cards=cards, error=survey.error or unknown)
        return survey, started

    def _environment(self, expected: Expected) -> Mapping[str, str]:
        """Includes the job's variables that affect CUDA, but hides none of a rented machine's GPUs."""
        names = [_VISIBLE, "CUDA_DEVICE_ORDER"] + ([] if self.spec.image else ["LD_LIBRARY_PATH"])
        env = os.environ | {name: self.spec.env[name] for name in names if name in self.spec.env}
        return {name: value for name, value in env.items() if not (expected.gpu and name == _VISIBLE)}

    def _burn_in(
        self, seconds: int, expected: Expected, survey: Survey, started: Probe | None, found: Verdict
    ) -> None:
        if self.spec.trial.enabled or not (started and started.devices):
            why = "in a trial" if self.spec.trial.enabled else "without CUDA"
            return found.notes.append(f"there is no burn-in {why}")
        self.say(f"burning in for {format_duration(seconds)}")
        probed = probe(self._environment(expected), self.machine.timeouts.cuda_start, seconds)
        burnt = verdict.after_burn_in(probed, survey.cards)
        found.notes += burnt.notes
        found.faults += burnt.faults
        if not burnt.faults:
            self._check_again("the burn-in", expected, found)
        return None

    def _peer_to_peer(self, expected: Expected, survey: Survey, started: Probe, found: Verdict) -> None:
        """Some hosts offer peer-to-peer access that does not work, and NCCL then hangs."""
        if _NO_P2P in (*self.spec.env, *self.spec.secrets):
            return
        if _NO_P2P in os.environ:
            self.variables[_NO_P2P] = os.environ[_NO_P2P]  # a container would not inherit it
            return
        tried = exchange(self._environment(expected), self.machine.timeouts)
        if failure := verdict.exchange_failure(tried, started, survey.cards):
            self.variables[_NO_P2P] = "1"
            self.say(f"peer-to-peer does not work: {failure}. The job gets {_NO_P2P}=1, which may be slower")
            self._check_again("the peer-to-peer test", expected, found)
        elif tried.error:
            found.notes.append(f"peer-to-peer was not tested: {tried.error}")

    def _check_again(self, test: str, expected: Expected, found: Verdict) -> None:
        *_, afterwards = self._judge(replace(expected, has_been_used=True))
        found.faults += [f"after {test}, {fault}" for fault in afterwards.faults if fault not in found.faults]

    def _problem(self, faults: list[str], is_enforced: bool) -> str | None:
        for fault in faults:
            self.say(f"{'the machine is unhealthy' if is_enforced else 'WARNING'}: {fault}")
        listed = faults[:_LISTED_FAULTS]
        if len(faults) > _LISTED_FAULTS:
            listed.append(f"and {len(faults) - _LISTED_FAULTS} more in the log")
        return "; ".join(listed) if faults and is_enforced else None


def _driver_timeout() -> int:
    given = os.environ.get("DAYFLY_DRIVER_SECONDS", "")
    return int(given) if given.isdecimal() else 300


def _described(survey: Survey) -> str:
    kinds = collections.Counter(
        (card.name or "unnamed") + (f" ({format_bytes(card.memory_bytes)})" if card.memory_bytes else "")
        for card in survey.cards
    )
    listed = ", ".join(f"{count}x {kind}" for kind, count in kinds.items())
    return f"GPUs: {listed}, driver {survey.driver or 'unknown'}"
