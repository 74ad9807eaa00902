"""What `dayfly gpus` shows: the catalog, or the answers of all providers, asked in parallel."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dayfly.components import registry
from dayfly.components.contract import Provider
from dayfly.components.parallel import ParallelReads
from dayfly.errors import DayflyError, ProviderError, UsageError, suggest
from dayfly.market import catalog, gpus, live_cache
from dayfly.market.cost import format_usd
from dayfly.market.listing import Answer, Listing, Wanted

STOCK_SECONDS, PRICES_SECONDS = 20.0, 120.0
Sellers = Sequence[Provider[Any]]


@dataclass
class Prices:
    listings: list[Listing]  # cheapest first
    notes: list[str]


def gpu_sellers(names: Iterable[str]) -> Sellers:
    """The named providers or, if none is named, all that sell GPUs."""
    asked = list(dict.fromkeys(name.lower() for name in names))
    if not asked or "any" in asked:
        return [one for one in map(registry.provider, registry.NAMES) if one.traits.sells_gpus]
    found = [registry.provider(name) for name in asked]
    for one in found:
        if not one.traits.sells_gpus:
            hint = "It runs a job on a machine that you have."
            raise UsageError(f"`{one.traits.name}` sells no GPUs", hint)
    return found


def catalog_prices(providers: Sellers, wanted: Wanted) -> Prices:
    traits = [one.traits for one in providers]
    unlisted = [f"{one.name} has live prices only" for one in traits if not one.prices_may_be_stored]
    hint = "`dayfly gpus --live` asks for them."
    if len(unlisted) == len(providers):
        raise UsageError("; ".join(unlisted), hint)
    rows = [row for one in providers for row in one.listed(wanted)]
    return _filtered(rows, [f"{what}. {hint}" for what in unlisted], wanted)


def live_prices(providers: Sellers, wanted: Wanted, cached: bool = True) -> Prices:
    """A provider that gives no answer is shown from the catalog, with a note."""

    def stock(provider: Provider[Any]) -> Answer:
        name, kept = provider.traits.name, provider.traits.prices_may_be_stored
        if kept and cached and (answer := live_cache.recall(name, wanted)):
            return answer
        answer = provider.live_prices().stock(wanted)
        if kept:
            live_cache.remember(name, wanted, answer)
        return answer

    rows: list[Listing] = []
    notes: list[str] = []
    failed: dict[str, DayflyError] = {}
    for provider, answer in zip(providers, _ask_all(providers, stock, STOCK_SECONDS), strict=True):
        if isinstance(answer, Answer):
            rows += answer.listings
            notes += _notes(provider, answer)
            continue
        failed[provider.traits.name], listed = answer, provider.listed(wanted)
        if len(providers) == 1 and not listed:
            raise answer
        rows += listed
        outcome = "shown from the catalog" if any(map(wanted.accepts, listed)) else "left out"
        notes.append(_failure(provider, outcome, answer))
    prices = _filtered(rows, notes, wanted)
    is_outage = not all(isinstance(error, UsageError) for error in failed.values())
    if failed and not prices.listings and (is_outage or not any(row.status for row in rows)):
        # An empty list would say that nobody sells it.
        what = f"no offer was found, and there is no answer from {', '.join(failed)}"
        raise (ProviderError if is_outage else UsageError)(what, "\n".join(prices.notes))
    return prices


def refresh_catalog(providers: Sellers, wanted: Wanted, note: Callable[[str], None]) -> None:
    """Raises unless some provider's prices were stored."""
    wanted = replace(wanted, max_usd_hour=None)  # a price that has risen past it must be replaced too
    for provider in providers:
        if moved := catalog.set_aside_if_damaged(provider.traits.name):
            note(f"{provider.traits.name}: its damaged prices are now in {moved}")
    answers = _ask_all(providers, lambda one: _prices(one, wanted), PRICES_SECONDS)
    errors: list[DayflyError] = []
    for provider, answer in zip(providers, answers, strict=True):
        if isinstance(answer, Answer):
            catalog.update(provider.traits.name, answer.listings)
            note(f"{provider.traits.name}: refreshed {len(answer.listings)} of its prices")
            for text in _notes(provider, answer):
                note(text)
        else:
            errors.append(answer)
            note(_failure(provider, "not refreshed", answer))
    if len(errors) == len(providers):
        kind = UsageError if all(isinstance(error, UsageError) for error in errors) else ProviderError
        raise kind("no price was refreshed", "Jobs are planned with the prices that were there.")


def _prices(provider: Provider[Any], wanted: Wanted) -> Answer:
    if not provider.traits.prices_may_be_stored:
        raise UsageError("its prices may not be stored")
    answer = provider.live_prices().prices(wanted)
    if not any(row.is_sound for row in answer.listings):
        raise ProviderError("; ".join(["it gave no price", *answer.notes]))
    return answer


def _ask_all(
    providers: Sellers, ask: Callable[[Provider[Any]], Answer], seconds: float
) -> list[Answer | DayflyError]:
    reads = ParallelReads(seconds)
    answers: list[Answer | DayflyError] = []
    for future in [reads.start(ask, provider) for provider in providers]:
        try:
            answers.append(_without_bad_prices(reads.result(future)))
        except DayflyError as error:
            answers.append(error)
        except Exception as error:  # its text may quote a request with a key in it
            answers.append(ProviderError(f"asking it failed with {type(error).__name__}"))
    return answers


def _without_bad_prices(answer: Answer) -> Answer:
    rows = tuple(row for row in answer.listings if row.is_sound)
    if dropped := len(answer.listings) - len(rows):
        return Answer(rows, (*answer.notes, f"{dropped} of its prices made no sense and were left out"))
    return answer


def _notes(provider: Provider[Any], answer: Answer) -> list[str]:
    return [f"{provider.traits.name}: {note}" for note in answer.notes]


def _failure(provider: Provider[Any], outcome: str, error: DayflyError) -> str:
    return f"{provider.traits.name} is {outcome}: {error.what.rstrip('.')}. {error.hint or ''}".rstrip()


def _filtered(rows: list[Listing], notes: list[str], wanted: Wanted) -> Prices:
    found = sorted(filter(wanted.accepts, rows), key=lambda row: (row.usd_hour, row.usd_gpu_hour, row.key))
    anywhere = list(filter(replace(wanted, regions=()).accepts, rows))
    if wanted.regions and (unplaced := sorted({row.provider for row in anywhere if not row.region})):
        notes.append(f"prices that name no region are left out: {', '.join(unplaced)}")
    asked = dict.fromkeys(request.name for request in (*wanted.gpus, *wanted.models) if request.name)
    for name in asked:
        if others := [other for other in gpus.variants(name) if other not in asked]:
            notes.append(f"`{name}` leaves out the slower {' and '.join(others)}, which --gpu must name")
    if not found:
        notes.append(f"nothing matches. {_no_match_hint(rows, anywhere, wanted)}".rstrip())
    return Prices(found, notes)


def _no_match_hint(rows: list[Listing], anywhere: list[Listing], wanted: Wanted) -> str:
    if over_limit := list(filter(replace(wanted, max_usd_hour=None).accepts, rows)):
        cheapest = format_usd(min(row.usd_hour for row in over_limit), "up")  # so that it works as the limit
        return f"Without --max-price, the cheapest is ${cheapest} an hour."
    if regions := sorted({row.region for row in anywhere if row.region}):
        return suggest(wanted.regions[0], regions)
    return "Give fewer filters."
