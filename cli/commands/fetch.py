from pathlib import Path

import click

from dayfly.cli.options import PATH, find_run, json_option, snapshot_option, storage_option
from dayfly.errors import DayflyError, UsageError


@click.command()
@click.argument("run")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--checkpoints", is_flag=True, help="Fetch the checkpoint folder instead of the artifacts.")
@click.option(
    "--only",
    metavar="PATTERN",
    multiple=True,
    help="Fetch only what this gitignore pattern matches, also under checkpoints/. Repeatable.",
)
@click.option("--follow", "-f", is_flag=True, help="Keep the files current until the run ends.")
@snapshot_option
@click.option("--overwrite", is_flag=True, help="Keep no NAME.~1~ backup of a file that differs.")
@storage_option
@json_option
def fetch(
    run: str,
    folder: Path,
    checkpoints: bool,
    only: tuple[str, ...],
    follow: bool,
    snapshot: int | None,
    overwrite: bool,
    storage: str | None,
) -> None:
    """Download a run's artifacts and verify them."""
    from dayfly.cli.downloads import fetch_to, follow_to
    from dayfly.cli.views import show
    from dayfly.plan.receipt import current_receipt
    from dayfly.record import formats
    from dayfly.record.selection import Selection

    if follow and snapshot is not None:
        raise UsageError("--follow takes the newest files, and --snapshot older ones", "Keep one of them.")
    selection, record = Selection(only), find_run(run, storage)
    if follow:
        written = follow_to(record, folder, checkpoints, overwrite, selection)
    else:
        written = fetch_to(record, folder, checkpoints, snapshot, overwrite, selection)
    if not written and (state := current_receipt(record, formats.now()).status) not in formats.FINAL:
        hint = f"`dayfly watch {run}` waits for it."
        raise DayflyError(f"the run is {state} and has stored nothing yet", hint)
    show.answer({"run_id": record.run_id, "files": [str(path) for path in written]}, None)
