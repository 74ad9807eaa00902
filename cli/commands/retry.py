from pathlib import Path
from typing import TYPE_CHECKING

import click

from dayfly.cli import options
from dayfly.cli.words import after_dashes

if TYPE_CHECKING:
    from dayfly.record.formats import FrozenRun
    from dayfly.record.run_record import RunRecord
    from dayfly.stacks.commands.retry import Changes

_NAMED_FILES = 5


@click.command()
@click.argument("run")
@after_dashes("[-- ARGS]", "The job's arguments go after `--`, like `{command} RUN -- --lr 0.1`.")
@options.repeated_option("--set", "settings", "KEY=VALUE", "Overrides `setup`, `run`, `env` or `recipe`.")
@click.option("--setup", is_flag=True, help="Run `setup` again, even if nothing that it names has changed.")
@click.option("--fresh", is_flag=True, help="Discard the run's files and snapshots, and start over.")
@options.env_file_option
@options.storage_option
@options.output_option
@options.json_option
@click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)  # it never asks
def retry(
    run: str,
    words: tuple[str, ...],
    settings: tuple[str, ...],
    setup: bool,
    fresh: bool,
    storage: str | None,
    output: str | None,
) -> int:
    """Send your changes to a held machine, and run the job again there.

    The job finds the files that it wrote before it failed. The command then follows it as `run` does.
    ARGS replace those of the launch, or its whole command if it had no spec file.
    """
    from dayfly.cli.billing import may_bill
    from dayfly.cli.launch import conclude
    from dayfly.cli.views.progress import Live
    from dayfly.stacks.commands.retry import changes_of, send
    from dayfly.stacks.engine.run_key import key_of
    from dayfly.stacks.runs import signals
    from dayfly.stacks.runs.loop import Lifecycle

    record = options.find_run(run, storage)
    overrides = _overrides(record, settings, words)
    with Live() as live:
        key = key_of(record, live)
        changes = changes_of(record, key, overrides, fresh)
        for text in (*changes.contents.notes, *_notes(changes)):
            live.note(text)
        lifecycle = Lifecycle(record, live)
        lifecycle.skip_logs(changes.attempt.attempt_id)
        lifecycle.detach_when_held(changes.number)
        send(record, key, changes, setup or bool(changes.setup_because), fresh, live)
        with (
            may_bill(f"dayfly destroy {record.run_id}"),
            signals.set_on_signal(lifecycle.cancel, record.run_id),
        ):
            receipt = lifecycle.watch()
    return conclude(record, receipt, output)


def _overrides(record: "RunRecord", settings: tuple[str, ...], words: tuple[str, ...]) -> dict[str, object]:
    from dayfly.cli.repository import command_job, requirements
    from dayfly.record import revisions
    from dayfly.stacks.commands.retry import files_on, held_attempt

    (attempt, _), run = held_attempt(record), revisions.latest(record)
    spec, folder = run.spec, Path(run.spec.workdir)
    given = _with_env_files(run, options.overrides_of([], [], settings))
    if record.run.source or not spec.run:
        return options.with_args(given, words)
    implied: dict[str, object] = dict(command_job.overrides_for(words, folder)) if words else {}
    needs = requirements.of(folder)
    if needs.setup and not spec.setup and files_on(record, attempt).keys().isdisjoint(needs.used):
        implied["setup"] = "\n".join(needs.setup)  # the fix is a new requirements file
    return implied | given


def _with_env_files(run: "FrozenRun", given: dict[str, object]) -> dict[str, object]:
    """Reads the run's env files again, unless others are given."""
    if options.flags.env_files or not run.env_files:
        return options.with_env_files(given, run.spec)
    options.flags.env_files = tuple(path for path in run.env_files.paths if Path(path).is_file())
    by_flags = {f"env.{name}" for name in run.spec.env if name not in run.env_files.names}
    by_flags &= set(run.source.overridden) if run.source else by_flags
    found = options.with_env_files(given, run.spec)
    return {key: value for key, value in found.items() if key in given or key not in by_flags}


def _notes(changes: "Changes") -> list[str]:
    from dayfly.cli.views.show import counted
    from dayfly.record.snapshots.new_code import note_on_stale
    from dayfly.spec.units import format_bytes

    def listed(names: list[str]) -> str:
        return ", ".join(names[:_NAMED_FILES]) + (", ..." if len(names) > _NAMED_FILES else "")

    notes = []
    if sent := sorted(changes.patch.files):
        notes.append(
            f"sending {counted(len(sent), 'file')}, {format_bytes(changes.patch.bytes)}: {listed(sent)}"
        )
    if changes.deleted:
        notes.append(f"deleting {counted(len(changes.deleted), 'file')}: {listed(list(changes.deleted))}")
    if changes.stale:
        notes.append(note_on_stale(changes.stale))
    if settings := [*changes.keys, *(f"the secret {name}" for name in changes.secrets)]:
        notes.append(f"changed in the spec: {', '.join(settings)}")
    if changes.setup_because:
        notes.append(f"`setup` runs again, since {changes.setup_because}")
    notes = notes or ["nothing has changed; running the job again as it is"]
    if changes.pinned:
        notes.append(f"taken from earlier flags, whatever the spec file says: {listed(list(changes.pinned))}")
    return notes
