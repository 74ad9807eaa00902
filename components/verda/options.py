"""A job's `options.verda`, and the constants that the rest of this folder shares."""

import os
from typing import Annotated
from uuid import UUID

from pydantic import AfterValidator, Field

from dayfly.market.offer import Market
from dayfly.spec.section import Section

NAME = "verda"
MARKETS: tuple[Market, ...] = ("on-demand", "spot")
SSH_KEY = "VERDA_SSH_KEY_ID"


def _key_id(text: str) -> str:
    try:
        return str(UUID(text))
    except ValueError:  # the text is not repeated: it may be a private key
        raise ValueError(
            "Verda takes an ssh key's id, not its name or text. `dayfly check verda` lists the ids."
        ) from None


class VerdaOptions(Section):
    ssh_key_id: Annotated[str, AfterValidator(_key_id)] | None = None
    """The id of a key in the project, which may then log in as root."""
    host_image: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,254}$")] | None = None
    """The `image_type` of one of Verda's images that has the GPU's driver."""
    instance_type: str | None = None
    """An instance type, where several fit `gpu`."""


def ssh_key_id(options: VerdaOptions | None) -> str | None:
    return (options.ssh_key_id if options else None) or os.environ.get(SSH_KEY, "").strip() or None
