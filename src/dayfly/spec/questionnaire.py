"""The questionnaire for `dayfly compare`: the user's answers about providers, and the scores' weights."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from dayfly.errors import UsageError, suggest
from dayfly.spec import document as documents
from dayfly.spec.document import Document
from dayfly.spec.section import Section, descriptions, with_folded_keys
from dayfly.spec.text import folded
from dayfly.spec.validation_errors import validated

NAME = "dayfly-providers.yaml"
NAMES = tuple(NAME.replace("yaml", kind) for kind in ("yaml", "yml", "toml", "json"))
Topic = Literal["compliance", "integration", "contract"]
TOPICS: tuple[Topic, ...] = ("compliance", "integration", "contract")
_BLANK = "`dayfly compare --questionnaire` prints one to fill in."
_ANSWERS = {
    **dict.fromkeys(("yes", "y", "true"), True),
    **dict.fromkeys(("no", "n", "false"), False),
    **dict.fromkeys(("", "unknown", "?", "n/a", "tbd"), None),
}
_HEAD = f"""\
# {NAME}: what `dayfly compare` cannot measure. Answer yes or no, from your own contracts.
# A question that is unknown for every provider does not count, so skip those that you do not care about.
# One that you answer for some leaves the others' score unknown.

# In percent; those that you leave out share the rest. The others, at 10 each by default, are
# availability, compliance, integration and predictability.
# weights: {{throughput: 40, reliability: 20}}

providers:"""


def _answer(value: object) -> bool | None:
    if (word := str(value).strip().lower()) not in _ANSWERS:
        hint = "Write `yes`, `no` or `unknown`, and put remarks after ` #`."
        raise ValueError(f"`{value}` is not an answer. {hint}")
    return _ANSWERS[word]


def _percent(value: object) -> float:
    if not (match := re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,20})?|\.[0-9]{1,20})\s*%?", str(value).strip())):
        raise ValueError(f"`{value}` is not a weight. Give a percentage like `40`, with no comma or minus.")
    return float(match[1])


Answer = Annotated[bool | None, BeforeValidator(_answer)]
Percent = Annotated[float | None, BeforeValidator(_percent)]


class Compliance(Section):
    soc2: Answer = None
    """Has it a current SOC 2 Type II report?"""
    iso27001: Answer = None
    """Is it certified to ISO 27001?"""
    gdpr: Answer = None
    """Does it sign a data processing agreement?"""
    hipaa: Answer = None
    """Does it sign a business associate agreement?"""
    data_residency: Answer = None
    """Does it promise to keep your data in your regions?"""


class Integration(Section):
    api: Answer = None
    """Can its API do all that you need, without the console?"""
    ci: Answer = None
    """Can your CI log in without a long-lived key?"""
    kubernetes: Answer = None
    """Can its GPUs join your Kubernetes?"""
    slurm: Answer = None
    """Can its GPUs join your Slurm?"""


class Contract(Section):
    fixed_price: Answer = None
    """Is your price fixed for the term?"""
    no_commitment: Answer = None
    """Are you free of a minimum spend?"""
    capped_egress: Answer = None
    """Is traffic free, or capped?"""
    sla: Answer = None
    """Does an outage earn credits?"""


class Answers(Section):
    compliance: Compliance = Compliance()
    integration: Integration = Integration()
    contract: Contract = Contract()

    def on(self, topic: Topic) -> dict[str, bool | None]:
        return dict(getattr(self, topic))


class Weights(Section):
    throughput: Percent = None
    reliability: Percent = None
    availability: Percent = None
    compliance: Percent = None
    integration: Percent = None
    predictability: Percent = None

    @model_validator(mode="before")
    @classmethod
    def _titles_and_shares(cls, value: Any) -> Any:
        """`cost predictability` is `predictability`, and 0.6 is 60% unless it says otherwise."""
        if not isinstance(value, dict):
            return value
        short = {key: re.sub("^(regional|cost|ci_and_api|ci_api)_", "", folded(key)) for key in value}
        if len(set(short.values())) == len(short):
            value = {short[key]: item for key, item in value.items()}
        given = {key: str(item).strip() for key, item in value.items() if item is not None}
        are_shares = all(re.fullmatch(r"0|1(\.0{1,20})?|0?\.[0-9]{1,20}", text) for text in given.values())
        return {key: f"{float(text) * 100:f}" for key, text in given.items()} if are_shares else value

    @model_validator(mode="after")
    def _within_the_whole(self) -> Self:
        whole, is_complete = sum(self.given.values()), len(self.given) == len(type(self).model_fields)
        if is_complete and not whole:
            raise ValueError("all weights are 0. Raise one.")
        if not is_complete and round(whole, 6) > 100:
            raise ValueError(f"the weights add up to {whole:g}%. Keep them within 100, or give all six.")
        return self

    @property
    def given(self) -> dict[str, float]:
        return {name: weight for name, weight in self if weight is not None}


class Questionnaire(Section):
    weights: Weights = Weights()
    providers: dict[str, Answers] = {}  # noqa: RUF012 (pydantic copies defaults)


def find(named: str | None) -> Path | None:
    if named is not None:
        return Path(named).expanduser()
    found = [path for name in NAMES if (path := Path(name)).exists() or path.is_symlink()]
    if len(found) > 1:
        raise UsageError(f"both {found[0]} and {found[1]} are here", "Keep one, or name it with --answers.")
    return found[0] if found else None


def read(path: Path, providers: Collection[str] | None = None) -> Questionnaire:
    """`providers` are the names that exist."""
    if path.suffix.lower() == ".py":
        raise UsageError("a script is not a questionnaire", _BLANK, str(path))
    document = documents.read(path, _BLANK, _BLANK)
    data = document.own_keys
    for key in data.keys() & set(providers or ()):
        raise document.error((key,), "unknown key", "It belongs under `providers`.")
    given = data.pop("providers", None) or {}
    if not isinstance(given, dict):
        what = "expected each provider's name, with its answers below it"
        raise document.error(("providers",), what, _BLANK)
    try:
        given = with_folded_keys(given)
    except ValueError as error:
        raise document.error(("providers",), *str(error).split(". ", 1)) from None
    for name in given:
        if providers is not None and name not in providers:
            raise document.error(("providers", name), f"`{name}` is not a provider", suggest(name, providers))
    answers = {
        name: validated(Answers, one or {}, document, ("providers", name)) for name, one in given.items()
    }
    return validated(Questionnaire, data, document).model_copy(update={"providers": answers})


def weights_of(settings: Iterable[str]) -> Weights:
    """Parses flags like `throughput=60,compliance=0`."""
    given: dict[str, str] = {}
    for setting in (part for text in settings for part in text.split(",") if part.strip()):
        name, found, value = setting.partition("=")
        if not found:
            raise UsageError(f"`{setting}` is not NAME=PERCENT", "Write it like `throughput=60`.", "--weight")
        given[folded(name)] = value
    return validated(Weights, given, Document("--weight", {}))


def blank(providers: Iterable[str]) -> str:
    lines = [_HEAD]
    for provider in providers:
        lines.append(f"  {provider}:")
        for topic in TOPICS:
            lines.append(f"    {topic}:")
            for name, question in descriptions(type(getattr(Answers(), topic))).items():
                lines.append(f"      {f'{name}: unknown':<25}# {question}")
    return "\n".join(lines)
