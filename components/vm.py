"""The options for ssh, which the VM providers share."""

import ipaddress
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from dayfly.errors import UsageError
from dayfly.spec.section import Section

SSH_STAND_INS = {
    "ssh_public_key": f"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI{'A' * 43}",
    "ssh_cidr": "192.0.2.255/32",
}
_MAX_KEY_BYTES = 16_384
_KEY_ADVICE = "Give the line in a `.pub` file, or that file's full path, like `~/.ssh/id_ed25519.pub`."


def _public_key(text: str) -> str:
    """The key's type and data, without its comment. No message repeats the text: it may be a private key."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization

    if text.startswith(("~", "/")):
        try:
            with Path(text).expanduser().open(errors="replace") as file:
                text = file.read(_MAX_KEY_BYTES)
        except (OSError, RuntimeError, ValueError):
            raise ValueError(f"that file cannot be read. {_KEY_ADVICE}") from None
    if "PRIVATE KEY" in text or text.startswith("PuTTY-User-Key"):
        raise ValueError(f"this is a private key, which must stay on your computer. {_KEY_ADVICE}")
    key = " ".join(text.split()[:2])
    try:
        serialization.load_ssh_public_key(key.encode())
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError(f"this is not an OpenSSH public key. {_KEY_ADVICE}") from None
    if len(text.strip().splitlines()) > 1:
        raise ValueError("this is more than one line. Give a single key.")
    return key


def _network(text: str) -> str:
    try:
        given = ipaddress.IPv4Interface(text.strip())
    except ValueError:
        raise ValueError(f"`{text[:50]}` is not an IPv4 range. Write it like `203.0.113.7/32`.") from None
    if given.ip != given.network.network_address:
        raise ValueError(
            f"`{given}` mixes an address and a range. Write `{given.ip}/32` or `{given.network}`."
        )
    return str(given.network)


class SshOptions(Section):
    ssh_public_key: Annotated[str, AfterValidator(_public_key)] | None = None
    """The key that may log in: its text, or the path of its `.pub` file."""
    ssh_cidr: Annotated[str, AfterValidator(_network)] | None = None
    """The addresses that may reach port 22. Without it the machine takes no inbound traffic."""

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.ssh_public_key is None) != (self.ssh_cidr is None):
            raise ValueError("ssh needs both `ssh_public_key` and `ssh_cidr`. Give both, or neither.")
        return self

    def inbound(self, nodes: int) -> str:
        """What the firewall lets in, in words."""
        allowed = [f"ssh from {self.ssh_cidr}"] if self.ssh_cidr else []
        if nodes > 1:
            allowed.append("traffic between the nodes")
        return f"{' and '.join(allowed)} only" if allowed else "no inbound traffic"

    def ssh_user(self, provider: str, user: str) -> str:
        """`user`, if the job let ssh in."""
        if self.ssh_public_key is None:
            hint = f"Launch it with `ssh_public_key` and `ssh_cidr` under `options.{provider}`."
            raise UsageError("this run's machine takes no inbound traffic", hint)
        return user
