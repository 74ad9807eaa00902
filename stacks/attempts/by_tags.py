"""Ending a run's machines by their tags, when its record is damaged, gone or out of reach.

Nothing here trusts the record to be readable. A volume is kept unless the record shows it to be needless.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal

from dayfly.components import registry
from dayfly.components.tags import FoundMachine
from dayfly.errors import DayflyError, RecordError, StillBillingError, StoreError
from dayfly.market import cost
from dayfly.market.offer import Offer
from dayfly.plan.attempt_end import MachineStatus
from dayfly.record import launches
from dayfly.record.formats import AttemptRequest, End, FrozenRun, Heartbeat, Leftover, Result, Stamp
from dayfly.record.run_record import (
    CANCEL,
    CLAIM,
    DECLARED,
    END,
    HEARTBEAT,
    REQUEST,
    RESULT,
    RUN,
    SEEN,
    RunRecord,
    attempt_key,
)
from dayfly.stacks.attempts.begin import machine_name, providers_used
from dayfly.stacks.attempts.end import HEARTBEAT_WAIT
from dayfly.stacks.attempts.inventory import inventory_of, look, poll_seconds, remove_machine
from dayfly.stacks.reporter import Clock, Reporter


@dataclass
class Search:
    """What the providers have of one run. Each request is for a single machine."""

    machines: list[tuple[AttemptRequest, MachineStatus]] = field(default_factory=list)
    gone: list[AttemptRequest] = field(default_factory=list)  # they may have left free resources
    doubts: list[Leftover] = field(default_factory=list)  # what could not be asked


@dataclass
class _Clues:
    requests: list[AttemptRequest]
    offers: list[Offer] = field(default_factory=list)
    likely: set[str] = field(default_factory=set)  # providers that must answer, besides the requests' own
    is_complete: bool = False  # the run can be at no other provider


def stem_of(machine: str) -> str:
    """What the names of one run's machines start with."""
    return machine.rpartition("-")[0]


def request_of(machine: FoundMachine) -> AttemptRequest:
    """A request with only the fields that an inventory reads, and that name the attempt's keys."""
    numbers = re.search(r"-(\d+)(?:n(\d+))?$", machine.name)
    return AttemptRequest(
        attempt_id=int(numbers[1]) if numbers else 0,
        node=int(numbers[2] or 0) if numbers else 0,
        number=0,
        offer=machine.offer,
        name=machine.name,
        created_at=machine.deadline,
        start_by=machine.deadline,
        work_seconds=0,
        life_seconds=0,
        limit="max_run_duration_reached",
    )


def search(
    record: RunRecord, clock: Clock, reporter: Reporter, known: Sequence[AttemptRequest] = ()
) -> Search:
    """It changes nothing. `known` are requests from elsewhere, such as the Pulumi state."""
    clues, found, stem = _clues(record, known), Search(), stem_of(machine_name(record, 1))
    candidates = [node for request in clues.requests for node in request.nodes]
    candidates = [node for node in candidates if stem_of(node.name) == stem]  # a machine can write its record
    required = clues.likely | {node.offer.provider for node in candidates}
    offers = [*(node.offer for node in candidates), *(offer.each for offer in clues.offers)]
    for name in sorted(required if clues.is_complete else {*required, *registry.NAMES}):
        doubts = found.doubts if name in required else []
        with _noting_failure(doubts, name, "provider", name):
            places = [offer for offer in offers if offer.provider == name]
            named = registry.provider(name).inventory().other_accounts(record.store.location, ())
            if name in required or _may_have_machines(name, record, bool(named)):
                inventory = registry.launchable(name).inventory()
                tagged = inventory.find_all(record.store.installation, [*places, *named])
                candidates += [request_of(one) for one in tagged if stem_of(one.name) == stem]
        if doubts and name not in required:
            reporter.debug(f"skipped {name}: {doubts[0].why}")
    # A recovery machine goes before the volume that it reads, and node 0 holds what the nodes share.
    for request in sorted(candidates, key=lambda one: (-one.attempt_id, -one.node)):
        if all(request.name != other.name for other, _ in found.machines):
            with _noting_failure(found.doubts, request.offer.provider, "instance", request.name):
                observed = look(request, inventory_of(request), clock)
                if observed and observed.state != "gone":
                    found.machines.append((request, observed))
                else:
                    found.gone.append(request)
    return found


def remove(
    record: RunRecord, found: Search, clock: Clock, reporter: Reporter, discard: bool = False
) -> list[Leftover]:
    """Lets the job save, and removes each machine whatever happens to the others. Returns what is left."""
    leftovers = list(found.doubts)
    running = [request for request, observed in found.machines if observed.state == "running"]
    can_read = _let_save(record, running, clock, reporter)
    for request, observed in found.machines:
        with _noting_failure(leftovers, request.offer.provider, "instance", observed.id):
            keeps = not (discard or (can_read and _has_nothing_unsaved(record, request, clock)))
            reporter.busy("removing the machine")
            if volume := remove_one(request, observed, record.run_id, clock, keeps=keeps, discard=discard):
                leftovers.append(volume)
            if observed.state != "kept" or not volume:
                reporter.note(f"removed {request.offer.provider} {observed.id} by its tags")
    if all(leftover.kept for leftover in leftovers):
        every = [*found.gone, *(request for request, _ in found.machines)]
        for request in sorted({one.name: one for one in every}.values(), key=lambda one: -one.node):
            with _noting_failure(leftovers, request.offer.provider, "resource", request.name):
                inventory_of(request).remove_free_resources(request)
    return leftovers


def remove_one(
    request: AttemptRequest, observed: MachineStatus, run_id: str, clock: Clock, *, keeps: bool, discard: bool
) -> Leftover | None:
    """Returns its volume, if that stays."""
    has_volume_to_keep = observed.state not in ("pending", "kept") and request.recovers is None
    keep_as = run_id if keeps and has_volume_to_keep else None
    after, _ = remove_machine(request, inventory_of(request), clock, discard, keep_as)
    if after is None or after.state != "kept":
        return None
    rates = request.offer.rates | (after.rates or {})
    return Leftover(
        provider=request.offer.provider,
        kind="volume",
        id=after.volume or after.name,
        why="; ".join(filter(None, ["kept, as it may hold outputs that were not stored", after.detail])),
        kept=True,
        daily_usd=cost.usd(rates.get("volume", Decimal(0)) * 24),
    )


def _clues(record: RunRecord, known: Sequence[AttemptRequest]) -> _Clues:
    own = [one.request for one in launches.on_this_computer(record.store) if one.run_id == record.run_id]
    clues = _Clues([*known, *own])
    with contextlib.suppress(DayflyError):  # without the store, every provider is asked
        copies = [launch.request for launch in launches.in_store(record)]
        attempt_ids = [int(name) for name in record.store.folders(record.key("attempts")) if name.isdecimal()]
        written, untouched = [], set()
        for attempt_id in attempt_ids:
            with contextlib.suppress(RecordError):
                written.append(record.read(attempt_key(attempt_id, REQUEST), AttemptRequest))
            with contextlib.suppress(RecordError):
                if (end := record.read(attempt_key(attempt_id, END), End)) and end.untouched:
                    untouched.add(attempt_id)
        every = [*known, *copies, *filter(None, written), *own]
        distinct = {request.model_dump_json(): request for request in every}.values()
        clues.requests = [request for request in distinct if request.attempt_id not in untouched]
        if copies:
            clues.is_complete = True
        elif attempt_ids or record.has(RUN):
            clues.likely = providers_used(record.store) & {*registry.NAMES}
            if run := record.read(RUN, FrozenRun):
                possible = {offer.provider for offer in run.offers}
                own_hosts = {name for name in possible if not registry.provider(name).traits.sells_gpus}
                clues.offers, clues.likely = list(run.offers), (clues.likely & possible) | own_hosts
    return clues


def _may_have_machines(name: str, record: RunRecord, names_login: bool) -> bool:
    provider = registry.provider(name)
    if provider.traits.remote and record.store.location.scheme == "file":
        return False
    return names_login or provider.has_credentials()


def _let_save(record: RunRecord, running: Sequence[AttemptRequest], clock: Clock, reporter: Reporter) -> bool:
    """An agent needs none of its record to save, only the cancellation. Returns whether the store answers."""
    give_up = clock.now() + HEARTBEAT_WAIT
    beats: dict[str, datetime] = {}
    while running:
        try:
            record.stamp(CANCEL)
            running = [request for request in running if _may_be_working(record, request, clock)]
            for request in running:
                beat = _heartbeat(record, request)
                if beat and beat.phase == "saving" and beat.at != beats.get(request.name):
                    beats[request.name] = beat.at
                    give_up = max(give_up, min(clock.now() + HEARTBEAT_WAIT, request.deadline))
            can_read = True
        except StillBillingError:
            raise
        except StoreError:  # it may be back in a moment
            can_read = False
        except Exception:
            return False
        if clock.now() >= give_up:
            return can_read
        if running:
            reporter.busy("waiting for the job to stop and its outputs to be stored")
            clock.sleep(min(poll_seconds(running[0]), 2))
    return True


def _may_be_working(record: RunRecord, request: AttemptRequest, clock: Clock) -> bool:
    if _result(record, request) or _never_began(record, request):
        return False
    with contextlib.suppress(DayflyError):  # the removal says what is wrong with the provider
        observed = inventory_of(request).status_of(request)
        return observed is not None and observed.state == "running"
    return True


def _has_nothing_unsaved(record: RunRecord, request: AttemptRequest, clock: Clock) -> bool:
    with contextlib.suppress(DayflyError):
        result = _result(record, request)
        if (observed := inventory_of(request).status_of(request)) and observed.state == "running":
            record.write(attempt_key(request.attempt_id, SEEN, request.node), Stamp(at=clock.now()))
        if result:
            return not result.keep_volume
        # An agent that cannot read the run's record never gets as far as the job.
        beat = _heartbeat(record, request)
        is_staging = beat is not None and beat.phase == "staging" and clock.now() < beat.at + HEARTBEAT_WAIT
        return is_staging or _never_began(record, request)
    return False


def _never_began(record: RunRecord, request: AttemptRequest) -> bool:
    """No claim means nothing if the attempt's whole folder is lost."""
    attempt_id = request.attempt_id
    if any(record.has(attempt_key(attempt_id, name, request.node)) for name in (CLAIM, HEARTBEAT)):
        return False
    return any(record.has(attempt_key(attempt_id, name)) for name in (REQUEST, DECLARED))


def _result(record: RunRecord, request: AttemptRequest) -> Result | None:
    with contextlib.suppress(RecordError):
        return record.read(attempt_key(request.attempt_id, RESULT, request.node), Result)
    return None


def _heartbeat(record: RunRecord, request: AttemptRequest) -> Heartbeat | None:
    with contextlib.suppress(RecordError):
        return record.read(attempt_key(request.attempt_id, HEARTBEAT, request.node), Heartbeat)
    return None


@contextlib.contextmanager
def _noting_failure(leftovers: list[Leftover], provider: str, kind: str, name: str) -> Iterator[None]:
    try:
        yield
    except StillBillingError:  # the user insists on leaving
        raise
    except Exception as error:
        why = error.what if isinstance(error, DayflyError) else repr(error)
        leftovers.append(Leftover(provider=provider, kind=kind, id=name, why=why))
