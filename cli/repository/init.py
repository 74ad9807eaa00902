"""`dayfly init`: adds what a folder lacks to be a job, and changes nothing that is there."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from dayfly.cli import example_job
from dayfly.cli.repository import entry_points, requirements
from dayfly.cli.repository.command_job import script_of
from dayfly.cli.repository.entry_points import EntryPoint
from dayfly.cli.repository.requirements import Requirements
from dayfly.errors import UsageError
from dayfly.record import workdir
from dayfly.record.ignore_rules import IgnoreRules
from dayfly.spec import document
from dayfly.spec.load import load
from dayfly.stacks.prepare import scripts

_SPECS = ("job.yaml", "job.yml", "job.toml", "job.json", "dayfly-job.yaml")
_PULUMI = ("Pulumi.yaml", "Pulumi.yml", "__main__.py")
_LISTED = 8
_HEAD = """\
# yaml-language-server: $schema=./job.schema.json
name: {name}
provider: local           # or a cloud such as aws, with `gpu` and `storage`
# gpu: L4
# storage: s3://my-bucket/dayfly
limits:
  duration: 24h
  # budget: 20
# secrets: [WANDB_API_KEY]
"""


def add_job(given: Path, words: Sequence[str]) -> list[str]:
    """Returns the lines to print. `words` are the job's command, if the user gave one."""
    folder, files, lines = given.resolve(), example_job.files(), list[str]()
    code = entry_points.code_in(folder)
    present = spec_in(folder)
    if present and words:
        raise UsageError(
            f"{given / present} exists already", "Nothing was written. Put the command in its `run`."
        )
    name = present or ("dayfly-job.yaml" if os.path.lexists(folder / "job.yaml") else "job.yaml")
    example = files.pop("job.yaml")
    if present or code or words:
        del files["train.py"]
        files[".dayflyignore"] = "# Not uploaded, and no change to the job\njob.schema.json\n"
    else:
        files = {name: example} | files
    if not present and (code or words):
        needs = requirements.of(folder)
        entries = (
            [EntryPoint(script_of(words, folder))]
            if words
            else entry_points.ranked(folder, code, needs.programs)
        )
        if not entries:
            like = f"dayfly init {shlex.quote(str(given))} -- python my_script.py"
            hint = f"Nothing was written. Give the command, like `{like}`."
            raise UsageError(f"found no script that starts the training in {folder}", hint)
        needs = requirements.of(folder, entries[0].command)
        files = {name: _spec(folder, entries[0], needs)} | files
        rules, named = IgnoreRules(folder), (*needs.used, *needs.included, entries[0].file)
        needed = (one for one in named if one and not one.startswith("../"))
        files[".dayflyignore"] += "".join(f"!/{one}\n" for one in needed if rules.reason(folder / one, False))
        lines = _choices(entries, needs)
        if not needs.used and (outer := requirements.above(folder)):
            inner = shlex.quote(str(folder.relative_to(outer.parent)))
            lines.append(f"{os.path.relpath(outer, folder)} is outside this folder, so it is not used.")
            command = shlex.quote(f"cd {inner} && {entries[0].command}")
            lines.append(f"To use it, run this in {outer.parent}: dayfly init . -- {command}")
    files["Pulumi.yaml"] = files["Pulumi.yaml"].replace("job.yaml", name)
    if any(os.path.lexists(folder / one) for one in _PULUMI):  # half of ours would not work with the user's
        files = {one: text for one, text in files.items() if one not in _PULUMI}
    written = example_job.write(folder, files)
    place = "this folder" if given == Path() else given
    lines.insert(
        0, f"Wrote {', '.join(written)} in {place}." if written else f"Nothing is missing in {place}."
    )
    if present:
        lines.append(f"Kept {present} as it is.")
    try:
        job = load(given / name)
        scripts.require_among(job, lambda: workdir.listed(job.spec))
    except UsageError as error:
        lines.append(f"Before it can run: {error}")
    return [*lines, f"Next: dayfly run {shlex.quote(str(given / name))}"]


def spec_in(folder: Path) -> str | None:
    """The name of the folder's own spec file."""
    return next((name for name in _SPECS if _is_spec(folder / name)), None)


def _is_spec(file: Path) -> bool:
    """Another tool's job.yaml, such as one for Kubernetes, is not. A broken one may well be ours."""
    try:
        return file.is_file() and bool(
            document.read(file).data.keys() & {"run", "recipe", "function", "provider"}
        )
    except UsageError:
        return True


def _spec(folder: Path, entry: EntryPoint, needs: Requirements) -> str:
    lines = [f"python: {json.dumps(needs.python)}"] if needs.python else []
    if env := needs.env(*entry.import_path):
        lines += ["env:", *(f"  {name}: {_scalar(value)}" for name, value in env.items())]
    if len(needs.setup) > 1:
        lines += ["setup:", *(f"  - {_scalar(step)}" for step in needs.setup)]
    else:
        lines.append(f"setup: {_scalar(needs.setup[0])}" if needs.setup else "# setup: pip install torch")
    lines.append(f"run: {_scalar(entry.command)}")
    return _HEAD.format(name=_scalar(folder.name[:200] or "job")) + "\n".join(lines) + "\n"


def _scalar(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z][\w./= -]*(?<! )", text) and text.lower() != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())


def _choices(entries: Sequence[EntryPoint], needs: Requirements) -> list[str]:
    lines = [f"  run    {entries[0].command}"]
    if others := [entry.command for entry in entries[1:]]:
        lines.append(f"         also found: {_some(others)}")
    if needs.setup:
        reason = f" (for {' and '.join(needs.used)})" if needs.used else ""
        lines.append(f"  setup  {'; '.join(needs.setup)}{reason}")
    elif entries[0].command.startswith("uv run "):
        lines.append("  setup  none: uv installs the dependencies that the script lists")
    else:
        lines.append(
            "  setup  none: found no requirements for pip or uv. A cloud machine starts with no packages"
        )
    if needs.unused:
        lines.append(f"         also found: {_some(needs.unused)}")
    if needs.python:
        lines.append(f"  python {needs.python} (for requires-python)")
    return lines


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_LISTED]) + (
        f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    )
