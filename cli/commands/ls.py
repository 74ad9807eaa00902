import click

from dayfly.cli.options import flags, json_option, storage_option
from dayfly.cli.terminal import waiting
from dayfly.cli.views import json_list


@click.command()
@storage_option
@json_option
@json_list.without_gc()
def ls(storage: str | None) -> None:
    """List runs, newest first."""
    from dayfly.cli.views import show
    from dayfly.cli.views.receipt import print_runs
    from dayfly.record import stores
    from dayfly.stacks import history

    write = json_list.write_json if flags.json else print_runs
    with waiting("reading the records"):
        receipts = history.receipts(stores.to_search(storage), show.Notes())
    write(receipts)
