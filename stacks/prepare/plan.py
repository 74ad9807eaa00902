"""From a job to a priced plan, in one pass: spec, inputs, offers, policy, ranking, plan."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from dayfly.cloud_init import downloads
from dayfly.components import registry
from dayfly.components.model import JobRequest, Terms
from dayfly.market.cost import unit_usd
from dayfly.market.offer import Offer
from dayfly.notify import address
from dayfly.plan import ranking
from dayfly.plan.policy import Breach, PolicyError, of_cost
from dayfly.plan.total_cost import cost_of
from dayfly.record import job_secrets, stores
from dayfly.record.formats import Cost, File, FrozenRun, Owner, now
from dayfly.spec import trial
from dayfly.spec.document import Document
from dayfly.spec.load import Job
from dayfly.spec.model import JobSpec, Location
from dayfly.spec.policy import Policy
from dayfly.stacks import hooks
from dayfly.stacks.prepare import policy, scripts
from dayfly.stacks.prepare.inputs import chosen_storage, completed_spec, reachable_storage
from dayfly.stacks.prepare.offers import gather_offers, on_demand_offers
from dayfly.stacks.prepare.providers import PROVIDER_ERRORS, ProviderOffers, job_request, require_bounded
from dayfly.stacks.prepare.recipe.findings import RecipeFindings
from dayfly.stacks.prepare.upload import Contents
from dayfly.stacks.prepare.validate import validate_job

if TYPE_CHECKING:
    from dayfly.plan.speeds import Speeds


@dataclass(frozen=True)
class Plan:
    spec: JobSpec
    storage: Location
    contents: Contents
    offers: tuple[Offer, ...]  # in the order in which they are tried
    notes: tuple[str, ...] = ()  # why a provider in the list is passed over
    found: Mapping[str, list[Offer]] = field(default_factory=dict)  # all that fit, by provider
    policies: tuple[Policy, ...] = ()
    breaches: tuple[Breach, ...] = ()  # only from `review_plan`
    offline: bool = False  # priced from the catalog, with nobody asked
    recipe: RecipeFindings = field(default_factory=RecipeFindings)
    speeds: "Speeds | None" = None  # for `placement: measured`, where there are results
    allow_unattended: bool = False  # as given to `preflight`

    @property
    def cost(self) -> Cost:
        return cost_of(self.offers, self.spec, self.policies, self.offers[0])

    @functools.cached_property
    def expected_seconds(self) -> int:
        return ranking.expected_seconds(self.spec, self.offers)

    def estimate(self, offer: Offer) -> Decimal:
        """What the job would cost on it, all in."""
        return ranking.estimate(self.spec, offer, self.expected_seconds)

    def per_million(self, offer: Offer) -> Decimal | None:
        """What a million samples would cost on it, if it was measured."""
        usd = ranking.per_million(self.spec, offer, self.expected_seconds, self.speeds)
        return None if usd is None else unit_usd(usd)

    @property
    def terms(self) -> Terms:
        name = self.offers[0].provider
        job = job_request(self.spec, name, self.contents.inputs, self.offline)
        return registry.provider(name).terms(job, self.offers[0])

    @property
    def first_offers(self) -> dict[str, Offer]:
        """Each provider's best offer."""
        return {offer.provider: offer for offer in reversed(self.offers)}

    def draft_run(self, run_id: str, owner: Owner) -> FrozenRun:
        """The run that it would open, with no fingerprint or code yet."""
        unknown = File(path="", bytes=0)
        return FrozenRun(
            run_id=run_id,
            created_at=now(),
            owner=owner,
            spec=self.spec,
            offers=self.offers,
            fingerprint="",
            workdir=unknown,
            agent=unknown,
            policies=self.policies,
            allow_unattended=self.allow_unattended,
        )

    def enforce(self) -> None:
        _enforce(self.breaches)

    def preflight(self, allow_unattended: bool = False) -> "Plan":
        """Checks what a launch needs and a preview does not, and ties the plan to the accounts in use."""
        self.enforce()
        job_secrets.from_environment(self.spec.secrets)
        address.require(self.spec)
        hooks.preflight(self.spec)
        plan = replace(self, allow_unattended=allow_unattended)
        usable = ProviderOffers(self.found, {}).filtered(plan._launchable)
        offers = ranking.in_order(self.spec, list(usable.offers.values()), self.speeds)
        return replace(plan, offers=offers, found=usable.offers, notes=(*self.notes, *usable.notes))

    def _launchable(self, name: str, offers: list[Offer]) -> list[Offer]:
        provider, best = registry.launchable(name), ranking.ranked(self.spec, offers, self.speeds)[0]
        if provider.traits.remote:
            downloads.settings()
        provider.preflight(job_request(self.spec, name, self.contents.inputs), best)
        for offer in offers:
            require_bounded(offer, self.allow_unattended)
        account = provider.account(best)
        return [offer.model_copy(update={"place": offer.place | account}) for offer in offers]


def make_plan(
    job: Job,
    storage_flag: str | None = None,
    contents_of: Callable[[JobSpec], Contents] = Contents,
    shares_budget: bool = False,
) -> Plan:
    """The plan for a launch. With `shares_budget`, the caller sets the budget and checks it by the policy."""
    validate_job(job, dataset=contents_of is Contents)
    check_policy(job, storage_flag)  # before any provider is asked
    plan = _plan(job, storage_flag, contents_of, False, shares_budget)
    _enforce(plan.breaches, job.document)
    return plan


def review_plan(
    job: Job,
    storage_flag: str | None = None,
    contents_of: Callable[[JobSpec], Contents] = Contents,
    offline: bool = False,
    fills_gaps: bool = False,
) -> Plan:
    """The plan for a preview. A job that breaks a policy is still priced, and has `breaches`.

    With `fills_gaps`, an offline plan still asks the hub, and the providers that the catalog may not list.
    """
    validate_job(job, dataset=contents_of is Contents)
    try:
        return _plan(job, storage_flag, contents_of, offline, fills_gaps=fills_gaps)
    except PROVIDER_ERRORS:
        check_policy(job, storage_flag)
        raise


def _plan(
    job: Job,
    storage_flag: str | None,
    contents_of: Callable[[JobSpec], Contents],
    offline: bool,
    shares_budget: bool = False,
    fills_gaps: bool = False,
) -> Plan:
    # 1. Spec. If it names what a policy forbids, it is priced as it was written.
    policies, stated_storage = job.policies, reachable_storage(job, storage_flag)
    of_spec = policy.of_spec(policies, job.spec)
    binding = () if of_spec else policies

    # 2. Inputs.
    storage = stores.resolve(stated_storage, offline=offline)
    spec = completed_spec(job.spec, storage, offline)
    contents = contents_of(spec)
    contents.source = job.source
    scripts.require_uploaded(job, contents)
    recipe = _check_recipe(job, contents, offline and not fills_gaps)

    # 3. Offers.
    def request_of(seen: JobSpec, provider: str) -> JobRequest[Any]:
        is_gap = fills_gaps and not registry.provider(provider).traits.prices_may_be_stored
        request = job_request(seen, provider, contents.inputs, offline and not is_gap, recipe.disk_gb)
        return replace(request, memory_gb=recipe.memory_gb)

    wanted = recipe.narrowed(spec)
    found = gather_offers(wanted, policy.allowed_specs(binding, wanted), request_of)

    # 4. Policy, and the recipe's need for GPU and host memory.
    found, of_offers = policy.allowed_offers(binding, wanted, found)
    found = found.filtered(recipe.fitting)
    of_store, store_notes = policy.of_store(policies, storage, stated_storage.region, offline)

    # 5. Ranking.
    speeds, speed_notes = _speeds(spec, found, offline)
    offers = ranking.in_order(spec, list(found.offers.values()), speeds)

    compared = found
    if spec.market == "spot":
        with contextlib.suppress(*PROVIDER_ERRORS):
            asked = {name: policy.narrowed(binding, wanted, name) for name in found.offers}
            compared = on_demand_offers(asked, request_of).filtered(recipe.fitting)
    spot_notes = ranking.costly_spot(offers, (one for some in compared.offers.values() for one in some))

    # 6. Plan.
    if broken := {breach.rule for breach in of_spec}:
        of_offers = [one for one in policy.of_offer(policies, spec, offers[0]) if one.rule not in broken]
    of_budget = () if shares_budget else of_cost(policies, spec, offers)
    breaches = (*of_spec, *of_store, *of_offers, *of_budget)
    notes = (*found.notes, *store_notes, *policy.exemptions(policies, offers), *speed_notes, *spot_notes)
    notes += (*trial.notes(spec, offers[0]), *contents.notes)
    return Plan(
        spec, storage, contents, offers, notes, found.offers, policies, breaches, offline, recipe, speeds
    )


def check_policy(job: Job, storage_flag: str | None = None) -> None:
    """Enforces the rules that need no network. Only a plan has prices and a store's true region."""
    breaches = policy.of_spec(job.policies, job.spec)
    if storage := chosen_storage(job, storage_flag):
        breaches += policy.of_stated_store(job.policies, storage)
    _enforce(breaches, job.document)


def _enforce(breaches: Sequence[Breach], document: Document | None = None) -> None:
    if breaches:
        at = breaches[0].at if len(breaches) == 1 else ()
        raise PolicyError(breaches, document.where(at) if document else None)


def _check_recipe(job: Job, contents: Contents, offline: bool) -> RecipeFindings:
    if not job.spec.recipe:
        return RecipeFindings()
    from dayfly.stacks.prepare.recipe import checks

    return checks.for_plan(job, contents, offline)


def _speeds(spec: JobSpec, found: ProviderOffers, offline: bool) -> "tuple[Speeds | None, list[str]]":
    if spec.placement != "measured":
        return None, []
    from dayfly.stacks.prepare import past_runs

    return past_runs.speeds(spec, [offer for offers in found.offers.values() for offer in offers], offline)
