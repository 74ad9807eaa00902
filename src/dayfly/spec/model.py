"""The job spec. Values reach these models as the text that the user typed."""

# ruff: noqa: RUF012 (pydantic copies defaults)

import contextlib
import re
from decimal import Decimal
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from dayfly.errors import suggest
from dayfly.market.gpus import GpuRequest
from dayfly.market.offer import Market
from dayfly.spec.aws_login import AwsLogin
from dayfly.spec.bench import Bench
from dayfly.spec.recipes import Dpo, Grpo, Sft, of_its_kind
from dayfly.spec.section import Section, ShortSection, Word, lower, with_folded_keys
from dayfly.spec.text import MAX_ENV_BYTES
from dayfly.spec.units import Gigabytes, HourlyUsd, Seconds, SecondsOrNever, Usd

T = TypeVar("T")


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"`{text}` is not allowed here. {rule}")
        return text

    return AfterValidator(check)


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _script(value: object) -> object:
    if not isinstance(value, list):
        return value
    if not all(isinstance(line, str) for line in value):
        raise ValueError("each line must be text. Put quotes around a line that contains `: `.")
    return "\n".join(value)


def _env_name(name: str) -> str:
    if name.startswith("DAYFLY_"):
        raise ValueError(f"`{name}` starts with DAYFLY_, which is reserved. Choose another name.")
    if name == "PATH":
        raise ValueError("`PATH` would hide the job's environment. In `run`, write `export PATH=DIR:$PATH`.")
    return name


def _key_variable(name: str) -> str:
    # The text is not repeated, since it may be the key itself.
    if not re.fullmatch(r"(?!A[KS]IA[A-Z0-9]{16}$)[A-Z_][A-Z0-9_]{0,99}", name):
        hint = "Give one like `DATA_KEY` or `SLACK_WEBHOOK`, in capitals and with no `$`, never its value."
        raise ValueError(f"this is not a variable's name. {hint}")
    return name


def _gpu(text: str) -> str:
    model, colon, count = text.partition(":")
    if model.strip().lower() != "auto":
        return str(GpuRequest.parse(text))
    if colon and not re.fullmatch(r"[1-9][0-9]{0,2}", count.strip()):
        raise ValueError(f"`{text}` needs a GPU count of 1 or more. Did you mean `auto`?")
    return f"auto{colon}{count.strip()}"


def _env_value(text: str) -> str:
    if len(text.encode()) > MAX_ENV_BYTES:
        raise ValueError(f"the value is over the limit of {MAX_ENV_BYTES:,} bytes. Put it in a file.")
    return text


def _pattern(text: str) -> str:
    from pathspec import GitIgnoreSpec

    sign, path = ("!", text[1:]) if text.startswith("!") else ("", text)
    if path.startswith(("~", "$")) or ".." in path.split("/"):
        raise ValueError(f"`{text}` is not in the workdir. Give a pattern like `out/` or `*.png`.")
    if re.search(r"\{.*,.*\}|, |,\*|/,", path):
        raise ValueError(f"`{text}` would be read as one name. Give a list, with each pattern by itself.")
    if re.search(r"\\\w", path):
        raise ValueError(f"`{text}` has a backslash. Put `/` between folders.")
    # Git would take `.` for a folder's name.
    text = sign + ("*" if path in (".", "./") else re.sub(r"^\./", "/", path))
    with contextlib.suppress(ValueError, re.error):
        patterns = GitIgnoreSpec.from_lines([text], backend="simple").patterns
        if any(one.include is not None for one in patterns):
            return text
    raise ValueError(f"`{text}` is not a pattern that can match. Give one like `out/` or `*.png`.")


_FOLDED = BeforeValidator(lambda value: with_folded_keys(value) if isinstance(value, dict) else value)
_ONE_OR_MORE = {"type": ["string", "array"], "items": {"type": "string"}}
Many = Annotated[tuple[T, ...], BeforeValidator(_listed), WithJsonSchema(_ONE_OR_MORE)]
Scalar = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
Script = Annotated[str, Field(min_length=1), BeforeValidator(_script), WithJsonSchema(_ONE_OR_MORE)]
EnvName = Annotated[
    str,
    _matching(r"[A-Za-z_][A-Za-z0-9_]*", "A variable's name has letters, digits and `_`."),
    AfterValidator(_env_name),
]
KeyVariable = Annotated[str, AfterValidator(_key_variable)]
_INPUT_NAME, _FUNCTION = r"\w[\w.-]{0,99}", r"(?!/|(.*/)?\.\./).+\.(?i:py):[^\W\d]\w*"
InputName = Annotated[str, _matching(_INPUT_NAME, "An input's name has letters, digits, `.`, `_`, `-`.")]
Function = Annotated[str, _matching(_FUNCTION, "Give a script in the workdir, like `train.py:main`.")]
Endpoint = Annotated[str, _matching(r"https?://[^\s@]+", "Give an address like `https://host`.")]
Image = Annotated[str, _matching(r"\w[\w.:/@-]{0,500}", "Give an image like `ubuntu:24.04`.")]
CudaVersion = Annotated[Scalar, _matching(r"[1-9][0-9](\.[0-9])?", "Give a version like `12.8`.")]
PythonVersion = Annotated[Scalar, _matching(r"3\.[0-9]{1,2}(\.[0-9]{1,2})?", "Give a version like `3.12`.")]


class Limits(Section):
    """What a run may use."""

    price: HourlyUsd | None = None
    """The most USD an hour for compute, volume and address, over all nodes."""
    budget: Usd | None = Field(default=None, gt=0)
    """The most USD over all attempts, for the machines and their traffic with the store."""
    duration: Seconds = Field(default="24h", gt=0, validate_default=True)
    """Machine time over all attempts, including boot."""
    queue: Seconds = Field(default="15m", validate_default=True)
    """How long to look for capacity, or to wait in Flex-start's queue."""
    attempts: int = Field(default=5, ge=1, le=1000)
    """How many attempts may get a machine. A job that fails is not retried."""
    idle: Seconds | None = Field(default=None, gt=0)
    """End the run when all its GPUs have been idle for this long after `setup`."""
    # In seconds, so that a run's fingerprint leaves the default out and older open runs keep theirs.
    stall: SecondsOrNever = Field(default=30 * 60, json_schema_extra={"default": "30m"})
    """End the run when the job does no work and prints nothing for this long. `never` turns it off."""
    hold: Seconds = Field(default=0, ge=0)
    """Keep a failed job's machine this long, for `dayfly retry` and `exec`. The other limits still apply."""


class Hooks(Section):
    """Bash scripts that run on your computer."""

    before_launch: Script | None = None
    """Runs before the first machine is created."""
    after_teardown: Script | None = None
    """Runs once everything is removed, and gets the receipt."""


class Checkpoints(Section):
    keep: int = Field(default=2, ge=1, le=100)
    """How many snapshots stay in the store."""


class Health(Section):
    """How the machine is checked before the job starts."""

    cuda: CudaVersion | None = None
    """The CUDA version that the job's packages are built for. Default: the recipe's or the image's."""
    burn_in: Seconds | None = Field(default=None, ge=0)
    """Load every GPU and check its results for this long. The time is billed on every machine."""
    enforce: bool = True
    """If false, faults are only logged."""


class Credentials(Section):
    """The names of the variables, in your environment, that hold an input's S3 key."""

    access_key_id_env: KeyVariable
    """The variable with the key's id."""
    secret_access_key_env: KeyVariable
    """The variable with its secret."""

    @property
    def variables(self) -> tuple[str, str]:
        return self.access_key_id_env, self.secret_access_key_env


class Estimate(Section):
    """The size of the job, for comparing offers and for planning its traffic."""

    duration: Seconds | None = Field(default=None, gt=0)
    """How long the job should take. Default: as long as the limits allow."""
    outputs: Gigabytes = 1
    """How much it should send to the store, including snapshots, like `40GB`. The default is in GB."""


class Trial(Section):
    """The limits that `--trial` applies. Where the job's own limit is lower, that one stays."""

    enabled: bool = False
    """The same as `--trial`, for plain Pulumi and Python."""
    budget: Usd = Field(default="1.00", gt=0, validate_default=True)
    """USD for the trial."""
    duration: Seconds = Field(default="20m", gt=0, validate_default=True)
    """Machine time, including boot and `setup`."""
    cutoff: Seconds = Field(default="3m", gt=0, validate_default=True)
    """A script that still runs this long after `setup` is stopped, and has passed."""
    max_steps: int = Field(default=10, ge=1)
    """Steps of a recipe. A script gets this as `DAYFLY_TRIAL_STEPS`."""
    max_rows: int = Field(default=64, ge=2)
    """Rows of a recipe. A script gets this as `DAYFLY_TRIAL_ROWS`."""


class Location(ShortSection):
    """A folder or a bucket, for `storage` and each of `inputs`. A plain string is taken as the `url`."""

    url: Word
    """`s3://bucket/prefix`, `gs://bucket/prefix` or a path. For an input, also `run:ID` or `run:ID/path`."""
    endpoint: Endpoint | None = None
    """The address of an S3-compatible service."""
    region: Word | None = None
    """The bucket's region."""
    kms_key: Word | None = None
    """A customer key that encrypts what is written."""
    credentials: Credentials | None = None
    """Only for an input on S3: a key of its own."""
    login: AwsLogin | None = Field(default=None, exclude_if=lambda login: login is None)
    """How your computer opens an S3 bucket. Default: `options.aws.login`, if the bucket is Amazon's."""

    @field_validator("url")
    @classmethod
    def _known_scheme(cls, url: str) -> str:
        if url.startswith("run:"):
            if not re.fullmatch(r"run:(\w[\w.-]*(/(?!/).*)?|((s3|gs):/)?/[^/].*/runs/[\w.-]+(#.*)?)", url):
                raise ValueError(f"`{url}` does not name a run. Write it like `run:ID` or `run:ID/path`.")
            return url
        scheme, found, rest = url.partition("://")
        if not found:
            return url
        if scheme.lower() == "file":
            return rest
        if scheme.lower() not in ("s3", "gs"):
            hint = suggest(scheme, ["s3", "gs", "file"])
            raise ValueError(f"`{scheme}://` is not a kind of storage. {hint}")
        if not re.fullmatch(r"[\w.-]+(/[^/]+)*/*", rest):
            raise ValueError(f"`{url}` is not a bucket address. Write it like `{scheme}://bucket/prefix`.")
        return f"{scheme.lower()}://{rest.rstrip('/')}"

    @model_validator(mode="after")
    def _keys_are_for_s3(self) -> Self:
        if self.credentials and self.scheme != "s3":
            raise ValueError("`credentials` are for an `s3://` address. Remove them.")
        if self.login and (self.credentials or not self.url.removeprefix("run:").startswith("s3://")):
            raise ValueError("`login` is for an `s3://` address that has no `credentials`. Remove it.")
        return self

    @property
    def scheme(self) -> str:
        if self.url.startswith("run:"):
            return "run"
        return self.url.partition("://")[0] if "://" in self.url else "file"

    @property
    def is_bucket(self) -> bool:
        return self.scheme in ("s3", "gs")

    @property
    def run_and_path(self) -> tuple[str, str]:
        """Of `run:ID/path`, or of `run:URL#path`, which has the URL of the run's record."""
        rest = self.url.removeprefix("run:")
        if by_url := re.fullmatch(r"((?:s3:|gs:)?/.*?/runs/[\w.-]+)(?:#(.*))?", rest):
            return by_url[1], by_url[2] or ""
        run, _, path = rest.partition("/")
        return run, path

    @property
    def bucket(self) -> str:
        return self.url.partition("://")[2].partition("/")[0]

    @property
    def prefix(self) -> str:
        return self.url.partition("://")[2].partition("/")[2]

    def __truediv__(self, key: str) -> "Location":
        return self.model_copy(update={"url": f"{self.url.rstrip('/')}/{key}"})


class JobSpec(Section):
    """One training job. It needs exactly one of `run`, `function` and `recipe`."""

    name: Annotated[str, Field(min_length=1, max_length=200)] = "job"
    """The start of each run's id. A spec file that has no name gets the file's."""
    provider: Many[Annotated[Word, BeforeValidator(lower)]] = Field(default=("aws",), min_length=1)
    """One provider, a list that is tried in order, or `any` for the cheapest that has credentials."""
    placement: Annotated[Literal["in-order", "cheapest", "measured"], BeforeValidator(lower)] = "in-order"
    """How offers are ranked: `in-order`, `cheapest`, or by `measured` cost per sample."""
    estimate: Estimate = Field(default_factory=Estimate)
    """The size of the job, for comparing offers."""
    regions: Many[Word] = ()
    """The only regions that the run may use. Default: all."""
    gpu: Many[Annotated[str, AfterValidator(_gpu)]] = ()
    """`H100`, `H100:8`, `24GB+`, a list of choices, or `auto` for a recipe. Required on a cloud."""
    market: Annotated[Literal[Market, "spot-or-on-demand"], BeforeValidator(lower)] = "on-demand"
    """How the machine is bought."""
    nodes: int = Field(default=1, ge=1, le=64)
    """How many identical machines run the job together."""
    disk: Gigabytes | None = None
    """The size of the OS volume.

    Default: the provider's, plus 50GB with `image`, 1.2 times any inputs over 1GB, and a recipe's files.
    """
    python: PythonVersion | None = None
    """The Python version of the job's virtual environment. Default: dayfly's own."""
    image: Image | None = None
    """A container image to run in, instead of a virtual environment. Only on a cloud."""
    limits: Limits = Field(default_factory=Limits)
    """Price, budget and time."""
    storage: Location | None = None
    """Where the run's record, logs and artifacts go."""
    workdir: Word = "."
    """The folder that is uploaded, in which the job runs."""
    inputs: dict[InputName, Location] = {}
    """Files, folders or a run's artifacts, by name, which the job finds at `$DAYFLY_INPUT_DIR/<name>`."""
    env: dict[EnvName, Annotated[Scalar, AfterValidator(_env_value)]] = {}
    """Variables for the job. Values such as `on` and `3.10` arrive as typed. Set `PATH` in `run`."""
    secrets: Many[EnvName] = ()
    """The names of variables to read from your environment at launch, and to hide in logs."""
    setup: Script | None = None
    """Bash that prepares each machine, as text or a list of lines. It stops at the first error."""
    run: Script | None = None
    """Bash that runs the job, as text or a list of lines. It stops at the first error."""
    args: tuple[Scalar, ...] = ()
    """The `"$@"` of `run`, which are appended if it is one plain command. Words after `--` replace them."""
    function: Function | None = None
    """`FILE.py:NAME`, a Python function in the workdir to call instead of `run`."""
    recipe: Annotated[Sft | Dpo | Grpo | None, BeforeValidator(of_its_kind)] = None
    """A built-in job instead of `run`. Its `kind` is `sft` or `grpo`."""
    outputs: Many[Annotated[str, AfterValidator(_pattern)]] | None = None
    """Gitignore patterns for which files to keep of those that `run` writes in the workdir.

    Default: all. `[]` keeps none, and `["!data/"]` keeps all but that folder.
    """
    checkpoints: Checkpoints = Field(default_factory=Checkpoints)
    """How many snapshots are kept."""
    health: Health = Field(default_factory=Health)
    """The checks before the job."""
    trial: Trial = Field(default_factory=Trial)
    """The limits of `--trial`."""
    bench: Bench = Field(default_factory=Bench)
    """What `dayfly bench` measures."""
    hooks: Hooks = Field(default_factory=Hooks)
    """Scripts to run on your computer."""
    notify: KeyVariable | None = None
    """The name of the variable that holds a webhook's address. The run's outcome is posted there."""
    tags: dict[Word, Scalar] = {}
    """Keys and values for the cloud's resources and the receipt."""
    options: Annotated[dict[str, Annotated[dict[str, Any], _FOLDED]], _FOLDED] = {}
    """Settings for each provider, under its name."""

    @field_validator("storage")
    @classmethod
    def _not_an_input(cls, storage: Location | None) -> Location | None:
        if storage and storage.scheme == "run":
            raise ValueError("only an input can be `run:`. Give a bucket or a folder.")
        if storage and storage.credentials:
            hint = "Machines reach the storage with DAYFLY_MACHINE_S3_*."
            raise ValueError(f"only an input takes `credentials`. {hint}")
        return storage

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        given = [key for key in ("run", "function", "recipe") if getattr(self, key) is not None]
        if not (given or self.bench.kind):
            raise ValueError("the job has nothing to run. Add `run: python train.py`, or a `recipe`.")
        if len(given) > 1:
            raise ValueError(f"`{given[0]}` and `{given[1]}` are both given. Keep one.")
        if not self.recipe and any(text.startswith("auto") for text in self.gpu):
            hint = "For your own code, give a size like `24GB+`."
            raise ValueError(f"`gpu: auto` needs a `recipe` to estimate. {hint}")
        if self.image and self.python:
            raise ValueError("`image` and `python` are both given. Keep one: an image brings its own Python.")
        if (self.health.burn_in or 0) >= self.limits.duration and not self.trial.enabled:
            raise ValueError("`health.burn_in` would use up `limits.duration`. Shorten it.")
        if both := sorted(set(self.env) & set(self.secrets)):
            raise ValueError(f"`{both[0]}` is in both `env` and `secrets`. Remove it from `env`.")
        return self

    @property
    def is_built_in_bench(self) -> bool:
        return not (self.run or self.function or self.recipe)

    @property
    def runs_our_code(self) -> bool:
        """If so, the recipes' pinned packages are installed for it."""
        return bool(self.recipe) or self.is_built_in_bench

    @property
    def input_variables(self) -> tuple[str, ...]:
        """Those that hold the inputs' own keys."""
        given = (source.credentials for source in self.inputs.values() if source.credentials)
        return tuple(dict.fromkeys(name for credentials in given for name in credentials.variables))

    @property
    def agent_variables(self) -> tuple[str, ...]:
        """The secrets that the machine needs and the job is not given."""
        return (*self.input_variables, *([self.notify] if self.notify else ()))

    @property
    def gpu_requests(self) -> list[GpuRequest]:
        """`auto` accepts any here. Planning narrows it."""
        return [GpuRequest.parse(text.replace("auto", "0GB+")) for text in self.gpu]

    @property
    def markets(self) -> tuple[Market, ...]:
        return ("spot", "on-demand") if self.market == "spot-or-on-demand" else (self.market,)

    def accepts_python(self, version: str) -> bool:
        return self.python is None or f"{version}.".startswith(f"{self.python}.")

    def allows_price(self, hourly_usd: Decimal) -> bool:
        return self.limits.price is None or hourly_usd <= self.limits.price
