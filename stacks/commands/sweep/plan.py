"""From a job and its grids to a priced plan for every point. Nothing here writes anything."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from dayfly.errors import DayflyError, NoOfferError, UsageError
from dayfly.market.cost import format_usd
from dayfly.plan import sweep
from dayfly.plan.policy import PolicyError, of_total
from dayfly.plan.sweep import Claim
from dayfly.record import run_ids
from dayfly.record.run_record import RUN, RunRecord
from dayfly.record.store import Store
from dayfly.spec import env_secrets
from dayfly.spec.load import Job, JobSource, load
from dayfly.spec.policy import PolicySource
from dayfly.stacks.prepare.plan import Plan, make_plan
from dayfly.stacks.prepare.recipe import checks
from dayfly.stacks.prepare.upload import Contents
from dayfly.stacks.prepare.validate import validate_job

# Points that differ only in these get the same machines and files, so providers are asked once for them.
_UNPRICED = ("env", "run", "recipe")


@dataclass(frozen=True)
class Point:
    number: int
    name: str  # of its run
    values: Mapping[str, str]
    plan: Plan
    claim: Claim


@dataclass(frozen=True)
class SweepPlan:
    name: str
    points: tuple[Point, ...]
    parallel: int
    budget: Decimal | None
    kind: str = sweep.TAG  # the command, and the tag that names its runs

    @property
    def unattended(self) -> list[str]:
        """The providers whose machines could not end their own bills."""
        offers = (offer for point in self.points for offer in point.plan.offers)
        return sorted({offer.provider for offer in offers if not offer.ends_itself})

    @property
    def worst_case_usd(self) -> Decimal | None:
        if self.unattended:
            return None
        whole = sum((point.claim.most + point.claim.margin for point in self.points), Decimal(0))
        return whole if self.budget is None else min(whole, self.budget)


def plan_sweep(
    source: JobSource,
    grids: Sequence[str],
    overrides: Mapping[str, object] | None = None,
    *,
    name: str | None = None,
    storage: str | None = None,
    parallel: int = 1,
    budget: Decimal | None = None,
    egress_gb: int | None = None,
    allow_unattended: bool = False,
    preflight: bool = True,
    policy: PolicySource | None = None,
    kind: str = sweep.TAG,
) -> SweepPlan:
    grid, fixed = sweep.points_of(grids), dict(overrides or {})
    if egress_gb is not None:
        fixed["estimate.outputs"] = f"{egress_gb}GB"
    if both := sorted(grid[0].keys() & fixed.keys()):
        raise UsageError(f"`{both[0]}` has both a grid and one value for all runs", "Keep one.")
    name = (
        run_ids.check_name(name)
        if name
        else run_ids.random_name(load(source, fixed | grid[0], policy).spec.name)
    )
    pricing, points = _Pricing(storage, preflight, budget is not None, allow_unattended), []
    for number, values in enumerate(grid, 1):
        try:
            priced = pricing.plan(load(source, {**fixed, **values, f"tags.{kind}": name}, policy))
        except DayflyError as error:
            point = " ".join(f"{key}={value}" for key, value in env_secrets.masked(values).items())
            error.what = f"{error.what} (at the point {point})"
            raise
        claim = sweep.claim_of(priced.offers, priced.spec, priced.policies)
        run_name = run_ids.check_name(f"{name}-{number:0{len(str(len(grid)))}}")
        points.append(Point(number, run_name, env_secrets.masked(values, priced.spec.secrets), priced, claim))
    planned = SweepPlan(name, tuple(points), min(parallel, len(points)), budget, kind)
    _check_policy(planned)
    _check_budget(planned)
    if preflight:
        _check_name(planned)
    return planned


class _Pricing:
    def __init__(
        self, storage: str | None, preflight: bool, shares_budget: bool, allow_unattended: bool
    ) -> None:
        self.allow_unattended = allow_unattended
        self.storage, self.preflight, self.shares_budget = storage, preflight, shares_budget
        self._plans: dict[str, Plan] = {}
        self._contents: dict[str, Contents] = {}

    def plan(self, job: Job) -> Plan:
        spec = job.spec
        named = repr(spec.recipe and (spec.recipe.dataset, spec.recipe.eval_dataset, spec.recipe.model))
        files = spec.model_dump_json(include={"workdir", "inputs"}) + named
        machines = spec.model_dump_json(exclude=set(_UNPRICED)) + checks.key_of(spec)
        validate_job(job, dataset=machines not in self._plans)
        if machines not in self._plans:
            made = make_plan(
                job,
                self.storage,
                lambda final: self._contents.get(files) or Contents(final),
                self.shares_budget,
            )
            self._contents[files] = made.contents
            self._plans[machines] = made.preflight(self.allow_unattended) if self.preflight else made
        like = self._plans[machines]
        own = {key: getattr(spec, key) for key in (*_UNPRICED, "secrets")}  # which may carry typed values
        return replace(like, spec=like.spec.model_copy(update=own))


def _check_policy(planned: SweepPlan) -> None:
    """`max_budget` holds for the runs together, or a grid would multiply it."""
    if planned.budget is None:
        usd = sum((point.claim.most for point in planned.points), Decimal(0))
        value = f"with no --budget the {planned.kind}'s worst case is ${format_usd(usd, 'up')}"
    else:
        usd, value = planned.budget, f"--budget is ${planned.budget:f}"
    if breaches := of_total(planned.points[0].plan.policies, usd, value, "Give a --budget within it."):
        raise PolicyError(breaches)


def _check_budget(planned: SweepPlan) -> None:
    if planned.budget is None:
        return
    least = min(point.claim.least + point.claim.margin for point in planned.points)
    if least > planned.budget:
        needed = format_usd(least, "up")
        what = f"--budget ${planned.budget} pays for no run: the shortest holds ${needed}, with its margin"
        pays_egress = any(offer.bills_traffic for point in planned.points for offer in point.plan.offers)
        can_lower = pays_egress and planned.kind == sweep.TAG
        raise NoOfferError(what, "Raise it, or lower --egress." if can_lower else "Raise it.")


def _check_name(planned: SweepPlan) -> None:
    """Two sweeps of one name would be one line in `dayfly cost`."""
    store = Store(planned.points[0].plan.storage)
    firsts = (f"{planned.name}-{1:0{width}}" for width in range(1, len(str(sweep.MAX_POINTS)) + 1))
    for run_id in dict.fromkeys([*firsts, *(point.name for point in planned.points)]):
        if RunRecord(store, run_id).has(RUN):
            hint = f"Choose another --stack for this {planned.kind}."
            raise UsageError(f"there is already a run `{run_id}`", hint)
