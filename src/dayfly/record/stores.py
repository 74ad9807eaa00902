"""Which store a command means, and which record in it."""

import contextlib
import os
import re
from pathlib import Path

from dayfly.errors import DayflyError, StoreError, UsageError
from dayfly.home import home, write_private
from dayfly.record import launches, run_ids
from dayfly.record.connect import volume_region
from dayfly.record.run_record import RunRecord
from dayfly.record.store import Store
from dayfly.spec.load import location as parse_location
from dayfly.spec.model import Location
from dayfly.typos import nearest


class NoSuchRunError(UsageError):
    """Every store answered, and none has it."""


class NotARunError(UsageError):
    """The text cannot name a run."""


class AmbiguousRunError(UsageError):
    """Several stores have it."""


def local_default() -> Location:
    return Location(url=str(home() / "storage"))


def configured(flag: str | None = None) -> Location | None:
    """The storage that the user chose for this command, if any."""
    for origin, text in (("--storage", flag), ("DAYFLY_STORAGE", os.environ.get("DAYFLY_STORAGE"))):
        if text:
            if (chosen := parse_location(text, origin)).scheme == "run":
                raise UsageError("only an input can be `run:`", "Give a bucket or a folder.", origin)
            return chosen
    return None


def saved_default() -> Location | None:
    file = home() / "default-storage.json"
    return Location.model_validate_json(file.read_bytes()) if file.exists() else None


def save_default(location: Location) -> None:
    write_private(home() / "default-storage.json", location.model_dump_json())
    remember(Store(location))


def remember(store: Store) -> None:
    """Lets later commands find a run by its id alone, when the spec named the storage."""
    write_private(home() / "stores" / f"{store.installation}.json", store.location.model_dump_json())


def remembered() -> list[Location]:
    saved = [Location.model_validate_json(file.read_bytes()) for file in sorted(home().glob("stores/*.json"))]
    return list({place.url: place for place in (local_default(), *saved)}.values())


def resolve(location: Location, like: Location | None = None, offline: bool = False) -> Location:
    """Fills in endpoint and region, since a machine has neither our variables nor our saved stores."""
    if not location.is_bucket:
        return location
    variables = {"s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"), "gs": ("STORAGE_EMULATOR_HOST",)}
    endpoint = location.endpoint or next(filter(None, map(os.environ.get, variables[location.scheme])), None)
    for known in filter(None, [like, *remembered()]):
        same_bucket = (known.scheme, known.bucket) == (location.scheme, location.bucket)
        if same_bucket and endpoint in (None, known.endpoint):
            given = location.model_dump(exclude_none=True)
            inherited = known.model_dump(exclude=None if known.url == location.url else {"kms_key"})
            if known is not like or location.credentials:  # a job never runs with another job's login
                inherited.pop("login", None)
            return Location(**inherited | given)
    if like and like.scheme == location.scheme:
        endpoint = endpoint or like.endpoint
    region = volume_region(endpoint) or location.region
    if volume_region(endpoint) and location.kms_key:
        raise UsageError("a network volume takes no customer key", "Remove `kms_key`.", location.url)
    if location.scheme == "s3" and not region and not offline:
        region = bucket_region(location.model_copy(update={"endpoint": endpoint}))
        region = region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return location.model_copy(update={"endpoint": endpoint and endpoint.rstrip("/"), "region": region})


def bucket_region(location: Location) -> str | None:
    """S3 refuses a request that is signed for another region, but tells the right one without a login."""
    import httpx

    endpoint = location.endpoint or "https://s3.amazonaws.com"
    try:
        answer = httpx.head(f"{endpoint.rstrip('/')}/{location.bucket}", timeout=30)
    except httpx.HTTPError as error:
        hint = "Check the network and the endpoint."
        raise StoreError(f"cannot reach {location.url}: {error}", hint) from None
    return answer.headers.get("x-amz-bucket-region") or None


def to_search(flag: str | None, even_if_down: bool = False) -> list[Store]:
    if chosen := configured(flag):
        return [_for_tags(chosen) if even_if_down else _reopened(chosen)]
    return [Store(place) for place in remembered()]


def _reopened(location: Location, offline: bool = False) -> Store:
    """With the login of the last run that this computer launched there."""
    return Store(resolve(location, next((k for k in remembered() if k.url == location.url), None), offline))


def _for_tags(location: Location) -> Store:
    """Machines' tags depend only on the URL, so they can be found while the store does not answer."""
    try:
        return _reopened(location)
    except StoreError:
        return _reopened(location, offline=True)


def find(run: str, flag: str | None = None, exact: bool = False) -> RunRecord:
    """`run` is a run id, the URL of its record or, unless `exact`, a stack's name for its newest run."""
    place, run_id = _parsed(run)
    stores = [_reopened(place)] if place else to_search(flag)
    matches, failures = _search(stores, run_id, exact or bool(place))
    if not matches and not (place or flag) and configured():  # the spec's storage comes before the variable
        matches, _ = _search([Store(known) for known in remembered()], run_id, exact)
    if len(matches) > 1:
        urls = " or ".join(record.url for record in matches)
        raise AmbiguousRunError(f"several stores have a run `{run_id}`", f"Name one: {urls}")
    if matches:
        return matches[0]
    if failures:
        raise failures[0]
    hint = "`dayfly ls` lists the runs; --storage names another store."
    if Path(run).is_file():
        hint = "That is a file. Give the run id that `dayfly run` or `dayfly up` printed."
    with contextlib.suppress(DayflyError):
        known = [name for store in stores for name in store.folders("runs")]
        if near := nearest(run_id, known, any_number=True):
            hint = f"Did you mean `{near}`?"
    raise NoSuchRunError(f"there is no run `{run_id}` in {', '.join(s.location.url for s in stores)}", hint)


def find_near(run: str, storage: Location) -> RunRecord:
    """As `find`, for a job that names a run. The job's own storage comes first."""
    place, name = _parsed(run)
    return (None if place else run_ids.meant_by(Store(storage), name)) or find(run)


def possible_records(run: str, flag: str | None = None) -> list[RunRecord]:
    """Where a run would be that `find` cannot find, as its record is gone or its store does not answer."""
    place, name = _parsed(run)
    stores = [_for_tags(place)] if place else to_search(flag, even_if_down=True)
    if not (place or flag):
        searched = {store.location.url for store in stores}
        stores += [Store(known) for known in remembered() if known.url not in searched]
    records = []
    for store in stores:
        launched = sorted(launches.on_this_computer(store), key=lambda one: one.request.created_at)
        newest = [] if place else [one.run_id for one in launched if one.stack_name == name][-1:]
        records += [RunRecord(store, run_id) for run_id in dict.fromkeys([*newest, name])]
    return records


def _parsed(run: str) -> tuple[Location | None, str]:
    base, found, run_id = run.rstrip("/").rpartition("/runs/")
    if not re.fullmatch(run_ids.RUN_ID, run_id) or (not found and run_id != run):
        raise NotARunError(f"`{run}` is not a run id or a record's URL", "`dayfly ls` lists the runs.")
    return parse_location(base, run) if found else None, run_id


def _search(stores: list[Store], run_id: str, exact: bool) -> tuple[list[RunRecord], list[DayflyError]]:
    matches, failures = [], []
    for store in stores:
        try:
            if record := run_ids.meant_by(store, run_id, exact):
                matches.append(record)
        except DayflyError as error:
            failures.append(error)
    return matches, failures
