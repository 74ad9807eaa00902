"""Machines on a host, found by their folder and by a variable in their processes' environment."""

import functools
import os
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Literal

from pydantic import BaseModel, ValidationError

from dayfly.components.contract import Inventory
from dayfly.components.ssh.api import Answer, Host, UnreachableError
from dayfly.components.tags import INSTALLATION, RUN, FoundMachine
from dayfly.errors import ProviderError
from dayfly.market.offer import Offer
from dayfly.plan.attempt_end import MachineStatus
from dayfly.record import volume_manifest
from dayfly.record.formats import AttemptRequest

GONE = "DAYFLY_SSH_GONE"
_NAME = r"dayfly-[a-z0-9-]+"
_CAUSES: dict[str, Literal["reclaimed", "deadline", "itself"]] = {
    "reclaimed": "reclaimed",
    "overdue": "deadline",
    "ended": "itself",
}


class OwnerFile(BaseModel):
    """The file that makes a folder ours."""

    tags: dict[str, str]
    deadline: datetime
    rates: dict[str, Decimal]


class SshInventory(Inventory):
    remembers_seconds = float("inf")  # the folder stays until we remove it

    def status_of(self, request: AttemptRequest) -> MachineStatus | None:
        return status_on(Host.at(request.offer.place), request.name)

    def remove(self, request: AttemptRequest, discard: bool = False) -> None:
        ask_about(Host.at(request.offer.place), request.name, "remove", discard="yes" if discard else "")

    def keep(self, request: AttemptRequest, run_id: str) -> None:
        ask_about(Host.at(request.offer.place), request.name, "keep", run_id=run_id)

    def find_all(self, installation: str, known: Sequence[Offer]) -> list[FoundMachine]:
        hosts = {Host.at(offer.place): offer for offer in known if offer.provider == "ssh"}
        found: dict[str, FoundMachine] = {}
        for host, offer in hosts.items():
            for name, text in _ask(host, "survey").items():
                owner = _owner_file(text) if re.fullmatch(_NAME, name) else None
                if owner and owner.tags.get(INSTALLATION) == installation:
                    priced = offer.model_copy(update={"rates": owner.rates})
                    found[name] = FoundMachine(name, owner.tags.get(RUN, ""), owner.deadline, priced)
        return list(found.values())


def status_on(host: Host, name: str) -> MachineStatus | None:
    asked_at = time.time()
    answer = ask_about(host, name, "look")
    if "remains" not in answer:
        return None
    try:
        return _machine_status(host, name, answer, asked_at)
    except (KeyError, ValueError):
        raise ProviderError(f"{host.options.host} gave an answer that is not understood") from None


def ask_about(host: Host, name: str, function: str, **variables: str) -> Answer:
    """Calls a function for one machine."""
    if not re.fullmatch(_NAME, name):
        raise ProviderError("the record does not name a machine of ours")
    return _ask(host, function, name=name, manifest=volume_manifest.NAME, **variables)


def _ask(host: Host, function: str, **variables: str) -> Answer:
    """A host that the user has declared gone is not asked, and has no machines."""
    try:
        return {} if is_gone(host) else host.ask(function, **variables)
    except UnreachableError as error:
        hint = f"{error.hint} If that host is gone for good, set {GONE}={host.options.host}."
        raise ProviderError(error.what, hint) from None


def root_of(host: Host, name: str) -> str:
    return str(PurePosixPath(host.options.folder, name))


def instance_id(host: Host, pid: str) -> str:
    return f"{host.options.host}:{pid}"


def is_gone(host: Host) -> bool:
    return host.options.host in os.environ.get(GONE, "").replace(",", " ").split()


def _owner_file(text: str) -> OwnerFile | None:
    try:
        return OwnerFile.model_validate_json(text)
    except ValidationError:
        return None  # someone else's folder


def _machine_status(host: Host, name: str, answer: Answer, asked_at: float) -> MachineStatus:
    volume = f"{host.options.host}:{root_of(host, name)}"
    if "pid" not in answer:
        return MachineStatus(volume, name, "kept" if "keep" in answer else "stopped", volume=volume)
    # The host's clock may be wrong, and the bill goes by ours.
    theirs = int(answer["now"])
    ahead = theirs - min(max(theirs, int(asked_at)), int(time.time()))
    started_at, alive_at = (
        datetime.fromtimestamp(int(stamp) - ahead, UTC)
        for stamp in (answer["pid_at"], answer.get("alive_at") or answer["pid_at"])
    )
    found = instance_id(host, answer["pid"])
    if "running" in answer:
        return MachineStatus(found, name, "running", started_at, address=host.options.host)
    cause = next((cause for file, cause in _CAUSES.items() if file in answer), None)
    ended = functools.partial(MachineStatus, found, name, end_is_exact="ended" in answer)
    if "keep" in answer:
        detail = f"the outputs are in {volume}/output"
        return ended("kept", started_at, alive_at, cause, detail, volume=volume)
    rebooted = "rebooted" in answer and cause in (None, "reclaimed")
    detail = f"{host.options.host} was rebooted" if rebooted else answer["console"].strip()
    # A crash or the deadline can end a machine before it has asked to keep what it could not store.
    untagged = "manifest" in answer or cause == "deadline"
    if cause == "reclaimed" and "manifest" in answer and not _was_interrupted(answer["manifest"]):
        cause = None  # the job had ended, so there is nothing to resume, and its outputs are here
    return ended("stopped", started_at, alive_at, cause, detail or None, untagged=untagged)


def _was_interrupted(manifest: str) -> bool:
    try:
        return volume_manifest.Manifest.model_validate_json(manifest).result.status == "interrupted"
    except ValidationError:
        return False
