"""Which providers a job names, how each of them sees the job, and what each has answered."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from dayfly.components import registry
from dayfly.components.model import JobRequest
from dayfly.errors import DayflyError, NoOfferError, ProviderError, UnpricedError, UsageError
from dayfly.market.offer import Offer
from dayfly.record.formats import Input
from dayfly.spec.model import JobSpec

ANY = ("any",)
PROVIDER_ERRORS = (NoOfferError, UsageError, ProviderError)  # these rule out one provider, not the job


def provider_names(spec: JobSpec) -> list[str]:
    """For `any`, all the providers that rent out GPUs and could run such a job."""
    if spec.provider != ANY:
        return list(dict.fromkeys(spec.provider))
    every = (registry.provider(name).traits for name in registry.NAMES)
    return [
        traits.name
        for traits in every
        if traits.sells_gpus
        and set(spec.markets) & set(traits.markets)
        and (traits.runs_images or not spec.image)
        and (traits.joins_nodes or spec.nodes == 1)
    ]


def job_request(
    spec: JobSpec, provider: str, inputs: tuple[Input, ...] = (), offline: bool = False, recipe_gb: int = 0
) -> JobRequest[Any]:
    """The spec must have its storage, as that of a plan or a record has."""
    assert spec.storage
    options = registry.provider(provider).options.model_validate(spec.options.get(provider, {}))
    # For a machine, another run's artifacts are files in its own record.
    copied = {name for name, source in spec.inputs.items() if source.scheme == "run"}
    seen = spec.model_copy(update={"inputs": {n: at for n, at in spec.inputs.items() if n not in copied}})
    inputs = tuple(one.model_copy(update={"source": None}) if one.name in copied else one for one in inputs)
    return JobRequest(seen, options, spec.storage, inputs, offline, recipe_gb)


def machine_credential(provider: str) -> str:
    """The variables with which its machines end their own bills."""
    secrets = registry.provider(provider).traits.secrets
    return " and ".join(name for name in secrets if name.startswith("DAYFLY_MACHINE_")) or "a credential"


def require_bounded(offer: Offer, allow_unattended: bool) -> None:
    """Every command calls this before it starts a machine."""
    if offer.ends_itself or allow_unattended:
        return
    needed = machine_credential(offer.provider)
    raise UsageError(
        f"a machine on {offer.provider} cannot end its own bill without {needed}",
        f"Set {needed} before the run starts. Or add --allow-unattended (`allow_unattended` in Pulumi and "
        "Python), and the machine bills until a dayfly command removes it.",
    )


@dataclass(frozen=True)
class ProviderOffers:
    """Each provider's offers, or the reason why it has none."""

    offers: Mapping[str, list[Offer]]
    problems: Mapping[str, DayflyError]

    @property
    def notes(self) -> list[str]:
        return [f"{name} is passed over: {problem.what}" for name, problem in self.problems.items()]

    def filtered(self, keep: Callable[[str, list[Offer]], list[Offer]]) -> "ProviderOffers":
        """`keep` gives the offers that a provider has left, or raises the reason why it has none."""
        offers, problems = {}, dict(self.problems)
        for name, of_provider in self.offers.items():
            try:
                offers[name] = keep(name, of_provider)
            except PROVIDER_ERRORS as problem:
                problems[name] = problem
        return ProviderOffers(offers, problems).required()

    def required(self) -> "ProviderOffers":
        """Raises one error for all the providers if none of them has an offer."""
        problems = list(self.problems.values())
        if self.offers:
            return self
        if len(problems) == 1:
            raise problems[0]
        if unpriced := [problem for problem in problems if isinstance(problem, UnpricedError)]:
            raise unpriced[0]
        # "No offer" from a provider that could be asked matters more than a missing login for another.
        kind = NoOfferError if any(isinstance(problem, NoOfferError) for problem in problems) else UsageError
        hints = dict.fromkeys(problem.hint for problem in problems if problem.hint)
        raise kind("; ".join(problem.what for problem in problems), " ".join(hints))
