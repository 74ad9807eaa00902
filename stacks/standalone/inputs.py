"""Reads the arguments of a `TrainingMachine`. Providers see them as a job that has no storage."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pulumi

from dayfly.components import explicit, registry
from dayfly.components.deferred import Resolver, is_mocked, require_plain, unknown
from dayfly.components.model import NO_STORAGE
from dayfly.components.unknowns import MADE_UP
from dayfly.errors import DayflyError, UsageError, suggest
from dayfly.spec.load import Job, load
from dayfly.spec.model import JobSpec
from dayfly.spec.text import KeyPath, folded, storable
from dayfly.stacks.prepare.validate import validate_job

_AS_IN_A_JOB = ("gpu", "disk", "regions", "market", "tags")
_LIMITS = {"duration": "duration", "max_price": "price", "queue": "queue"}
COMPARED = (*_AS_IN_A_JOB, *_LIMITS, "options", "script")
"""A change to any of these makes it another machine."""
KEYS = (*COMPARED, "allow_unattended", "policy")
_REQUIRED = {"script": "script='python train.py'", "duration": "duration='2h'", "gpu": "gpu='H100'"}


def check(provider: str, args: object) -> None:
    """What can be refused before any Output is known."""
    if not isinstance(args, Mapping):
        raise UsageError("the arguments must be a `TrainingMachineArgs` or a dict", "Outputs go inside it.")
    require_plain(args)
    for key in args:
        if key not in KEYS:
            raise UsageError(f"`{key}` is not an argument", suggest(str(key), KEYS))
    for key, example in _REQUIRED.items():
        if args.get(key) is None and (key != "gpu" or registry.provider(provider).traits.sells_gpus):
            raise UsageError(f"`{key}` is missing", f"Add it, like `{example}`.")


def reworded(error: DayflyError, provider: str) -> str:
    """The text of an error that names a job's keys, with this component's."""
    text = str(UsageError(error.what, error.hint)).replace(f"options.{provider}", "options")
    for key, limit in _LIMITS.items():
        text = text.replace(f"limits.{limit}", key)
    return text


@dataclass(frozen=True)
class MachineInputs:
    """Plain values. Those under the keys in `unknown` hold stand-ins."""

    job: Job
    script: str
    written: JobSpec  # without a provider's settings, such as default tags, which must not end a machine
    knows_account: bool
    allow_unattended: bool
    unknown: frozenset[str]
    is_script_secret: bool
    stand_ins: tuple[str, ...]
    resources: frozenset[pulumi.Resource]

    @classmethod
    async def resolve(cls, provider: str, args: object, component: pulumi.Resource) -> "MachineInputs":
        stand_ins = registry.provider(provider).traits.stand_ins
        resolver = Resolver(lambda path: _stand_in(path, stand_ins))
        given = {key: value for key, value in (await resolver.resolve(args)).items() if value is not None}
        secret = {str(path[0]) for path in resolver.secret}
        for key in secret - {"script"}:
            hint = "Only `script` may be one. If it may be seen, use `pulumi.Output.unsecret`."
            raise UsageError(f"`{key}` is a secret, but the provider and its errors would show it", hint)
        if not isinstance(allow_unattended := given.get("allow_unattended", False), bool):
            raise UsageError("`allow_unattended` must be True or False", "Give one of them, with no quotes.")

        regions = given.get("regions") or "us-central1"
        region = regions[0] if isinstance(regions, list) else regions
        options = (str(path[1]) for path in resolver.unknown if path[0] == "options")
        made_up = {key: stand_ins[folded(key)].format(region=region) for key in options}
        job = _as_job(provider, given | ({"options": given["options"] | made_up} if made_up else {}))

        spec, knows_account = await explicit.carried(job.spec, component)
        return cls(
            replace(job, spec=spec),
            _script(given["script"]),
            job.spec,
            knows_account,
            allow_unattended,
            frozenset(str(path[0]) for path in resolver.unknown),
            bool(secret),
            (MADE_UP, *made_up.values()),
            frozenset(resolver.resources),
        )

    @property
    def is_offline(self) -> bool:
        """If so, no provider is asked, and the price is the catalog's."""
        return is_mocked() or "options" in self.unknown or not self.knows_account

    def compared(self) -> dict[str, pulumi.Input[str]]:
        """As text, and in one spelling, so that `60m` in the place of `1h` is no change."""
        spec = self.written.model_dump(mode="json")
        values = {key: spec[key] for key in _AS_IN_A_JOB} | {"script": self.script}
        values |= {key: spec["limits"][limit] for key, limit in _LIMITS.items()}
        values["options"] = spec["options"].get(self.job.spec.provider[0], {})

        def shown(key: str, value: object) -> pulumi.Input[str]:
            text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
            return pulumi.Output.secret(text) if key == "script" and self.is_script_secret else text

        known = {key: shown(key, value) for key, value in values.items() if value}
        return known | {key: unknown() for key in self.unknown}


def _stand_in(path: KeyPath, options: Mapping[str, str]) -> object:
    match path:
        case ["script", *_] | ["tags", _]:
            return MADE_UP
        case ["tags"]:
            return {}
        case ["options", option] if folded(option) in options:
            return None
    hint = "Give a plain value. Only `script`, `tags` and options such as a subnet may be unknown."
    raise UsageError(f"`{'.'.join(map(str, path))}` must be known in the preview, which prices it", hint)


def _as_job(provider: str, given: Mapping[str, Any]) -> Job:
    source = {key: given[key] for key in _AS_IN_A_JOB if key in given} | {
        "provider": provider,
        "storage": NO_STORAGE.url,
        "run": "true",
        "limits": {limit: given[key] for key, limit in _LIMITS.items() if key in given},
        "options": {provider: given.get("options", {})},
    }
    validate_job(job := load(source, policy=given.get("policy")))
    return job


def _script(given: object) -> str:
    lines: list[Any] = given if isinstance(given, list) else [given]
    if not all(isinstance(line, str) for line in lines):
        raise UsageError("`script` must be text, or a list of lines", "For a file, use `Path.read_text`.")
    text = storable("\n".join(lines), "script")
    if not text.strip():
        raise UsageError("`script` is empty", "`sleep infinity` keeps the machine until its deadline.")
    if text.partition("\n")[0].endswith("\r"):
        raise UsageError("`script` has Windows line endings, on which it would fail", "Use `\\n` alone.")
    return text
