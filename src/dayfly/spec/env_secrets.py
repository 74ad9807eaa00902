"""A credential that was typed under `env` becomes one of the job's `secrets`."""

from collections.abc import Collection, Iterable, Mapping

from dayfly.spec.model import JobSpec
from dayfly.spec.token_patterns import is_credential, looks_random

SHORTEST = 8  # a shorter secret may be in any text by chance


class TypedSecret(str):
    """A name in `secrets` that has its value with it. It is stored and printed as the name alone."""

    __slots__ = ("value",)
    value: str


def credentials_in(env: Mapping[str, str]) -> dict[str, str]:
    found = {name: value for name, value in env.items() if is_credential(name, value)}
    long = [value for value in found.values() if looks_random(value)]
    return found | {name: value for name, value in env.items() if any(other in value for other in long)}


def applied(spec: JobSpec) -> JobSpec:
    return with_values(spec, credentials_in(spec.env))


def with_values(spec: JobSpec, values: Mapping[str, str]) -> JobSpec:
    """The spec with these as secrets, in place of any variable or secret of the same name."""
    if not values:
        return spec
    names = dict.fromkeys((*spec.secrets, *values))
    secrets = tuple(_typed(name, values[name]) if name in values else name for name in names)
    env = {name: value for name, value in spec.env.items() if name not in values}
    return spec.model_copy(update={"env": env, "secrets": secrets})


def values_of(secrets: Iterable[str]) -> dict[str, str]:
    """The values that were typed. A spec that was read from a record has none."""
    return {str(name): name.value for name in secrets if isinstance(name, TypedSecret)}


def masked(settings: Mapping[str, str], secrets: Collection[str] = ()) -> dict[str, str]:
    """Dotted keys and their values, to print."""

    def is_secret(key: str, value: str) -> bool:
        section, _, name = key.partition(".")
        if key.lower() == "notify":  # its address, in place of a variable's name
            return not value.isidentifier()
        return section.lower() == "env" and (name in secrets or is_credential(name, value))

    return {key: "***" if is_secret(key, value) else value for key, value in settings.items()}


def _typed(name: str, value: str) -> TypedSecret:
    typed = TypedSecret(name)
    typed.value = value
    return typed
