from datetime import datetime

import click

from dayfly.cli.options import clash, flags, json_option, list_option, repeated_option, storage_option
from dayfly.cli.since import since_option
from dayfly.cli.terminal import say, waiting
from dayfly.cli.views import json_list

_DEFAULT_LIMIT = 20


@click.command()
@list_option("--status", "STATUS", "Only these, like failed. `open`: not over yet, or with leftovers.")
@list_option("--name", "NAME", "Only runs of this job, or with this id. It may be a pattern, like 'tune*'.")
@repeated_option("--tag", "tags", "KEY[=VALUE]", "Only runs with this tag. Repeat it to ask for several.")
@list_option("--provider", "NAME", "Only runs that had a machine there.")
@since_option
@click.option("--limit", "-n", type=click.IntRange(min=1), metavar="N", help="Only the newest N.")
@click.option("--all", "everything", is_flag=True, help="Do not leave out older runs.")
@storage_option
@json_option
@json_list.without_gc()
def ls(
    status: list[str],
    name: list[str],
    tags: tuple[str, ...],
    provider: list[str],
    since: datetime | None,
    limit: int | None,
    everything: bool,
    storage: str | None,
) -> None:
    """List runs, newest first.

    By default, the table has the newest 20 and every open run, and --json has all runs.
    """
    from dayfly.cli.views import show
    from dayfly.cli.views.receipt import print_runs
    from dayfly.record import stores
    from dayfly.stacks.commands.ls import Filter, list_runs

    if limit and everything:
        raise clash("--limit", "--all")
    wanted = Filter.parse(status, name, tags, provider, since)
    most = limit or (None if everything or flags.json else _DEFAULT_LIMIT)
    with waiting("reading the records"):
        found = list_runs(stores.to_search(storage), show.Notes(), wanted, most, keep_open=not limit)
    if flags.json:
        json_list.write_json(found.receipts)
    else:
        print_runs(found.receipts, "No runs." if wanted == Filter() else "No runs match.")
    if found.more:
        of_them = f", {found.more_open:,} of them open" if found.more_open else ""
        say(f"{show.counted(found.more, 'more run')}{of_them}. --all lists every run.", err=flags.json)
