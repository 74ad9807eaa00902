"""The providers by name. Each is imported when it is first asked for, so that commands start quickly."""

import importlib.util
from typing import Any

from dayfly.components.contract import Provider
from dayfly.errors import UsageError, install_hint, suggest

NAMES = ("aws", "digitalocean", "gcp", "local", "runpod", "ssh", "vast", "verda")


def provider(name: str) -> Provider[Any]:
    PROVIDER: Provider[Any]
    match name:
        case "aws":
            from dayfly.components.aws.provider import PROVIDER
        case "digitalocean":
            from dayfly.components.digitalocean.provider import PROVIDER
        case "gcp":
            from dayfly.components.gcp.provider import PROVIDER
        case "local":
            from dayfly.components.local.provider import PROVIDER
        case "runpod":
            from dayfly.components.runpod.provider import PROVIDER
        case "ssh":
            from dayfly.components.ssh.provider import PROVIDER
        case "vast":
            from dayfly.components.vast.provider import PROVIDER
        case "verda":
            from dayfly.components.verda.provider import PROVIDER
        case _:
            raise UsageError(f"`{name}` is not a provider", suggest(name, NAMES))
    return PROVIDER


def launchable(name: str) -> Provider[Any]:
    """The provider, if its extra is installed. Previews and records need none."""
    found = provider(name)
    for module in found.traits.extra_modules:
        if importlib.util.find_spec(module) is None:
            raise UsageError(f"{name} needs the package {module}", install_hint(name))
    return found
