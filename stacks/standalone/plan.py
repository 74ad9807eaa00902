"""Prices a `TrainingMachine`, by the steps of a job's plan that need no store."""

from dataclasses import dataclass

from pulumi.runtime import is_dry_run

from dayfly.components import registry
from dayfly.components.deferred import is_mocked
from dayfly.errors import UnpricedError, UsageError
from dayfly.market.cost import format_usd
from dayfly.market.offer import Offer
from dayfly.plan import ranking
from dayfly.plan.policy import Breach, PolicyError, of_total
from dayfly.stacks.prepare import policy
from dayfly.stacks.prepare.offers import gather_offers
from dayfly.stacks.prepare.providers import job_request, machine_credential
from dayfly.stacks.standalone.inputs import MachineInputs
from dayfly.stacks.standalone.order import Order


@dataclass(frozen=True)
class MachinePlan:
    orders: tuple[Order, ...]  # the cheapest first

    def order(self, number: int) -> Order:
        """A launch may have failed for lack of capacity, so each further one takes the next offer."""
        return self.orders[(number - 1) % len(self.orders)]


def plan_machine(inputs: MachineInputs) -> MachinePlan:
    spec, policies = inputs.job.spec, inputs.job.policies
    (name,), offline = spec.provider, inputs.is_offline
    of_spec = policy.of_spec(policies, spec)
    may_get_tags = "tags" in inputs.unknown or not inputs.knows_account
    _enforce([one for one in of_spec if not (one.rule == "require_tags" and may_get_tags)])
    allowed = policy.narrowed(policies, spec, name)
    try:
        found = gather_offers(spec, {name: allowed}, lambda seen, _: job_request(seen, name, offline=offline))
    except UnpricedError:
        if not is_mocked():
            raise
        unpriced = Offer(provider=name, region="", instance_type="", rates={})
        return MachinePlan((Order(spec=allowed, offer=unpriced),))
    found, of_offers = policy.allowed_offers(policies, spec, found)
    _enforce(of_offers)
    orders = [Order(spec=allowed, offer=offer) for offer in ranking.ranked(spec, found.offers[name])]

    def over_budget(order: Order) -> list[Breach]:
        usd = order.most_usd
        value = f"the worst case is ${format_usd(usd, 'up')}"
        return of_total(policies, usd, value, "Set a shorter `duration`.")

    _enforce(over_budget(orders[0]))
    orders = [order for order in orders if not over_budget(order)]
    if not (offline or inputs.allow_unattended):
        _require_bounded(orders[0].offer)
    if offline or is_dry_run():
        return MachinePlan(tuple(orders))
    provider, best = registry.launchable(name), orders[0].offer
    provider.preflight(job_request(allowed, name), best)
    account = provider.account(best)
    offers = (one.offer.model_copy(update={"place": one.offer.place | account}) for one in orders)
    return MachinePlan(tuple(Order(spec=allowed, offer=offer) for offer in offers))


def _enforce(breaches: list[Breach]) -> None:
    if breaches:
        raise PolicyError(breaches)


def _require_bounded(offer: Offer) -> None:
    if not offer.ends_itself:
        needed = machine_credential(offer.provider)
        raise UsageError(
            f"a machine on {offer.provider} cannot end its own bill without {needed}",
            f"Set {needed}. Or set `allow_unattended`, and the machine bills until `pulumi destroy`.",
        )
