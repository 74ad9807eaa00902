"""A plan as text and as JSON."""

import shlex
from collections.abc import Sequence
from decimal import Decimal

from dayfly.cli.terminal import printable
from dayfly.cli.views.command import command_rows
from dayfly.cli.views.show import counted, table
from dayfly.components.model import Terms
from dayfly.market import freshness
from dayfly.market.cost import HOUR, Rounding, format_usd, usd
from dayfly.market.offer import Offer
from dayfly.plan import ranking
from dayfly.plan.decide import first_bid
from dayfly.plan.total_cost import allowance_gb, binding_budget
from dayfly.record import inputs
from dayfly.record.redact import Redactor
from dayfly.spec import trial
from dayfly.spec.model import JobSpec
from dayfly.spec.token_patterns import credentials_in_script
from dayfly.spec.units import format_bytes, format_duration
from dayfly.stacks import hooks
from dayfly.stacks.prepare.plan import Plan
from dayfly.stacks.prepare.providers import machine_credential

_LISTED_OFFERS = 3


def plan_document(plan: Plan) -> dict[str, object]:
    terms, workdir = plan.terms, plan.contents.workdir
    offers = [
        offer.model_dump(mode="json")
        | {"estimate_usd": str(plan.estimate(offer)), "stale": bool(stale(offer))}
        | ({"bid_usd": str(_bid(plan, offer))} if offer.bid_usd else {})
        | _measured(plan, offer)
        for offer in plan.offers
    ]
    return {
        "name": plan.spec.name,
        "trial": plan.spec.trial.enabled,
        "storage": plan.storage.url,
        "offer": offers[0],
        "fallbacks": offers[1:],
        "estimate": {"seconds": plan.expected_seconds, "outputs_gb": plan.spec.estimate.outputs},
        "resources": terms.resources,
        "cost": plan.cost.model_dump(mode="json"),
        "traffic_allowance_gb": _allowance_gb(plan),
        "ends_bill": terms.ends_bill,
        "credentials": credentials(plan.spec, terms),
        "notes": [*terms.notes, *plan.notes],
        "recipe": plan.recipe.document(plan.offers[0].gpu_count, plan.offers[0].gpu),
        "upload": {"files": len(workdir.files), "bytes": workdir.bytes},
        "inputs": {
            item.name: {"files": len(item.files), "bytes": item.size} if item.files else None
            for item in plan.contents.inputs
        },
    }


def _bid(plan: Plan, offer: Offer) -> Decimal:
    return usd(first_bid(plan.spec, plan.offers, plan.policies, offer))


def _allowance_gb(plan: Plan) -> int | None:
    """None where traffic is free, or where it is a budget that bounds it."""
    if binding_budget(plan.spec, plan.offers, plan.policies) is not None:
        return None
    return min((allowance_gb(plan.spec, one) for one in plan.offers if one.bills_traffic), default=None)


def _measured(plan: Plan, offer: Offer) -> dict[str, object]:
    if plan.spec.placement != "measured":
        return {}
    if plan.speeds is None or (amount := plan.per_million(offer)) is None:
        return {"measured": None}
    measured = {
        "workload": plan.speeds.workload,
        "samples_per_second": plan.speeds.of(offer),
        "rework_share": plan.speeds.rework_share(offer),
        "million_samples_usd": f"{amount:f}",
    }
    return {"measured": measured}


def _per_million(plan: Plan, offer: Offer) -> str:
    amount = plan.per_million(offer)
    return "not measured" if amount is None else f"${format_usd(amount)} a million samples"


def _placement_rows(plan: Plan) -> list[tuple[str, str]]:
    if plan.speeds is None:
        return []
    first = plan.offers[0]
    rows = [("placed by", f"measured cost on `{plan.speeds.workload}`: {_per_million(plan, first)}")]
    unmeasured = [one for some in plan.found.values() for one in some if plan.speeds.of(one) is None]
    cheapest = min(unmeasured, key=lambda one: one.hourly_usd, default=None)
    if cheapest and cheapest.hourly_usd < first.hourly_usd and plan.speeds.of(first):
        rows.append(("note", f"{cheapest} is {_usd(cheapest.hourly_usd)} an hour, but was never benched"))
    return rows


def plan_text(plan: Plan) -> str:
    rows = [*([] if plan.contents.source else command_rows(plan.spec)), *plan_rows(plan, plan.terms)]
    if plan.policies:
        rows.append(("policy", f"within {', '.join(policy.file for policy in plan.policies)}"))
    return job_text(plan.spec, rows)


def job_text(spec: JobSpec, rows: Sequence[tuple[str, str]]) -> str:
    notes_last = sorted(rows, key=lambda row: row[0] == "note")
    return f"Job {printable(spec.name)}\n{table(notes_last, '  ')}"


def stall_row(spec: JobSpec) -> tuple[str, str]:
    if (limit := spec.limits.stall) == "never":
        return "if it hangs", "it runs on, since limits.stall is `never`"
    return "if it hangs", f"saved and ended after {format_duration(limit)} without work (limits.stall)"


def _hold_rows(plan: Plan) -> list[tuple[str, str]]:
    if not (seconds := plan.spec.limits.hold):
        return []
    most = _usd(plan.offers[0].hourly_usd * min(seconds, plan.spec.limits.duration) / HOUR, "up")
    waits = f"waits up to {format_duration(seconds)} for `dayfly retry` (limits.hold)"
    return [("if it fails", f"the machine {waits}: about {most}, within the worst case")]


def _usd(amount: Decimal, rounding: Rounding = "nearest") -> str:
    return f"${format_usd(usd(amount), rounding)}"


def plan_rows(plan: Plan, terms: Terms) -> list[tuple[str, str]]:
    offer, limits, workdir = plan.offers[0], plan.spec.limits, plan.contents.workdir
    rates = " + ".join(f"{kind} {_usd(rate)}" for kind, rate in offer.rates.items())
    source = ", ".join(filter(None, ["; list price", offer.price_date])) if offer.gpu else ""
    budget = f", budget ${limits.budget}" if limits.budget else ""
    bounds = f"duration {format_duration(limits.duration)}{budget}"
    worst = plan.cost.worst_case_usd
    if allowance := _allowance_gb(plan):
        bounds += f", up to {allowance:,}GB sent to the store"
    upload = f"{counted(len(workdir.files), 'file')}, {format_bytes(workdir.bytes)}"
    rows = [
        *trial.described(plan.spec),
        ("offer", str(offer)),
        *terms.resources.items(),
        ("price", f"{_usd(plan.cost.hourly_usd)} an hour ({rates}{source}){stale(offer)}"),
    ]
    if offer.egress_usd_gb:
        rows.append(("", f"plus ${offer.egress_usd_gb} for each GB that it sends to the store"))
    if offer.ingress_usd_gb:
        rows.append(("", f"plus ${offer.ingress_usd_gb} for each GB that it reads from the store"))
    if offer.staging_usd:
        rows.append(("", f"plus {_usd(offer.staging_usd)} an attempt to bring the inputs to it"))
    if offer.bid_usd:
        bid = f"up to {_usd(_bid(plan, offer), 'up')} an hour if the price rises; the worst case counts it"
        rows.append(("bid", bid))
    if offer.gpu:
        assumed = f"{format_duration(plan.expected_seconds)} and {plan.spec.estimate.outputs}GB of outputs"
        rows.append(("estimate", f"{_usd(plan.estimate(offer))} all in, for {assumed}"))
        if (whole := ranking.all_in(plan.spec, offer, plan.expected_seconds)) > plan.estimate(offer):
            rows[-1] = ("estimate", f"{_usd(plan.estimate(offer))} all in, where limits.budget stops the job")
            rows.append(
                ("note", f"the budget is too small for {assumed}, which would cost {_usd(whole)} here")
            )
    for name in dict.fromkeys(one.provider for one in plan.offers if not one.ends_itself):
        rows.append(
            ("note", f"without {machine_credential(name)}, {name} is used only with --allow-unattended")
        )
    rows += _placement_rows(plan)
    for place, other in enumerate(plan.offers[1 : _LISTED_OFFERS + 1]):
        priced = f"{_usd(other.hourly_usd)} an hour, {_usd(plan.estimate(other))} all in{stale(other)}"
        priced += f"; bid {_usd(_bid(plan, other), 'up')}" if other.bid_usd else ""
        priced += f"; {_per_million(plan, other)}" if plan.speeds else ""
        rows.append(("" if place else "fallback", f"{other}: {priced}"))
    if others := plan.offers[_LISTED_OFFERS + 1 :]:
        highest = max(other.hourly_usd for other in others)
        rows.append(("", f"{counted(len(others), 'more offer')}, at up to {_usd(highest, 'up')} an hour"))
    rows += [
        ("worst case", f"{_usd(worst, 'up')} ({bounds})" if isinstance(worst, Decimal) else worst),
        stall_row(plan.spec),
        *_hold_rows(plan),
        ("bill ends", terms.ends_bill),
        ("credentials", "; ".join(credentials(plan.spec, terms)) or "none on the machine"),
        ("upload", f"{upload}, from {plan.contents.code_from}"),
    ]
    if plan.spec.args:
        words = shlex.join(plan.spec.args)
        rows.append(("args", Redactor(credentials_in_script(words)).text(words)))
    for item in plan.contents.inputs:
        size = f"{counted(len(item.files), 'file')}, {format_bytes(item.size)}"
        rows.append(("input", f"{item.name}: {size if item.files else 'not listed'}"))
    rows += plan.recipe.rows(offer.gpu_count, offer.gpu)
    if (seconds := plan.spec.health.burn_in) and not plan.spec.trial.enabled:
        each = f"{_usd(offer.hourly_usd * seconds / HOUR)} an attempt"
        rows.append(("burn-in", f"{format_duration(seconds)} before the job, {each}"))
    rows += [*hooks.described(plan.spec), ("storage", plan.storage.url)]
    rows += [("note", note) for note in (*terms.notes, *plan.notes)]
    if any(map(stale, plan.offers)):
        rows.append(("note", freshness.REMEDY))
    return rows


def recovery_text(offers: Sequence[Offer], seconds: int) -> str:
    worst = max(one.hourly_usd * seconds / HOUR + one.staging_usd for one in offers)
    usd_gb = max(one.egress_usd_gb for one in offers)
    traffic = f", and ${usd_gb} for each GB that it stores" if usd_gb else ""
    rows = [
        ("machine", str(offers[0])),
        ("price", f"{_usd(offers[0].hourly_usd)} an hour, beside the volume's own{stale(offers[0])}"),
        ("worst case", f"{_usd(worst, 'up')} (duration {format_duration(seconds)}){traffic}"),
    ]
    return f"Recovery\n{table(rows, '  ')}"


def stale(offer: Offer) -> str:
    """The warning to append to a stale price, or an empty string."""
    flag = freshness.flag(offer.price_date) if offer.gpu else None
    return f"; {flag}" if flag else ""


def credentials(spec: JobSpec, terms: Terms) -> list[str]:
    webhook = [f"{spec.notify}, to post the outcome"] if spec.notify else []
    return [*terms.credentials, *inputs.describe_keys(spec), *webhook, *spec.secrets]
