"""The ssh command for a run's machine."""

import shutil
from collections.abc import Sequence

from dayfly.components import registry
from dayfly.errors import DayflyError, UsageError
from dayfly.home import home
from dayfly.record.run_record import RunRecord
from dayfly.stacks.attempts import status
from dayfly.stacks.prepare.providers import job_request


def ssh_command(record: RunRecord, arguments: Sequence[str], node: int = 0) -> list[str]:
    if node >= (count := record.run.spec.nodes):
        raise UsageError(f"`{record.run_id}` has no node {node}", f"Its last is node {count - 1}.")
    state, observed = status.observe(record)
    observed = observed.nodes[node] if observed and observed.nodes else observed
    offer = state.attempts[-1].request.offer if state.attempts else state.run.offers[0]
    provider = registry.provider(offer.provider)
    own = provider.ssh_destination(offer)
    user = None if own else provider.ssh_user(job_request(state.run.spec, offer.provider))
    if observed is None or observed.state != "running" or not (own or observed.address):
        hint = f"`dayfly status {record.run_id}` shows where it stands."
        raise DayflyError(f"`{record.run_id}` has no running machine with an address", hint)
    if not (ssh := shutil.which("ssh")):
        raise UsageError("`ssh` is not on PATH", "Install an OpenSSH client.")
    if own:
        return [ssh, *own, *arguments]
    home().mkdir(parents=True, exist_ok=True, mode=0o700)
    # Clouds reuse addresses, so a host key is remembered by machine, and apart from the user's own.
    options = {
        "HostKeyAlias": f"{observed.name}-{observed.id}",
        "UserKnownHostsFile": f'"{home() / "known_hosts"}"',
        "StrictHostKeyChecking": "accept-new",
    }
    flags = [f"-o{name}={value}" for name, value in options.items()]
    return [ssh, *flags, f"-p{observed.port}", f"{user}@{observed.address}", *arguments]
