"""Loads the job of a `TrainingJob`, whose arguments may hold Outputs that are secret or not known yet."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pulumi
from pydantic import TypeAdapter, ValidationError

from dayfly.components import registry
from dayfly.components.deferred import Resolver, require_plain
from dayfly.components.unknowns import MADE_UP
from dayfly.errors import UsageError
from dayfly.record import stores
from dayfly.spec import env_secrets
from dayfly.spec.load import Job, load
from dayfly.spec.model import EnvName, JobSpec, Location
from dayfly.spec.policy import PolicySource
from dayfly.spec.text import KeyPath, folded, key_path, storable
from dayfly.stacks.prepare.inputs import chosen_storage
from dayfly.stacks.prepare.unknowns import assumed_storage

_NO_BUCKET = f"s3://{MADE_UP}"
_FREE_BUCKET = Location(url=_NO_BUCKET, endpoint=f"https://{MADE_UP}.invalid", region=MADE_UP)
_SECRETS = "secrets="  # the argument. The spec's key of that name lists variables of the environment


@dataclass(frozen=True)
class JobInputs:
    """Plain values. Those in `unknown` are stand-ins."""

    source: Any
    overrides: dict[str, Any]
    secrets: dict[str, Any]
    secret_env: frozenset[KeyPath]
    unknown: frozenset[KeyPath]
    resources: frozenset[pulumi.Resource]

    @staticmethod
    def check(job: object, overrides: object, secrets: object) -> None:
        """What can be refused before any Output is known."""
        require_plain(job)
        if not isinstance(overrides, Mapping):
            raise UsageError("`overrides` must be a dict", "Its values may be Outputs.")
        for dotted, value in overrides.items():
            require_plain({dotted: value})
        if not isinstance(secrets, Mapping | pulumi.Output):
            hint = 'Write `secrets={"TOKEN": config.require_secret("token")}`.'
            raise UsageError("the argument `secrets` takes names with their values", hint)
        require_plain(secrets, ("secrets",))

    @classmethod
    async def resolve(cls, job: object, overrides: Mapping[str, object], secrets: object) -> "JobInputs":
        resolver = Resolver(lambda path: _stand_in(_folded(path)))
        source = await resolver.resolve(job)
        plain = {key: await resolver.resolve(value, key_path(key)) for key, value in overrides.items()}
        values = await resolver.resolve(secrets, (_SECRETS,))
        secret = frozenset(map(_folded, resolver.secret))
        for path in secret:
            if path[:1] not in (("env",), (_SECRETS,)):
                what = f"{_dotted(path)} is a secret, but the run's record would hold it unencrypted"
                hint = "Pass it in `secrets={...}` or under `env`, or else use `pulumi.Output.unsecret`."
                raise UsageError(what, hint)
        unknown = frozenset(map(_folded, resolver.unknown))
        return cls(source, plain, values, secret, unknown, frozenset(resolver.resources))

    def lacks(self, *start: str) -> bool:
        """Whether anything at or under this key is unknown."""
        return any(path[: len(start)] == start for path in self.unknown)

    def load(self, policy: PolicySource | None, inputs_exist: bool) -> Job:
        job = load(self.source, self.overrides, policy, inputs_exist)
        spec = job.spec
        hidden = (name for name in spec.env if {("env",), ("env", name)} & self.secret_env)
        values = {name: spec.env[name] for name in hidden}
        values |= {name: self._secret(name) for name in self.secrets}
        return replace(job, spec=env_secrets.with_values(spec, values))

    def _secret(self, name: str) -> str:
        try:
            TypeAdapter(EnvName).validate_python(name)
        except ValidationError as error:
            raise UsageError(f"secrets: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
        value = self.secrets[name]
        if not (self.lacks(_SECRETS, name) or (value and isinstance(value, str))):
            raise UsageError(f"secrets.{name}: the value is empty, or is not text", "Set it, or remove it.")
        return storable(value, f"secrets.{name}")

    def with_stand_ins(self, job: Job, assumes_storage: bool) -> tuple[Job, tuple[str, ...]]:
        """Makes up the places that are unknown, so that they suit the job. Returns what it made up."""
        spec, made_up = job.spec, [MADE_UP]
        options = {name: dict(given) for name, given in spec.options.items()}
        for _, name, option in (map(str, path) for path in self.unknown if path[0] == "options"):
            text = registry.provider(name).traits.stand_ins[option]
            options[name][option] = text.format(region=(*spec.regions, "us-central1")[0])
            made_up.append(options[name][option])
        storage = chosen_storage(job, None)
        like = assumed_storage(job) or (self._likely_bucket() if storage else None)
        if like and (storage.url == _NO_BUCKET if storage else assumes_storage):
            known = {key: value for key, value in storage or () if value}
            storage = like.model_copy(update=known | {"url": f"{like.scheme}://{MADE_UP}"})
        beside = storage if storage and storage.scheme != "file" else _FREE_BUCKET
        inputs = {
            name: stores.resolve(beside, offline=True) / MADE_UP if self.lacks("inputs", name) else source
            for name, source in spec.inputs.items()
        }
        spec = spec.model_copy(update={"options": options, "storage": storage, "inputs": inputs})
        return replace(job, spec=spec), tuple(made_up)

    def _likely_bucket(self) -> Location:
        """For a job on this computer: on the cloud whose resources it uses, or else with free traffic."""
        clouds = {one.pulumi_resource_type.partition(":")[0] for one in self.resources} & {*registry.NAMES}
        schemes = [registry.provider(name).traits.bucket_scheme for name in clouds]
        return Location(url=f"{max(schemes)}://{MADE_UP}") if schemes else _FREE_BUCKET

    def unknown_keys(self, spec: JobSpec) -> list[str]:
        """Of the keys that `changes` compares. A secret's value is not one of them."""
        keys = {_dotted(path[: {"storage": 1, "inputs": 2}.get(str(path[0]))]) for path in self.unknown}
        secret = {f"{section}.{name}" for section in ("env", _SECRETS) for name in spec.secrets}
        return sorted(key.replace(_SECRETS, "secrets") for key in keys - secret)


def _stand_in(path: KeyPath) -> object:
    match path:
        case ["env" | "tags" | "inputs" | "secrets="]:
            return {}
        case ["env" | "secrets=", _]:
            return ""
        case ["tags", _] | ["image"] | ["storage", "kms_key"]:
            return MADE_UP
        case ["storage"] | ["storage", "url"] | ["inputs", _] | ["inputs", _, "url"]:
            return _NO_BUCKET
        case ["storage", _] | ["inputs", _, _]:
            return None
        case ["options", str(name), str(option)] if option in registry.provider(name).traits.stand_ins:
            return None
    hint = (
        "Give a plain value. Only `env`, `tags`, `secrets`, `inputs`, `storage`, `image` and options "
        "such as a subnet may come from a resource that does not exist yet."
    )
    raise UsageError(f"{_dotted(path)} must be known in the preview, which prices the job", hint)


def _folded(path: KeyPath) -> KeyPath:
    """As the spec reads it. The names of variables, tags and inputs are the user's own."""
    if not path or path[0] == _SECRETS:
        return path
    first = folded(path[0])
    own = 2 if first in ("env", "tags", "inputs") else 1
    return (first, *path[1:own], *map(folded, path[own:]))


def _dotted(path: KeyPath) -> str:
    return ".".join(map(str, path)) or "the job"
