"""Reads earlier runs and bench results, for `placement: measured` and `dayfly compare`."""

import contextlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from dayfly.components import registry
from dayfly.errors import DayflyError
from dayfly.market.offer import Offer
from dayfly.plan.speeds import Speeds, speeds_of
from dayfly.record import bench
from dayfly.record.bench import BenchResult
from dayfly.record.formats import Receipt
from dayfly.record.run_record import RunRecord
from dayfly.record.store import Store
from dayfly.report.reliability import Reliability, reliability
from dayfly.spec.model import JobSpec
from dayfly.stacks import history
from dayfly.stacks.reporter import Reporter


def reliability_of(
    runs: Sequence[tuple[RunRecord, Receipt]], save_seconds: float | None = None
) -> Reliability:
    def offers_of(record: RunRecord) -> Sequence[Offer]:
        with contextlib.suppress(DayflyError):
            return record.run.offers
        return ()

    with ThreadPoolExecutor(16) as pool:
        found = pool.map(offers_of, (record for record, receipt in runs if receipt.passed_over))
        offers = [offer for of_run in found for offer in of_run]
    return reliability([receipt for _, receipt in runs], offers, save_seconds)


def results(stores: Sequence[Store], reporter: Reporter) -> tuple[list[BenchResult], int]:
    """The bench results, and how many bad results or stores were skipped with a note."""
    found: list[BenchResult] = []
    problems: list[DayflyError] = []
    for store in stores:
        try:
            found += bench.results(store, problems.append)
        except DayflyError as error:
            if len(stores) == 1:
                raise
            problems.append(error)
    for problem in problems:
        reporter.note(f"skipped: {problem}")
    return found, len(problems)


def speeds(spec: JobSpec, offers: Sequence[Offer], offline: bool) -> tuple[Speeds | None, list[str]]:
    """What `placement: measured` goes by, and notes. Without results a job still runs, placed by price."""
    assert spec.storage
    by_price = "placed by price, not by measured speed"
    if offline and spec.storage.scheme != "file":
        return None, [f"{by_price}: only a launch, or a preview without --offline, reads the bench results"]
    store, quiet = Store(spec.storage), Reporter()
    try:
        found, skipped = results([store], quiet)
        made = speeds_of(spec.name, offers, found)
        if made:
            made = replace(made, past=reliability_of(history.read([store], quiet).runs))
    except DayflyError as error:
        return None, [f"{by_price}: {error.what}"]
    notes = [f"{skipped:,} of the bench results could not be read"] if skipped else []
    if not made:
        notes.append(f"{by_price}: `dayfly bench` has no results for these offers in this storage")
    return made, notes


def host_options(providers: Iterable[str]) -> dict[str, str]:
    """The providers that a spec must give a host, which their offers have as the region."""
    known = (name for name in providers if name in registry.NAMES)
    return {name: "host" for name in known if "host" in registry.provider(name).options.model_fields}
