"""A job's `options.ssh`."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, Field

from dayfly.spec.section import Section
from dayfly.spec.units import Usd

# ssh puts the host and the user into a ProxyCommand, which a shell reads.
_DESTINATION = r"(?:\w[\w.@-]{0,99}@)?(?:\w[\w.-]{0,252}|[0-9A-Fa-f]{0,4}(?::[0-9A-Fa-f]{0,4}){2,7})"


def _destination(text: str) -> str:
    if not re.fullmatch(_DESTINATION, text, re.ASCII):
        raise ValueError(
            "this is not a host. Write `gpubox` or `user@gpubox`, with a port in `port` "
            "and all else in your ssh config."
        )
    return text


def _folder(text: str) -> str:
    if not text.isprintable() or ":" in text:
        raise ValueError("a folder's path cannot hold `:` or a control character. Choose another.")
    return text


class HostOptions(Section):
    host: Annotated[str, AfterValidator(_destination)]
    """A name from your ssh config, an address, or `user@` and either."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """Default: what your ssh config says."""
    folder: Annotated[str, Field(min_length=1, max_length=1024), AfterValidator(_folder)] = "~"
    """An existing folder on the host, in which each machine gets one of its own."""
    rate: Usd = Decimal(0)
    """USD an hour to book for this host."""
