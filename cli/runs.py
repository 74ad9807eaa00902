"""Commands that take a run: its id, or its record's URL."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dayfly.cli import bulk, pages, values
from dayfly.cli.options import flags, json_option, output_option, snapshot_option, storage_option, yes_option
from dayfly.cli.waiting import waiting
from dayfly.errors import DayflyError, UsageError

if TYPE_CHECKING:
    from dayfly.record.run_record import RunRecord


def run_argument(command: Callable[..., Any]) -> Callable[..., Any]:
    """RUN and --storage, passed on as one `record`."""

    @click.argument("run")
    @storage_option
    @functools.wraps(command)
    def found(run: str, storage: str | None, **rest: Any) -> Any:
        return command(find_run(run, storage), **rest)

    return found


def find_run(run: str, storage: str | None) -> "RunRecord":
    from dayfly.record import stores

    with waiting("looking for the run"):
        return stores.find(run, storage)


@click.command()
@click.argument("run", required=False)
@click.option("--all", "every", is_flag=True, help="Every open run, in place of RUN.")
@click.option("--once", is_flag=True, help="Relaunch or tear down what is due, and return. For cron.")
@storage_option
@output_option
@json_option
def watch(run: str | None, every: bool, once: bool, storage: str | None, output: str | None) -> int:
    """Follow a run to its end, tear it down and print the receipt.

    Ctrl-C only detaches: the job goes on.
    """
    from dayfly.cli import driving
    from dayfly.record import stores

    if every == bool(run):
        raise UsageError("`watch` takes either a run or --all", "`dayfly ls` lists the runs.")
    if run:
        return driving.watch(find_run(run, storage), output, once)
    if output:
        raise UsageError("--output fetches the artifacts of one run", "Name the run in place of --all.")
    return driving.watch_all(stores.to_search(storage), once)


@click.command()
@click.argument("run")
@storage_option
@click.option("--discard", is_flag=True, help="Also delete a volume that was kept for its unsaved outputs.")
@click.option("--if-exists", is_flag=True, help="Succeed if the run was never opened. For CI.")
@click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)  # it never asks
@json_option
def destroy(run: str, storage: str | None, discard: bool, if_exists: bool) -> int:
    """Cancel if need be, save what can be saved, and tear down. Safe to repeat."""
    from dayfly.cli import driving, show
    from dayfly.record import stores

    try:
        record = find_run(run, storage)
    except stores.NoSuchRunError as error:
        if not if_exists:
            raise
        show.answer(None, f"Nothing to destroy: {error.what}.")
        return 0
    return driving.destroy(record, discard)


@click.command()
@run_argument
@pages.html_option
@json_option
def status(record: "RunRecord", html: Path | None) -> int:
    """Print a run's receipt as it stands."""
    from dayfly.cli import receipt_view
    from dayfly.plan.receipt import standing
    from dayfly.record.formats import now

    receipt = standing(record, now())
    if html:
        pages.run(html, record, receipt)
    receipt_view.receipt(receipt, receipt_view.what_next(record, receipt))
    return 5 if receipt.leftovers else 0


@click.command()
@storage_option
@json_option
@bulk.no_collections()
def ls(storage: str | None) -> None:
    """List runs, newest first."""
    from dayfly.cli import receipt_view, show
    from dayfly.record import stores
    from dayfly.stacks import history

    write = bulk.write_json if flags.json else receipt_view.listing
    with waiting("reading the records"):
        receipts = history.receipts(stores.to_search(storage), show.Notes())
    write(receipts)


@click.command()
@run_argument
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the run ends.")
def logs(record: "RunRecord", follow: bool) -> None:
    """Print a run's output."""
    from dayfly.cli import show
    from dayfly.stacks import history

    chunks = filter(None, history.logs(record, follow))
    with waiting("waiting for the job's first output"):
        first = next(chunks, b"")
    show.log(itertools.chain([first], chunks))


@click.command()
@click.argument("run")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--checkpoints", is_flag=True, help="Fetch the checkpoint folder in place of the artifacts.")
@snapshot_option
@click.option("--overwrite", is_flag=True, help="Replace a file that differs, with no NAME.~1~ kept.")
@storage_option
@json_option
def fetch(
    run: str, folder: Path, checkpoints: bool, snapshot: int | None, overwrite: bool, storage: str | None
) -> None:
    """Download a run's artifacts and verify them."""
    from dayfly.cli import driving, show
    from dayfly.plan.receipt import standing
    from dayfly.record import formats

    record = find_run(run, storage)
    written = driving.fetch_to(record, folder, checkpoints, snapshot, overwrite)
    if not written and (state := standing(record, formats.now()).status) not in formats.FINAL:
        raise DayflyError(
            f"the run is {state} and has stored nothing yet", f"`dayfly watch {run}` waits for it."
        )
    show.answer({"run_id": record.run_id, "files": [str(path) for path in written]}, None)


@click.command()
@click.argument("run", required=False)
@click.option(
    "--older-than", type=values.SECONDS, help="Every run that ended this long ago, like 30d, in place of RUN."
)
@click.option(
    "--checkpoints-only", is_flag=True, help="Only the snapshots: keep the logs, artifacts and receipt."
)
@click.option("--dry-run", is_flag=True, help="Only say what would be freed.")
@click.option("--force", is_flag=True, help="Even if a Pulumi stack of your own still names the run.")
@storage_option
@yes_option
@json_option
def rm(
    run: str | None,
    older_than: int | None,
    checkpoints_only: bool,
    dry_run: bool,
    force: bool,
    storage: str | None,
    yes: bool,
) -> int:
    """Delete a finished run's logs, artifacts, snapshots and receipt."""
    from dayfly.cli import freeing
    from dayfly.record import stores

    if (run is None) == (older_than is None):
        raise UsageError("`rm` takes either a run or --older-than", "`dayfly ls` lists the runs.")
    if force and (run is None or checkpoints_only):
        raise UsageError("--force deletes the whole record of one run", "Leave it out, or give only the run.")
    if older_than is not None:
        return freeing.older(stores.to_search(storage), older_than, checkpoints_only, dry_run, yes)
    freeing.one(find_run(run or "", storage), checkpoints_only, dry_run, force, yes)
    return 0
