"""Judges a job, its store and its offers by the policies. Pure; stacks/prepare/policy.py finds the facts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from dayfly.errors import UsageError
from dayfly.market import cost
from dayfly.market.gpus import GpuRequest
from dayfly.market.offer import Offer
from dayfly.plan.total_cost import worst_case
from dayfly.spec.model import JobSpec, Location
from dayfly.spec.policy import Policy, Rules
from dayfly.spec.text import KeyPath
from dayfly.spec.units import format_duration
from dayfly.typos import nearest

Policies = Sequence[Policy]
Found = Iterator[tuple[str, str, str, KeyPath]]  # the rule, the value, the hint and the spec's key


@dataclass(frozen=True)
class Breach:
    rule: str
    value: str  # what the job has, in words
    allowed: str  # the rule's own value
    file: str  # of the policy, with the rule's line
    hint: str
    at: KeyPath = ()  # in the spec

    def __str__(self) -> str:
        return f"{self.value}, against `{self.rule}: {self.allowed}` ({self.file})"


class PolicyError(UsageError):
    def __init__(self, breaches: Sequence[Breach], where: str | None = None) -> None:
        self.breaches = tuple(dict.fromkeys(breaches))
        listed = [str(breach) for breach in self.breaches]
        what = f" {listed[0]}" if len(listed) == 1 else "".join(f"\n  - {line}" for line in listed)
        hints = dict.fromkeys(breach.hint for breach in self.breaches)
        super().__init__(f"refused by the policy:{what}", " ".join(hints), where)


def of_spec(policies: Policies, spec: JobSpec) -> list[Breach]:
    """What a job names must be allowed. What it leaves open is `narrowed`."""

    def judge(rules: Rules) -> Found:
        for name in spec.provider:
            if rules.providers and name not in (*rules.providers, "any"):
                yield "providers", f"the provider is {name}", "Choose an enabled `provider`.", ("provider",)
        for region in spec.regions:
            if not allows_region(rules, region):
                yield "regions", f"`regions` has {region}", "Keep only allowed `regions`.", ("regions",)
        for request in spec.gpu_requests:
            if not any(_allows_gpu(rules, gpu, request.count) for gpu in request.models):
                yield "gpus", f"`gpu` has {request}", "Choose an allowed `gpu`.", ("gpu",)
        for key, given, most in (
            ("price", spec.limits.price, rules.max_price),
            ("budget", spec.limits.budget, rules.max_budget),
        ):
            if given is not None and most is not None and given > most:
                yield f"max_{key}", f"limits.{key} is ${given:f}", f"Lower limits.{key}.", ("limits", key)
        if rules.max_duration and spec.limits.duration > rules.max_duration:
            how = "" if "duration" in spec.limits.model_fields_set else " by default"
            value = f"limits.duration is {format_duration(spec.limits.duration)}{how}"
            yield "max_duration", value, "Set a shorter limits.duration.", ("limits", "duration")
        for tag in rules.require_tags or ():
            if not spec.tags.get(tag, "").strip():
                is_near = tag not in spec.tags and nearest(tag, spec.tags)
                hint = f"Add `tags: {{{tag}: ...}}`{', spelt just so' if is_near else ''}."
                yield "require_tags", f"the tag `{tag}` has no value", hint, ("tags",)

    return _judged(policies, judge)


def of_store(policies: Policies, storage: Location, region: str | None) -> list[Breach]:
    """A folder is on the user's own computer, and has neither a region nor a key."""

    def judge(rules: Rules) -> Found:
        if rules.regions and region is None:
            value = f"the region of the store {storage.url} is not known"
            yield "regions", value, "Say where it is in `storage.region`.", ("storage", "region")
        elif region and not allows_region(rules, region):
            value = f"the store {storage.url} is in {region}"
            yield "regions", value, "Set `storage` to a bucket in an allowed region.", ("storage",)
        if rules.require_customer_key and not storage.kms_key:
            value = f"the store {storage.url} has no customer key"
            yield "require_customer_key", value, "Set `storage.kms_key`.", ("storage", "kms_key")

    return [] if storage.scheme == "file" else _judged(policies, judge)


def of_volume(policies: Policies, provider: str, takes_key: bool) -> list[Breach]:
    """For a rented machine whose volume has no customer key."""

    def judge(rules: Rules) -> Found:
        if rules.require_customer_key:
            value = f"a volume on {provider} {'has' if takes_key else 'takes'} no customer key"
            hint = f"Set `options.{provider}.kms_key`." if takes_key else "Choose another `provider`."
            yield "require_customer_key", value, hint, ("options", provider) if takes_key else ("provider",)

    return _judged(policies, judge)


def of_offer(policies: Policies, offer: Offer, rented: bool = True) -> list[Breach]:
    def judge(rules: Rules) -> Found:
        if rules.providers and offer.provider not in rules.providers:
            yield "providers", f"the provider is {offer.provider}", "Choose an enabled one.", ("provider",)
        if rented and not allows_region(rules, offer.region):
            hint = "Nothing fits in the allowed regions: try another `gpu`, `market` or `provider`."
            yield "regions", f"the offer is {offer}", hint, ("regions",)
        if offer.gpu and not _allows_gpu(rules, offer.gpu, offer.gpu_count):
            yield "gpus", f"the offer is {offer}", "No allowed GPU fits: try another `provider`.", ("gpu",)
        if rules.max_price is not None and offer.hourly_usd > rules.max_price:
            value = f"{offer} costs ${cost.format_excess(offer.hourly_usd, rules.max_price)[0]} an hour"
            yield "max_price", value, "Ask for a cheaper `gpu` or `market`, or a smaller `disk`.", ("gpu",)
        if rules.require_self_teardown and not offer.ends_itself:
            hint = f"Give it a DAYFLY_MACHINE_* credential: `dayfly check {offer.provider}` says which."
            value = f"a machine on {offer.provider} cannot end its own bill"
            yield "require_self_teardown", value, hint, ("provider",)

    return _judged(policies, judge)


def of_cost(policies: Policies, spec: JobSpec, offers: Sequence[Offer]) -> list[Breach]:
    """A job with no budget passes if its worst case does. `require_self_teardown` checks that it holds."""
    if spec.limits.budget is not None:
        return []
    worst = worst_case(spec, offers, policies)
    value = f"with no limits.budget the worst case is ${cost.format_usd(worst, 'up')}"
    hint = "Set limits.budget, or a shorter limits.duration."
    return of_total(policies, worst, value, hint, ("limits", "budget"))


def of_total(policies: Policies, usd: Decimal, value: str, hint: str, at: KeyPath = ()) -> list[Breach]:
    def judge(rules: Rules) -> Found:
        if rules.max_budget and usd > rules.max_budget:
            yield "max_budget", value, hint, at

    return _judged(policies, judge)


def narrowed(policies: Policies, spec: JobSpec, known_regions: Iterable[str] = ()) -> JobSpec:
    """The job as providers see it: the regions and GPUs that it leaves open are the allowed ones."""
    every = [policy.rules for policy in policies]
    spelt = {region.lower(): region for region in known_regions}
    listed = (spelt.get(name.lower(), name) for rules in every for name in rules.regions or ())
    regions = [name for name in listed if all(allows_region(rules, name) for rules in every)]
    gpus: list[str] = []
    for request in spec.gpu_requests:
        accepted = request.models
        allowed = [gpu for gpu in accepted if all(_allows_gpu(rules, gpu, request.count) for rules in every)]
        gpus += [f"{gpu}:{request.count}" for gpu in allowed] if allowed != accepted else [str(request)]
    changes = {"regions": spec.regions or regions, "gpu": gpus or spec.gpu}
    return spec.model_copy(update={key: tuple(dict.fromkeys(value)) for key, value in changes.items()})


def allows_region(rules: Rules, region: str) -> bool:
    return not rules.regions or region.lower() in map(str.lower, rules.regions)


def _allows_gpu(rules: Rules, gpu: str, count: int) -> bool:
    for text in rules.gpus or ():
        entry = GpuRequest.parse(text)
        if gpu in entry.models and (":" not in text or count <= entry.count):
            return True
    return not rules.gpus


def _judged(policies: Policies, judge: Callable[[Rules], Found]) -> list[Breach]:
    return [
        Breach(rule, value, shown(policy.rules, rule), policy.where(rule), hint, at)
        for policy in policies
        for rule, value, hint, at in judge(policy.rules)
    ]


def shown(rules: Rules, rule: str) -> str:
    value = rules.model_dump(mode="json")[rule]
    return f"[{', '.join(value)}]" if isinstance(value, list) else "true" if value is True else str(value)
