"""The policy file: its rules, and where it is looked for."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from dayfly.errors import UsageError
from dayfly.market.gpus import GpuRequest
from dayfly.spec.model import Many
from dayfly.spec.section import Section, Word
from dayfly.spec.units import Seconds, Usd

NAME, VARIABLE = "dayfly-policy.yaml", "DAYFLY_POLICY"
_NAMES = (NAME, "dayfly-policy.yml", "dayfly-policy.toml", "dayfly-policy.json")
_WRONG_STEMS = ("dayfly_policy", "dayfly.policy", ".dayfly-policy")
_WRONG_NAMES = (*(f"{stem}.{kind}" for stem in _WRONG_STEMS for kind in ("yaml", "yml")), f"{NAME}.txt")
PolicySource = str | os.PathLike[str]


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", text := text.strip()):
        raise ValueError(f"`{text}` is not one name. List whole names, like `[a, b]`, with no patterns.")
    return text


def _gpu(text: str) -> str:
    """Parses an allowed GPU. Without a count it allows any number, whereas in a job it would mean one."""
    request = str(GpuRequest.parse(text))
    return request if ":" in text else request.partition(":")[0]


def _tag(text: str) -> str:
    if "," in text:
        raise ValueError(f"`{text}` is not one tag's name. List them like `[team, project]`.")
    return text


def _not_empty(value: object) -> object:
    if value == []:
        raise ValueError("the list is empty. Name at least one, or remove the rule to set no limit.")
    return value


Name = Annotated[Word, AfterValidator(_name)]
_FILLED = BeforeValidator(_not_empty)


class Rules(Section):
    """What jobs may do. A rule that is left out sets no limit, and an empty one is an error."""

    providers: Annotated[Many[Annotated[Name, AfterValidator(str.lower)]], _FILLED] | None = None
    """The allowed providers. `local` and `ssh` must be listed too, if you want them."""
    regions: Annotated[Many[Name], _FILLED] | None = None
    """Where rented machines and the store may be. Give whole names, without patterns."""
    gpus: Annotated[Many[Annotated[str, AfterValidator(_gpu)]], _FILLED] | None = None
    """The allowed GPUs. `H100` allows any number in a machine, and `H100:4` up to four."""
    max_price: Usd | None = None
    """The most USD an hour, over all nodes."""
    max_budget: Usd | None = Field(default=None, gt=0)
    """The most USD for a run or a whole sweep. Without a budget, its worst case counts."""
    max_duration: Seconds | None = Field(default=None, gt=0)
    """The most that `limits.duration` may be, including its default."""
    require_tags: Annotated[Many[Annotated[Word, AfterValidator(_tag)]], _FILLED] | None = None
    """Tags that every job must give a value."""
    require_customer_key: bool = False
    """The bucket and a rented machine's volume must each have a `kms_key`. Only AWS and GCP take one."""
    require_self_teardown: bool = False
    """A machine must be able to end its own bill, even with `--allow-unattended`."""


class Policy(BaseModel, frozen=True, defer_build=True):
    """As it is kept in a run's record."""

    file: str
    rules: Rules
    lines: dict[str, int] = {}

    def where(self, rule: str) -> str:
        return f"{self.file}:{self.lines[rule]}" if rule in self.lines else self.file


def policy_files(named: PolicySource | None, folders: Iterable[Path]) -> list[Path]:
    """All policy files that apply. A nearer one hides none above it, or any folder could loosen the rules."""
    if named is not None and not os.fspath(named):
        raise UsageError("the policy's path is empty", "Give a file, or leave it out.")
    if named is not None:
        found = [Path(named).expanduser()]
    else:
        above = (one for start in folders for one in (start.resolve(), *start.resolve().parents))
        found = [file for folder in dict.fromkeys(above) for file in _in(folder)]
    if always := os.environ.get(VARIABLE):
        found.append(Path(always).expanduser())
    return list({os.path.realpath(file): file for file in found}.values())


def _in(folder: Path) -> list[Path]:
    """The policy files in a folder. A broken link counts, so that reading it fails."""
    shown = folder.relative_to(here) if folder.is_relative_to(here := Path.cwd()) else folder
    found = [shown / name for name in _NAMES if os.path.lexists(folder / name)]
    for name in () if found else _WRONG_NAMES:
        if os.path.lexists(folder / name):
            what = "a policy of this name would not be read"
            raise UsageError(what, f"Rename it {NAME}.", str(shown / name))
    return found
