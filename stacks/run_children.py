"""Declares what a run's stack should hold beside `Run`, as `decide` says, and follows the job."""

import asyncio
import codecs
import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

import pulumi

from dayfly.components.deferred import is_mocked, unknown
from dayfly.components.unknowns import MADE_UP, hidden
from dayfly.errors import DayflyError
from dayfly.market.offer import Offer
from dayfly.plan.decide import Decision, KeepMachine, Launch, decide
from dayfly.plan.receipt import current_receipt, full_receipt
from dayfly.record.formats import AttemptRequest, FrozenRun, Receipt
from dayfly.record.run_record import RunRecord, RunState
from dayfly.record.store import Store
from dayfly.stacks import hooks, machines
from dayfly.stacks.attempts import teardown
from dayfly.stacks.attempts.begin import request_of
from dayfly.stacks.attempts.follow import Follower
from dayfly.stacks.attempts.status import is_recovering, observe
from dayfly.stacks.prepare.policy import narrowed
from dayfly.stacks.reporter import Clock, Reporter
from dayfly.stacks.resources import Attempt, Run, Teardown

T = TypeVar("T")
COMPONENT = "dayfly:index:TrainingJob"


class Draft(RunRecord):
    """A run that exists only in memory. It reads nothing, so a preview needs no right to the store."""

    def __init__(self, run: FrozenRun) -> None:
        assert run.spec.storage
        super().__init__(Store(run.spec.storage), run.run_id)
        self._run = run

    @property
    def address(self) -> dict[str, Any]:
        known = super().address
        return dict(hidden(known, [MADE_UP])) if pulumi.runtime.is_dry_run() else known

    def requests(self) -> list[AttemptRequest]:
        return []


@dataclass
class RunChildren:
    parent: pulumi.Resource
    run: Run
    record: RunRecord
    offline: bool = False
    stand_ins: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        record, spec = self.record, self.record.run.spec
        self._first: list[pulumi.Resource] = [self.run]
        if hook := hooks.after_teardown(record, spec, self.parent, self.run):
            opts = pulumi.ResourceOptions(parent=self.parent, depends_on=hook)
            self._first = [Teardown(record, self.run.key, opts)]
        self._first += hooks.before_launch(record, spec, self.parent, self._first[0])
        self.last: pulumi.CustomResource = self.run
        self._declared: set[int] = set()

    def decide(self, wait: bool = False) -> tuple[RunState, Decision]:
        record, clock = self.record, Clock()
        if isinstance(record, Draft):
            state, observed = RunState(record.run), None
        else:
            writes = record.requests() and not pulumi.runtime.is_dry_run()
            state, observed = observe(record, clock.set_by(record) if writes else clock)
        decision = decide(state, observed, clock.now())
        if isinstance(decision, KeepMachine) and not (wait or record.is_declared(decision.request)):
            # Declaring it would create it a second time, and the end of the update would delete its parts.
            raise DayflyError(
                f"an update was killed while it launched `{record.run_id}`, and that machine is running",
                f"Nothing was touched. `dayfly watch {record.run_id}` follows it; then run this again.",
            )
        return state, decision

    def declare(self, decision: Decision) -> None:
        """Only a new or live machine: one that a refresh has dropped would be created again."""
        if isinstance(decision, Launch):
            self._attempt(decision.attempt_id, decision.offer, decision)
        elif isinstance(decision, KeepMachine) and self.record.is_declared(decision.request):
            self._attempt(decision.request.attempt_id, decision.request.offer)

    def _attempt(self, attempt_id: int, offer: Offer, launch: Launch | None = None) -> None:
        if attempt_id in self._declared:
            return
        self._declared.add(attempt_id)
        record, run = self.record, self.record.run
        # A machine must be able to go, also from a job that is protected.
        opts = pulumi.ResourceOptions(parent=self.parent, depends_on=self._first, protect=False)
        attempt = Attempt(record, attempt_id, offer, opts)
        request: pulumi.Output[str] = attempt.intent.apply(lambda text: text or unknown())  # after `--target`
        agent_sha256, key = self.run.agent_sha256, self.run.key
        if launch and is_mocked():  # a mock computes no outputs
            texts = request_of(record, launch, run.created_at).model_dump_json(), "", ""
            request, agent_sha256, key = map(pulumi.Output.from_input, texts)
        _, self.last = machines.machine_and_outcome(
            record,
            narrowed(run.policies, run.spec, offer.provider),
            attempt_id,
            offer,
            request_json=request,
            agent_sha256=agent_sha256,
            secrets_key=key,
            opts=pulumi.ResourceOptions(parent=self.parent, depends_on=[attempt], protect=False),
            offline=self.offline,
            stand_ins=self.stand_ins,
        )

    async def conclude(self, decision: Decision, wait: bool) -> Receipt:
        """Once all that was declared exists. It removes the machine, unless that is left running."""
        record, clock, engine = self.record, Clock(), os.getppid()
        await self.last.urn.future()
        reporter, warnings = _EngineLog(self.parent), _EngineWarnings(self.parent)
        key = await self.run.key.future()

        def work() -> Receipt:
            if is_recovering(record, record.state(), clock.set_by(record).now()):
                return current_receipt(record, clock.now())
            if isinstance(decision, Launch | KeepMachine):
                if not wait:
                    return full_receipt(record, record.state(), clock.now())
                follower, request = Follower(record, clock, reporter), record.requests()[-1]
                follower.follow(request, interrupted=lambda: os.getppid() != engine)
                if os.getppid() != engine:
                    raise DayflyError(f"the update was interrupted, and `{record.run_id}` runs on")
            return teardown.remove_all_machines(record, clock, warnings, key=lambda: key)

        return await (_in_daemon_thread(work) if wait else asyncio.to_thread(work))


def _in_daemon_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Python would wait for a pool's thread, so an update that has failed would last as long as the job."""
    result: Future[T] = Future()

    def main() -> None:
        result.set_running_or_notify_cancel()
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(main,), daemon=True).start()
    return asyncio.wrap_future(result)


class _EngineLog(Reporter):
    """Shows the job's latest line beside the component. Logs stay in the record, out of Pulumi's history."""

    def __init__(self, resource: pulumi.Resource) -> None:
        self.resource, self.loop = resource, asyncio.get_running_loop()
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def note(self, text: str) -> None:
        self.loop.call_soon_threadsafe(lambda: pulumi.log.info(text, self.resource, ephemeral=True))

    def log(self, data: bytes) -> None:
        for line in self.decoder.decode(data).splitlines()[-5:]:
            self.note("".join(filter(str.isprintable, line[:200])))


class _EngineWarnings(_EngineLog):
    """For a teardown's notes, which must still be shown when the update has ended."""

    def note(self, text: str) -> None:
        self.loop.call_soon_threadsafe(lambda: pulumi.log.warn(text, self.resource))
