"""The settings of a program's own Pulumi provider, and what a job takes over from them."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dayfly.errors import UsageError

_ENGINES_OWN = ("version", "pluginDownloadURL", "__.*")
_KINDS: dict[type, str] = {str: "text", list: "a list", dict: "keys and values"}


@dataclass(frozen=True)
class Carried:
    options: Mapping[str, Any] = field(default_factory=dict)
    """Defaults for the job's `options.NAME`."""
    tags: Mapping[str, str] = field(default_factory=dict)
    region: str | None = None
    verify: Callable[[], None] = lambda: None
    """Asks the account, and raises UsageError if the job must not use it."""


class ProviderSettings:
    """Names are Pulumi's, in camelCase. Whatever no method has been asked about is refused at the end."""

    def __init__(
        self,
        origin: str,
        values: Mapping[str, Any],
        secret: Iterable[str] = (),
        unknown: Iterable[str] = (),
        has_environment: bool = True,
    ) -> None:
        """`origin` names the provider in errors. A unit test has no environment to compare with."""
        self.origin, self._has_environment = origin, has_environment
        decoded = {name: _decoded(value) for name, value in values.items()}
        self._left = {name: value for name, value in decoded.items() if value or name in unknown}
        self._secret, self._unknown = set(secret), set(unknown)
        self.is_known = True
        self.ignore(*_ENGINES_OWN)

    def has(self, name: str) -> bool:
        return name in self._left

    def ignore(self, *patterns: str) -> None:
        self._left = {k: v for k, v in self._left.items() if not re.fullmatch("|".join(patterns), k)}

    def take(self, name: str, kind: type = str, *, is_stored: bool = True, sets_price: bool = False) -> Any:
        """None if it is unset, or not known yet."""
        if name not in self._left:
            return None
        value = self._left.pop(name)
        if name in self._unknown:
            if sets_price:
                raise self.error(f"`{name}` sets the price, so a preview must know it", "Set `regions`.")
            self.is_known = False
            return None
        if not isinstance(value, kind):
            what = f"`{name}` is not {_KINDS[kind]}"
            raise self.error(what, "Write it as the provider's documentation does.")
        if is_stored and name in self._secret:
            what = f"`{name}` is a secret, and a run's record would hold it unencrypted"
            raise self.error(what, "Give it as a plain value, or through `pulumi.Output.unsecret`.")
        return value

    def require_same(
        self, name: str, ambient: object, variable: str, normal: Callable[[Any], object] = lambda value: value
    ) -> None:
        """Passes a setting that only repeats what dayfly reads from this variable."""
        value = self.take(name, object, is_stored=False)
        if value is not None and normal(value) != ambient and self._has_environment:
            what = f"`{name}` differs from {variable}, which is what dayfly uses, also for teardown"
            raise self.error(what, f"Set {variable} to the same value wherever you run Pulumi or dayfly.")

    def refuse_the_rest(self, hint: str) -> None:
        if self._left:
            raise self.error(f"dayfly cannot use {', '.join(f'`{k}`' for k in sorted(self._left))}", hint)

    def error(self, what: str, hint: str) -> UsageError:
        return UsageError(what, hint, self.origin)


def _decoded(value: Any) -> Any:
    """Pulumi passes a provider's lists, objects and booleans as JSON text."""
    if isinstance(value, str) and (value in ("true", "false", "null") or value.startswith(("[", "{"))):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return value
