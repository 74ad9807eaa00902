from pathlib import Path

import click

from dayfly.cli.options import SECONDS, json_option, list_option, storage_option
from dayfly.cli.terminal import waiting
from dayfly.cli.views import html_page
from dayfly.errors import UsageError, suggest


@click.command()
@list_option("--provider", "NAME", "Compare only these providers.")
@click.option("--workload", metavar="NAME", help="mlp, transformer or a job's name. Default: the newest.")
@click.option("--baseline", metavar="SPEED", help="Samples a minute, or a provider. Default: the slowest.")
@click.option("--epoch-samples", type=click.IntRange(1, 10**15), metavar="N", help="The samples in an epoch.")
@click.option(
    "--weight",
    "--weights",
    "weights",
    metavar="NAME=PERCENT",
    multiple=True,
    help="A criterion's weight, like throughput=60.",
)
@click.option("--answers", metavar="FILE", help="Your questionnaire. Default: dayfly-providers.yaml here.")
@click.option("--questionnaire", "wants_blank", is_flag=True, help="Print a questionnaire to fill in.")
@click.option("--save-time", type=SECONDS, help="How long a checkpoint pauses your training.")
@html_page.html_option
@storage_option
@json_option
def compare(
    provider: list[str],
    workload: str | None,
    baseline: str | None,
    epoch_samples: int | None,
    weights: tuple[str, ...],
    answers: str | None,
    wants_blank: bool,
    save_time: int | None,
    html: Path | None,
    storage: str | None,
) -> None:
    """Rank providers by their benches and past runs.

    It names a primary and a fallback.
    """
    from dayfly.cli.views import show
    from dayfly.cli.views.compare import text
    from dayfly.components import registry
    from dayfly.record import formats, stores
    from dayfly.report.compare import build, scores
    from dayfly.spec import questionnaire
    from dayfly.stacks import history
    from dayfly.stacks.prepare import past_runs

    names = list(dict.fromkeys(map(str.lower, provider)))
    for name in names:
        if name not in registry.NAMES:
            raise UsageError(f"`{name}` is not a provider", suggest(name, registry.NAMES), "--provider")
    if wants_blank:
        blank = questionnaire.blank(names or registry.NAMES)
        return show.answer({"questionnaire": blank}, blank)
    file, changes = questionnaire.find(answers), questionnaire.weights_of(weights)
    filled = questionnaire.read(file, registry.NAMES) if file else questionnaire.Questionnaire()
    save_seconds = None if save_time is None else max(save_time, 1)
    searched = stores.to_search(storage)
    with waiting("reading the records"):
        results, skipped = past_runs.results(searched, show.Notes())
        past = history.read(searched, show.Notes())
    options = build.Options(
        providers=names,
        workload=workload,
        baseline=baseline,
        samples_per_epoch=epoch_samples,
        weights=scores.weights(filled.weights, changes),
        answers=filled.providers,
        host_options=past_runs.host_options({one.machine.provider for one in results}),
    )
    receipts = [receipt for _, receipt in past.runs]
    found = build.compare(results, receipts, past_runs.reliability_of(past.runs, save_seconds), options)
    notes = list(found.notes)
    if found.rows and not file:
        notes.append(f"To give answers: dayfly compare --questionnaire > {questionnaire.NAME}")
    if skipped := skipped + past.skipped:
        notes.append(f"INCOMPLETE: {skipped:,} of the results, records or stores could not be read.")
    found = found.model_copy(update={"notes": tuple(notes)})
    if html:
        from dayfly.report.pages.comparison import page

        html_page.write(html, page(found, formats.now()))
    return show.answer(found.model_dump(mode="json"), text(found))
