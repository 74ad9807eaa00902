"""Flags, arguments and value types that several commands share."""

import functools
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from dayfly.cli.terminal import say, waiting
from dayfly.cli.words import after_dashes
from dayfly.errors import UsageError

if TYPE_CHECKING:
    from dayfly.record.run_record import RunRecord
    from dayfly.spec.load import Job
    from dayfly.spec.model import JobSpec


@dataclass
class Flags:
    """Flags that code outside the command's function reads, through the global `flags`."""

    json: bool = False
    debug: bool = False
    policy: str | None = None
    env_files: tuple[str, ...] = ()
    output: str | None = None
    trial: bool = False


flags = Flags()
_LIST_KEYS = ("provider", "gpu", "regions", "secrets", "outputs")
C = TypeVar("C", bound=Callable[..., Any])


class _Unit(click.ParamType):  # type: ignore[type-arg]  # Click 8.2 takes no argument here
    """A value that is written as in a job spec. `parser` names a function in `dayfly.spec.units`."""

    def __init__(self, name: str, parser: str, if_zero: str | None = None) -> None:
        self.name, self._parser, self._if_zero = name, parser, if_zero

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        from dayfly.spec import units  # it loads pydantic, which `--help` must not wait for

        where = param.opts[0] if param else None
        try:
            amount = getattr(units, self._parser)(value)
        except ValueError as error:
            raise UsageError(str(error), where=where) from None
        if self._if_zero and not amount:
            raise UsageError(self._if_zero, where=where)
        return amount


USD = _Unit("usd", "parse_usd")
HOURLY_USD = _Unit("usd", "parse_hourly_usd")
BUDGET = _Unit("usd", "parse_usd", if_zero="it must be more than 0. Give US dollars, like `--budget 20`.")
SECONDS = _Unit("duration", "parse_duration")
GIGABYTES = _Unit("size", "parse_gigabytes")
PATH = click.Path(path_type=Path)


def _global_option(*names: str, **settings: Any) -> Callable[[C], C]:
    """An option whose value is stored in `flags` instead of being passed to the command."""

    def store(_context: click.Context, option: click.Parameter, value: object) -> None:
        if value != getattr(Flags, str(option.name)):  # --debug may already be set, before the command
            setattr(flags, str(option.name), value)

    return click.option(*names, expose_value=False, callback=store, **settings)


def _refuse_json(_context: click.Context, _option: click.Parameter, value: bool) -> bool:
    if value and flags.json:
        raise clash("--csv", "--json")
    return value


def _note_output(_context: click.Context, _option: click.Parameter, value: str | None) -> str | None:
    flags.output = value
    return value


def clash(flag: str, other: str) -> UsageError:
    return UsageError(f"{flag} and {other} exclude each other", "Give one of them.")


_eager_flag = functools.partial(_global_option, is_flag=True, is_eager=True)
debug_option = _eager_flag("--debug", help="Show tracebacks and the engine's output.")
json_option = _eager_flag("--json", help="Print one JSON document; other output goes to stderr.")
_CSV_HELP = "Print a CSV table; other output goes to stderr."
csv_option = click.option("--csv", "as_csv", is_flag=True, callback=_refuse_json, help=_CSV_HELP)
storage_option = click.option("--storage", metavar="URL", help="A bucket or folder that holds the records.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
snapshot_option = click.option(
    "--snapshot",
    type=click.IntRange(min=1),
    metavar="N",
    help="Use this snapshot instead of the newest. `dayfly status` lists them.",
)
output_option = click.option(
    "--output",
    "-o",
    metavar="DIR",
    callback=_note_output,
    help="Fetch the artifacts here after the teardown.",
)
policy_option = _global_option(
    "--policy", metavar="FILE", help="Use this policy instead of any dayfly-policy.yaml."
)
env_file_option = _global_option(
    "--env-file", "env_files", metavar="FILE", multiple=True, help="Lines of NAME=VALUE, for secrets and env."
)
trial_option = _global_option(
    "--trial", is_flag=True, help="Try the job with little data, few steps and a small budget."
)
replace_option = click.option(
    "--replace", is_flag=True, help="If an open run of this name has a different job, cancel it."
)
unattended_option = click.option(
    "--allow-unattended", is_flag=True, help="Allow a machine that cannot end its own bill."
)
job_words = after_dashes(
    "[-- ARGS or COMMAND]",
    "A command, or a job's own arguments, go after `--`, like `{command} -- python train.py --lr 0.1`.",
)
budget_option = click.option("--budget", type=BUDGET, help="The limit for all the runs together.")


def repeated_option(name: str, parameter: str, metavar: str, text: str, **settings: Any) -> Callable[[C], C]:
    return click.option(name, parameter, metavar=metavar, multiple=True, help=text, **settings)


def list_option(name: str, metavar: str, text: str) -> Callable[[C], C]:
    """A flag that takes a list, either separated by commas or by repeating the flag."""

    def items(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> list[str]:
        return [item for value in given for item in split_list(value)]

    return click.option(name, metavar=f"{metavar},...", multiple=True, callback=items, help=text)


def job_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The flags of every command that takes a job. Those that change its spec are passed as `overrides`."""

    @list_option("--provider", "NAME", "Overrides the spec's `provider`.")
    @list_option("--gpu", "GPU", "Overrides the spec's `gpu`, like H100:8.")
    @repeated_option("--set", "settings", "KEY=VALUE", "Overrides any key, like limits.budget=5.")
    @click.option("--hold", type=SECONDS, help="Keep a failed job's machine this long. It sets limits.hold.")
    @click.option("--stack", metavar="NAME", help="The run's name. Default: the job's, plus a random suffix.")
    @env_file_option
    @policy_option
    @storage_option
    @json_option
    @functools.wraps(command)
    def changed(
        provider: list[str], gpu: list[str], settings: tuple[str, ...], hold: int | None, **rest: Any
    ) -> Any:
        if hold is not None:
            settings += (f"limits.hold={hold}s",)
        return command(overrides=overrides_of(provider, gpu, settings), **rest)

    return changed


def job_argument(command: Callable[..., Any]) -> Callable[..., Any]:
    """JOB and its arguments, or a command in its place, and the flags that change it: one loaded `job`."""

    @click.argument("job", required=False)
    @job_words
    @job_options
    @trial_option
    @functools.wraps(command)
    def loaded(job: str | None, words: tuple[str, ...], overrides: dict[str, object], **rest: Any) -> Any:
        return command(load_job(job, overrides, words), **rest)

    return loaded


def run_argument(command: Callable[..., Any]) -> Callable[..., Any]:
    """RUN, which is an id or a record's URL, and --storage, passed on as one `record`."""

    @click.argument("run")
    @storage_option
    @functools.wraps(command)
    def found(run: str, storage: str | None, **rest: Any) -> Any:
        return command(find_run(run, storage), **rest)

    return found


def find_run(run: str, storage: str | None, exact: bool = False) -> "RunRecord":
    from dayfly.record import stores

    with waiting("looking for the run"):
        record = stores.find(run, storage, exact)
    if record.run_id.startswith(f"{run}-"):
        say(f"dayfly: `{run}` means its newest run, {record.run_id}", err=True)
    return record


def load_job(path: str | None, overrides: dict[str, object], words: Sequence[str] = ()) -> "Job":
    """`words` are the `args` of the job in `path`. With no path, they are the job's command."""
    from dayfly.spec.load import load

    if path is None:
        from dayfly.cli.repository.command_job import job_of

        spec, overrides = job_of(words, overrides)
        job = load(spec, with_env_files(overrides, spec), policy=flags.policy)
        job.document.name = "command line"
        return job
    program = path.partition(" ")[0]
    if program and "/" not in program and not Path(path).exists() and shutil.which(program):
        hint = "A command and its arguments go after `--`, like `dayfly run -- python train.py`."
        raise UsageError(f"`{program}` is a program, not a job", hint)
    return load(path, with_env_files(with_args(overrides, words), path), policy=flags.policy)


def with_args(overrides: dict[str, object], words: Sequence[str]) -> dict[str, object]:
    return overrides | {"args": list(words)} if words else overrides


def with_env_files(
    overrides: dict[str, object], job: "str | dict[str, object] | JobSpec"
) -> dict[str, object]:
    """Adds the variables of --env-file to `overrides`, where `--set` wins, and loads the job's secrets."""
    if not flags.env_files:
        return overrides
    from dayfly.spec import env_file
    from dayfly.spec.load import as_written

    if isinstance(job, str | dict):
        spec = as_written(job, overrides).spec
        secrets = spec.secrets
    else:
        spec, secrets = job, (*job.secrets, *cast(list[str], overrides.get("secrets", [])))
    found = env_file.use(flags.env_files, (*secrets, *spec.agent_variables), spec.env)
    if found.left_out:
        hint = "A credential is sent only if `secrets` names it."
        say(f"dayfly: --env-file: not sent to the job: {', '.join(found.left_out)}. {hint}", err=True)
    return {f"env.{name}": value for name, value in found.env.items()} | overrides


def overrides_of(provider: list[str], gpu: list[str], settings: tuple[str, ...]) -> dict[str, object]:
    from dayfly.spec.text import key_path

    overrides: dict[str, object] = {"trial.enabled": True} if flags.trial else {}
    for setting in settings:
        key, found, value = setting.partition("=")
        if not (found and key):
            raise UsageError(f"`--set {setting}` is not KEY=VALUE", "Write it like `--set limits.budget=5`.")
        key = ".".join(key_path(key))
        overrides[key] = split_list(value) if key in _LIST_KEYS else value
    return overrides | {key: value for key, value in (("provider", provider), ("gpu", gpu)) if value}


def split_list(text: str) -> list[str]:
    inner = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    return [item.strip().strip("'\"") for item in inner.split(",") if item.strip()]
