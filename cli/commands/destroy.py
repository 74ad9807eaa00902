import click

from dayfly.cli.options import find_run, json_option, storage_option


@click.command()
@click.argument("run")
@storage_option
@click.option("--discard", is_flag=True, help="Also delete a volume that was kept for its unsaved outputs.")
@click.option("--if-exists", is_flag=True, help="Succeed if the run was never opened. For CI.")
@click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)  # it never asks
@json_option
def destroy(run: str, storage: str | None, discard: bool, if_exists: bool) -> int:
    """Cancel a run, save what can be saved, and tear it down. Safe to repeat."""
    from dayfly.cli.views import show
    from dayfly.cli.views.progress import Live
    from dayfly.cli.views.receipt import print_receipt, what_next
    from dayfly.record import stores
    from dayfly.stacks.runs import signals
    from dayfly.stacks.runs.loop import Lifecycle

    try:
        record = find_run(run, storage)
    except stores.NoSuchRunError as error:
        if not if_exists:
            raise
        show.answer(None, f"Nothing to destroy: {error.what}.")
        return 0
    with Live() as live:
        lifecycle = Lifecycle(record, live)
        with signals.set_on_signal(lifecycle.cancel, record.run_id):
            receipt = lifecycle.destroy(discard)
    print_receipt(receipt, what_next(record, receipt))
    return 5 if receipt.leftovers else 0
