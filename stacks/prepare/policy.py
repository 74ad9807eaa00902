"""Step 4 of a plan: applies the policies. The rules themselves are in `dayfly.plan.policy`, and are pure."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from dayfly.components import registry
from dayfly.errors import DayflyError, UsageError, suggest
from dayfly.market import catalog
from dayfly.market.offer import Offer
from dayfly.plan import policy
from dayfly.plan.policy import Breach, Policies, PolicyError
from dayfly.record import stores
from dayfly.spec.model import JobSpec, Location
from dayfly.stacks.prepare.providers import ANY, ProviderOffers, provider_names

_UNSTATED = "?"


def _check_names(policies: Policies) -> None:
    for one in policies:
        for name in one.rules.providers or ():
            if name not in registry.NAMES:
                hint = "Remove the rule to enable all." if name == "any" else suggest(name, registry.NAMES)
                raise UsageError(f"providers: `{name}` is not a provider", hint, one.where("providers"))


def of_spec(policies: Policies, spec: JobSpec) -> list[Breach]:
    """The breaches that need no network. With `any`, one provider that is allowed is enough."""
    _check_names(policies)
    each = [_of_provider(policies, spec, name) for name in provider_names(spec)]
    if spec.provider == ANY:
        each = [min(each, key=lambda found: (any(one.rule == "providers" for one in found), len(found)))]
    return list(dict.fromkeys([*(one for found in each for one in found), *policy.of_spec(policies, spec)]))


def of_offer(policies: Policies, spec: JobSpec, offer: Offer) -> list[Breach]:
    rented = registry.provider(offer.provider).traits.sells_gpus
    return policy.of_offer(policies, offer, rented) + _of_volume(policies, spec, offer.provider)


def allowed_specs(policies: Policies, spec: JobSpec) -> dict[str, JobSpec]:
    """The narrowed spec for each enabled provider. One that is not enabled is never asked."""
    names = [name for name in provider_names(spec) if not _of_provider(policies, spec, name)]
    return {name: narrowed(policies, spec, name) for name in names}


def narrowed(policies: Policies, spec: JobSpec, provider: str) -> JobSpec:
    """Where the spec leaves the regions or GPUs open, only those that the policies allow."""
    if not (policies and registry.provider(provider).traits.sells_gpus):
        return spec
    return policy.narrowed(policies, spec, (row.region for row in catalog.readable_listings(provider)))


def allowed_offers(
    policies: Policies, spec: JobSpec, found: ProviderOffers
) -> tuple[ProviderOffers, list[Breach]]:
    """If no offer is allowed, all of them stay, and each provider's best one gives the breaches."""
    allowed: dict[str, list[Offer]] = {}
    refused: dict[str, list[Breach]] = {}
    max_price = min(filter(None, (one.rules.max_price for one in policies)), default=None)
    for name, offers in found.offers.items():
        judged = [(offer, of_offer(policies, spec, offer)) for offer in offers]
        if kept := [offer.bidding_at_most(max_price) for offer, breaches in judged if not breaches]:
            allowed[name] = kept
        else:
            refused[name] = min(judged, key=lambda pair: (len(pair[1]), pair[0].hourly_usd))[1]
    if not allowed:
        return found, [breach for breaches in refused.values() for breach in breaches]
    problems = {name: problem for name, problem in found.problems.items() if name not in allowed}
    problems |= {name: UsageError("; ".join(map(str, breaches))) for name, breaches in refused.items()}
    return ProviderOffers(allowed, problems), []


def of_store(
    policies: Policies, storage: Location, stated: str | None, offline: bool = False
) -> tuple[list[Breach], list[str]]:
    """The breaches, and notes. `stated`, the user's `storage.region`, counts if the service names none."""
    if storage.scheme == "file" or not any(one.rules.regions for one in policies):
        return policy.of_store(policies, storage, None), []
    actual = _true_region(storage, offline)
    if offline and not (actual or stated):  # whoever shows an offline plan says that this is unchecked
        return [one for one in policy.of_store(policies, storage, None) if one.rule != "regions"], []
    notes = [f"the policy takes `storage.region` on trust: the store was not seen to be in {stated}"]
    return policy.of_store(policies, storage, actual or stated), notes if stated and not actual else []


def of_stated_store(policies: Policies, storage: Location) -> list[Breach]:
    """The breaches that can be seen without asking the store's service."""
    if not policies:
        return []
    return of_store(policies, stores.resolve(storage, offline=True), storage.region, offline=True)[0]


def check_bucket(policies: Policies, provider: str, planned: Location) -> None:
    """Refuses a bucket that no job could use. Its provider need not be enabled for machines."""
    flags = {"regions": "Give an allowed --region.", "require_customer_key": "Give --kms-key."}
    region = registry.provider(provider).storage().region_of(planned)
    if breaches := policy.of_store(policies, planned, region or planned.region):
        raise PolicyError([replace(one, hint=flags[one.rule]) for one in breaches])


def exemptions(policies: Policies, offers: Sequence[Offer]) -> list[str]:
    """Notes for the rules that cannot apply to the user's own machines."""
    rules = [r for r in ("regions", "require_customer_key") if any(getattr(p.rules, r) for p in policies)]
    own = {offer.provider for offer in offers if not registry.provider(offer.provider).traits.sells_gpus}
    what = " and ".join(f"`{rule}`" for rule in rules)
    return [f"the policy's {what} cannot judge your own machine on `{name}`" for name in sorted(own) if rules]


def _of_provider(policies: Policies, spec: JobSpec, name: str) -> list[Breach]:
    alone = spec.model_copy(update={"provider": (name,)})
    disabled = [one for one in policy.of_spec(policies, alone) if one.rule == "providers"]
    return disabled or _of_volume(policies, spec, name)


def _of_volume(policies: Policies, spec: JobSpec, name: str) -> list[Breach]:
    provider = registry.provider(name)
    options = provider.options.model_validate(spec.options.get(name, {}))
    if not provider.traits.sells_gpus or getattr(options, "kms_key", None):
        return []
    return policy.of_volume(policies, name, takes_key=hasattr(options, "kms_key"))


def _true_region(storage: Location, offline: bool) -> str | None:
    """From the store's address, or else from its service. Never a default, nor this computer's AWS_REGION."""
    # Given no region, a provider would assume one for S3, and asks the service for any other bucket.
    asks = storage.scheme != "s3" and not offline
    bare = storage.model_copy(update={"region": None if asks else _UNSTATED})
    for name in registry.NAMES:
        with contextlib.suppress(DayflyError):
            if (region := registry.provider(name).storage().region_of(bare)) not in (None, _UNSTATED):
                return region
    return stores.bucket_region(storage) if storage.scheme == "s3" and not offline else None
