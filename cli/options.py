"""Flags that several commands share."""

import functools
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from dayfly.cli import values
from dayfly.errors import DayflyError, UsageError

if TYPE_CHECKING:
    from dayfly.spec.load import Job
    from dayfly.spec.model import JobSpec


@dataclass
class Flags:
    json: bool = False
    debug: bool = False
    policy: str | None = None
    env_files: tuple[str, ...] = ()
    trial: bool = False


flags = Flags()
C = TypeVar("C", bound=Callable[..., Any])


def _remember(_context: click.Context, option: click.Parameter, value: bool) -> None:
    if value:
        setattr(flags, str(option.name), True)


def _keep(_context: click.Context, option: click.Parameter, value: object) -> None:
    setattr(flags, str(option.name), value)


def _kept(*names: str, **settings: Any) -> Callable[[C], C]:
    """An option that goes to `flags`, and not to the command."""
    return click.option(*names, expose_value=False, callback=_keep, **settings)


def _flag(name: str, text: str) -> Callable[[C], C]:
    return click.option(name, is_flag=True, expose_value=False, is_eager=True, callback=_remember, help=text)


debug_option = _flag("--debug", "Show tracebacks and the engine's output.")
json_option = _flag("--json", "Print one JSON document; all else goes to stderr.")
storage_option = click.option("--storage", metavar="URL", help="A bucket or folder that holds the records.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
_LISTS = ("provider", "gpu", "regions", "secrets", "outputs")
snapshot_option = click.option(
    "--snapshot",
    type=click.IntRange(min=1),
    metavar="N",
    help="An older snapshot. `dayfly status` lists them.",
)
output_option = click.option(
    "--output", "-o", metavar="DIR", help="Fetch the artifacts here after the teardown."
)
policy_option = _kept("--policy", metavar="FILE", help="In place of the dayfly-policy.yaml files around.")
env_file_option = _kept(
    "--env-file", "env_files", metavar="FILE", multiple=True, help="Lines of NAME=VALUE, for secrets and env."
)
trial_option = _kept("--trial", is_flag=True, help="A small sample, few steps and a tight budget.")
replace_option = click.option("--replace", is_flag=True, help="Cancel an open run of this name that differs.")
unattended_option = click.option(
    "--allow-unattended", is_flag=True, help="Leave a machine that cannot end its own bill unwatched."
)
budget_option = click.option("--budget", type=values.BUDGET, help="For all the runs together.")


def list_option(name: str, metavar: str, text: str) -> Callable[[C], C]:
    """Passes on one list, whether commas part its items or the flag is repeated."""

    def items(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> list[str]:
        return [item for value in given for item in listed(value)]

    return click.option(name, metavar=f"{metavar},...", multiple=True, callback=items, help=text)


def job_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The flags of every command that takes a job. Those that change its spec go on as `overrides`."""

    @list_option("--provider", "NAME", "In place of the spec's.")
    @list_option("--gpu", "GPU", "In place of the spec's, like H100:8.")
    @click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Like limits.budget=5.")
    @click.option("--stack", metavar="NAME", help="The run's name. Default: the job's, plus a random suffix.")
    @env_file_option
    @policy_option
    @storage_option
    @json_option
    @functools.wraps(command)
    def changed(provider: list[str], gpu: list[str], settings: tuple[str, ...], **rest: Any) -> Any:
        return command(overrides=overrides_of(provider, gpu, settings), **rest)

    return changed


def job_argument(command: Callable[..., Any]) -> Callable[..., Any]:
    """JOB and the flags that change it, passed on as one loaded `job`."""

    @click.argument("job")
    @job_options
    @trial_option
    @functools.wraps(command)
    def loaded(job: str, overrides: dict[str, object], **rest: Any) -> Any:
        return command(load_job(job, overrides), **rest)

    return loaded


def load_job(path: str, overrides: dict[str, object]) -> "Job":
    from dayfly.spec.load import load

    return load(path, with_env_files(overrides, path), policy=flags.policy)


def with_env_files(
    overrides: dict[str, object], job: "str | dict[str, object] | JobSpec"
) -> dict[str, object]:
    """Adds what --env-file gives to the job's `env`, and keeps its secrets ready. `--set` wins."""
    if not flags.env_files:
        return overrides
    from dayfly.spec import env_file
    from dayfly.spec.load import as_written

    if isinstance(job, str | dict):
        spec = as_written(job, overrides).spec
        secrets = spec.secrets
    else:
        spec, secrets = job, (*job.secrets, *cast(list[str], overrides.get("secrets", [])))
    found = env_file.use(flags.env_files, (*secrets, *spec.input_variables), spec.env)
    if found.left_out:
        say(
            f"dayfly: --env-file: not sent to the job: {', '.join(found.left_out)}. "
            "A credential goes only if `secrets` names it.",
            err=True,
        )
    return {f"env.{name}": value for name, value in found.env.items()} | overrides


def overrides_of(provider: list[str], gpu: list[str], settings: tuple[str, ...]) -> dict[str, object]:
    from dayfly.spec.text import key_path

    overrides: dict[str, object] = {"trial.enabled": True} if flags.trial else {}
    for setting in settings:
        key, found, value = setting.partition("=")
        if not (found and key):
            raise UsageError(f"`--set {setting}` is not KEY=VALUE", "Write it like `--set limits.budget=5`.")
        key = ".".join(key_path(key))
        overrides[key] = listed(value) if key in _LISTS else value
    overrides |= {key: value for key, value in (("provider", provider), ("gpu", gpu)) if value}
    return overrides


def listed(text: str) -> list[str]:
    inner = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    return [item.strip().strip("'\"") for item in inner.split(",") if item.strip()]


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise UsageError("there is no terminal to ask for a go-ahead", "Add --yes.")
    click.echo(f"{question} [y/N] ", nl=False, err=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise click.Abort


def say(text: str | bytes, err: bool = False, nl: bool = True) -> bool:
    """False once the reader is gone. That must change neither a teardown nor an exit code."""
    try:
        click.echo(text, err=err, nl=nl)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2 if err else 1)
        return False
    return True


def say_error(error: Exception | str) -> None:
    say(f"error: {printable(str(error))}", err=True)


def error_document(error: DayflyError) -> dict[str, object]:
    return {"error": {"what": error.what, "where": error.where, "hint": error.hint}}


def printable(text: str) -> str:
    """Without the escapes and control characters that would let a job's text drive the terminal."""
    if text.isprintable():
        return text
    text = re.sub(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))", "", text)
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "", text)
