"""Where a stack's Pulumi state is kept."""

import configparser
import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

from dayfly.errors import StoreError, UsageError
from dayfly.home import home
from dayfly.record import stores
from dayfly.record.formats import Owner
from dayfly.record.store import Store
from dayfly.spec.model import Location

PASSPHRASE = ("PULUMI_CONFIG_PASSPHRASE", "PULUMI_CONFIG_PASSPHRASE_FILE")


def project_of(store: Store) -> str:
    return f"dayfly-{store.installation}"


def new_owner(project: str, stack: str, name: str) -> Owner:
    """A stack on the user's backend if they named one, else in DAYFLY_HOME. Their login is never used."""
    backend, passphrase_file = _backend(), None
    has_own = any(name in os.environ for name in (*PASSPHRASE, "DAYFLY_SECRETS_PROVIDER"))
    if not has_own and not backend.startswith("http"):
        if not backend.startswith("file://"):
            key = "awskms://alias/name?region=us-east-1"
            hint = f"Set PULUMI_CONFIG_PASSPHRASE, or DAYFLY_SECRETS_PROVIDER to a key like `{key}`."
            raise UsageError(f"the Pulumi state at {backend} needs a key that all its users have", hint)
        passphrase_file = str(home() / "passphrase")
    return Owner(
        project=project,
        stack=stack,
        name=name,
        managed=True,
        backend=backend,
        passphrase_file=passphrase_file,
    )


def secrets_settings(in_state: Mapping[str, Any]) -> dict[str, str]:
    """The lines of a stack's file that make Pulumi go on with the key that its state names."""
    kind, state = in_state.get("type"), in_state.get("state") or {}
    if kind == "cloud":
        return {"secretsprovider": state["url"], "encryptedkey": state["encryptedkey"]}
    if kind == "passphrase":
        return {"encryptionsalt": state["salt"]}
    chosen = os.environ.get("DAYFLY_SECRETS_PROVIDER")  # for a stack that has had no update yet
    return {"secretsprovider": chosen} if chosen and not kind else {}


def is_elsewhere(owner: Owner, must_exist: bool) -> bool:
    """Whether the stack is in a folder of another computer, or was lost with its folder."""
    found = stacks_in_folder(owner)
    if found is None or owner.stack in found:
        return False
    return must_exist or owner.backend != _backend()


def _backend() -> str:
    backend = os.environ.get("PULUMI_BACKEND_URL") or f"file://{home() / 'state'}"
    if not backend.startswith("file://"):
        return backend
    path, mark, query = backend.removeprefix("file://").partition("?")
    return f"file://{Path(path).expanduser().absolute()}{mark}{query}"  # the same from any folder


def for_engine(url: str) -> str:
    """The engine cannot find an S3 bucket's region. An address without one is completed like a store's."""
    address, _, query = url.partition("?")
    bucket, given = re.match(r"s3://[\w.-]+", address), dict(parse_qsl(query))
    if not bucket or given.get("region"):
        return url
    endpoint = given.get("endpoint")
    if endpoint and "://" not in endpoint:
        is_plain = "true" in (given.get("disableSSL"), given.get("disable_https"))
        endpoint = f"{'http' if is_plain else 'https'}://{endpoint}"
    place = Location(url=bucket[0]).model_copy(update={"endpoint": endpoint})
    try:
        place = stores.resolve(place)
    except StoreError:  # the engine will say so, if it cannot reach it either
        place = stores.resolve(place, offline=True)
    if place.endpoint and not endpoint and "2" not in given.get("awssdk", ""):  # SDK 2 reads the variables
        given |= {"endpoint": place.endpoint, "s3ForcePathStyle": "true"}
    given["region"] = place.region or _users_region(given.get("profile"))
    return f"{address}?{urlencode(given)}"


def _users_region(profile: str | None) -> str:
    """For a service that does not tell its own. Most of those take any."""
    env, config = os.environ, configparser.RawConfigParser()
    with contextlib.suppress(configparser.Error, UnicodeError):
        config.read(Path(env.get("AWS_CONFIG_FILE") or "~/.aws/config").expanduser())
    profile = profile or env.get("AWS_PROFILE") or "default"
    section = profile if profile == "default" else f"profile {profile}"
    named = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION")
    return named or config.get(section, "region", fallback="us-east-1")


def folder_of(owner: Owner) -> Path | None:
    """None unless the backend is a folder."""
    path = (owner.backend or "").removeprefix("file://").partition("?")[0]
    return Path(path) if path.startswith("/") else None


def drop_torn_sidecars(owner: Owner) -> None:
    """A killed Pulumi can leave a state's .attrs file empty, and then only loads the state without it."""
    _drop_empty(owner, f"stacks/{owner.project}/*.attrs")


def drop_torn_locks(owner: Owner) -> bool:
    """Pulumi fails on a lock's empty temporary file. Call this only then: a live one starts empty too."""
    return _drop_empty(owner, f"locks/*/{owner.project}/{owner.stack}/*.tmp")


def _drop_empty(owner: Owner, pattern: str) -> bool:
    folder, dropped = folder_of(owner), False
    for file in folder.glob(f".pulumi/{pattern}") if folder else ():
        with contextlib.suppress(OSError):
            if not file.stat().st_size:
                file.unlink()
                dropped = True
    return dropped


def stacks_in_folder(owner: Owner) -> list[str] | None:
    """None unless the backend is a folder. No engine is needed, or even installed, to look in one."""
    if (folder := folder_of(owner)) is None:
        return None
    with contextlib.suppress(OSError):
        files = Path(folder, ".pulumi", "stacks", owner.project).iterdir()
        matches = (re.fullmatch(r"(.*)\.json(\.gz|\.zst)?", file.name) for file in files)
        return sorted({match[1] for match in matches if match})
    return []
