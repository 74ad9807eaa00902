from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dayfly.cli.options import PATH, flags, json_option
from dayfly.cli.terminal import say
from dayfly.errors import UsageError

if TYPE_CHECKING:
    from dayfly.spec.importers.to_yaml import Imported


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--output",
    "-o",
    metavar="JOB",
    type=PATH,
    help="Write the spec to a new file, with paths relative to that file.",
)
@json_option
def import_(file: Path, output: Path | None) -> None:
    """Print the job spec for a SkyPilot or dstack task file.

    What cannot carry over is listed in its comments and on stderr.
    """
    from dayfly.cli.views import show
    from dayfly.spec.importers import import_task

    imported = import_task(file, output.resolve().parent if output else None)
    imported = _noting_if_invalid(_without_unfit_providers(imported))
    text = imported.yaml()
    if output:
        _write(output, text)
    if flags.json:
        notes = [asdict(note) for note in imported.notes]
        show.document({"format": imported.tool.lower(), "spec": imported.spec, "yaml": text, "notes": notes})
    elif not output:
        say(text.encode(), nl=False)  # a spec is UTF-8 in any locale
    for line in imported.report():
        say(line, err=True)
    if output:
        say(f"Wrote {output}.", err=True)


def _without_unfit_providers(imported: "Imported") -> "Imported":
    """SkyPilot and dstack skip a cloud that cannot run the task, but dayfly refuses a spec that lists it."""
    from dayfly.components import registry

    spec = imported.spec
    if isinstance(spec["provider"], str):
        return imported
    lacking = {}
    for traits in (registry.provider(name).traits for name in spec["provider"]):
        if spec.get("market") == "spot" and "spot" not in traits.markets:
            lacking[traits.name] = f"There are no spot machines on {traits.name}."
        elif "nodes" in spec and not traits.joins_nodes:
            lacking[traits.name] = f"dayfly cannot join several nodes on {traits.name}."
    if kept := [name for name in spec["provider"] if name not in lacking]:
        imported = replace(imported, spec=spec | {"provider": kept})
        for why in lacking.values():
            imported = imported.noting("dropped", why)
    return imported


def _noting_if_invalid(imported: "Imported") -> "Imported":
    from dayfly.spec.document import Document, as_text
    from dayfly.spec.load import Job
    from dayfly.spec.model import JobSpec
    from dayfly.spec.validation_errors import validated
    from dayfly.stacks.prepare.validate import validate_job

    document = Document(imported.file, as_text(imported.spec, imported.file))
    try:
        validate_job(Job(validated(JobSpec, document.data, document), document))
    except UsageError as error:
        why = f"`dayfly validate` refuses this job: {error.what}. {error.hint or ''}".strip()
        return imported.noting("changed", why)
    return imported


def _write(path: Path, text: str) -> None:
    if path.suffix.lower() in (".json", ".toml"):
        raise UsageError("the spec is written as YAML", "Give a name that ends in .yaml.", str(path))
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise UsageError("it exists already", "Remove it, or give another name.", str(path)) from None
    except OSError as error:
        raise UsageError(f"cannot write it: {error.strerror}", "Give another --output.", str(path)) from None
