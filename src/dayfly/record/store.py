"""One class for a folder, S3 and its compatibles, and GCS."""

import collections
import contextlib
import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from obstore import exceptions
from obstore.store import GCSStore, ObjectStore, S3Store

from dayfly.errors import RecordError, StoreError, UsageError
from dayfly.record.absence import Absence
from dayfly.record.connect import Access, NoCredentialsError, connect, volume_region
from dayfly.spec.model import Location

if TYPE_CHECKING:
    from obstore import ObjectMeta

    from dayfly.record.multipart import Upload, Uploads

PART_BYTES = 8 * 2**20
MAX_OBJECT_BYTES = 32 * 2**20
_PIECE_BYTES = 2**20
_PARTS_IN_FLIGHT = 4
_MAX_PARTS = 9_000  # S3 allows 10,000
_MAX_COPY_BYTES = 5 * 10**9  # in one request to S3
_REFUSED = (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError, PermissionError)
_MISSING = (FileNotFoundError, exceptions.NotFoundError)


class Store:
    """Keys are relative to the location. A missing object is None; any other failure raises."""

    def __init__(self, location: Location, access: Access | None = None) -> None:
        self.location, self.access = location, access or {}
        self._client: ObjectStore | None = None
        self._absence = Absence(lambda key: self._open().head(key))
        self._volume = None
        if location.scheme == "s3" and volume_region(location.endpoint):
            from dayfly.record.network_volume import NetworkVolume

            self._volume = NetworkVolume(location, self.access)

    @property
    def installation(self) -> str:
        """An id of this location, which is the same on every computer that uses it."""
        return hashlib.sha256(self.location.url.encode()).hexdigest()[:12]

    @property
    def etag_may_be_md5(self) -> bool:
        """Whether an ETag from here may be a digest of what is stored."""
        return self.location.scheme != "file" and not self._volume and not self.location.kms_key

    def url(self, key: str) -> str:
        return (self.location / key).url if key else self.location.url

    def head(self, key: str) -> "ObjectMeta | None":
        with self._errors("read", key), contextlib.suppress(*_MISSING), self._unmasked(key):
            return (self._volume or self._open()).head(key)
        return None

    def modified(self, key: str) -> datetime | None:
        meta = self.head(key)
        return meta["last_modified"] if meta else None

    def get(self, key: str) -> bytes | None:
        """A small object, whole."""
        with self._errors("read", key):
            try:
                with self._unmasked(key):
                    if self._volume:
                        if len(data := self._volume.get(key, MAX_OBJECT_BYTES + 1)) <= MAX_OBJECT_BYTES:
                            return data
                    elif (answer := self._open().get(key)).meta["size"] <= MAX_OBJECT_BYTES:
                        return bytes(answer.bytes())
            except _MISSING as error:
                if "<Code>NoSuchBucket</Code>" in str(error):
                    raise
                return None
        raise RecordError("this object is far larger than any that dayfly writes", where=self.url(key))

    def put(self, key: str, data: bytes) -> str | None:
        """Returns the store's ETag."""
        with self._errors("write", key):
            return self._open(create=True).put(key, data, use_multipart=False)["e_tag"]

    def claim(self, key: str, data: bytes) -> bool:
        """Write the object unless it exists. True if it now holds this data."""
        # Reading first also serves stores that ignore a conditional put.
        if (present := self.get(key)) is not None:
            return present == data
        with self._errors("write", key), contextlib.suppress(exceptions.AlreadyExistsError):
            if self._volume:
                return self._volume.claim(key, data, self.put)
            try:
                self._open(create=True).put(key, data, mode="create")
                return True
            except exceptions.GenericError as error:
                if "NotImplemented" not in str(error):
                    raise
                self.put(key, data)  # some S3 services refuse the condition
        return self.get(key) == data

    def upload(self, key: str, source: Path, progress: Callable[[int], None] = lambda count: None) -> None:
        self.write(key, pieces_of(source, progress), source.stat().st_size)

    def copy(self, source: str, target: str) -> None:
        """Copies within the store if it can do that, and otherwise through this computer."""
        size = self._size(source)
        with contextlib.suppress(StoreError), self._errors("write", target):
            if size > _MAX_COPY_BYTES and self.location.scheme == "s3" and (uploads := self._uploads()):
                uploads.copy(source, target, size)
            else:
                self._open().copy(source, target)
            if (copied := self.head(target)) and copied["size"] == size:  # S3 can fail with a 200
                return
        self.write(target, map(bytes, self.between(source, 0, size)), size)

    def write(self, key: str, pieces: Iterator[bytes], size: int) -> str | None:
        """An object of any size. Returns the store's ETag."""
        if size <= PART_BYTES:
            return self.put(key, b"".join(pieces))
        part, unreadable = self.part_bytes(size), []

        def watched() -> Iterator[bytes]:
            try:
                yield from pieces
            except OSError as error:
                unreadable.append(error)
                raise

        try:
            with self._errors("write", key):
                in_flight = max(_PARTS_IN_FLIGHT * PART_BYTES // part, 1)
                # A network volume joins the parts before it answers, which takes minutes above 10 GB.
                client = connect(self.location.model_dump(), self.access, slow=True) if self._volume else None
                client = client or self._open(create=True)
                return client.put(key, watched(), chunk_size=part, max_concurrency=in_flight)["e_tag"]
        except StoreError:
            if unreadable:  # the local file failed, so callers must not retry it as a StoreError
                raise unreadable[0] from None
            raise

    def part_bytes(self, size: int) -> int:
        return PART_BYTES if self.location.scheme == "file" else max(PART_BYTES, -(-size // _MAX_PARTS))

    def stream(self, key: str, is_small: bool = False) -> Iterator[memoryview]:
        """An object of any size, in order, with a few parts read ahead. A small one takes one request."""
        if not is_small:
            yield from self.between(key, 0, self._size(key))
        elif (data := self.get(key)) is not None:
            yield memoryview(data)
        else:
            raise self._missing(key)

    def between(self, key: str, first: int, end: int) -> Iterator[memoryview]:
        """A range of an object, in parts.

        It reads on other threads, so that a put can consume the parts: obstore panics if re-entered.
        """

        def part(start: int) -> memoryview:
            with self._errors("read", key):
                reader = self._volume or self._open()
                return memoryview(reader.get_range(key, start=start, end=min(start + PART_BYTES, end)))

        with ThreadPoolExecutor(_PARTS_IN_FLIGHT) as pool:
            ahead: collections.deque[Future[memoryview]] = collections.deque()
            for start in range(first, end, PART_BYTES):
                ahead.append(pool.submit(part, start))
                if len(ahead) == _PARTS_IN_FLIGHT:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def objects(self, prefix: str) -> Iterator["ObjectMeta"]:
        """Everything under a prefix. Machines have no right to list."""
        if self._absent():
            return
        with self._errors("list", prefix):
            if self._volume:
                yield from self._volume.objects(prefix)
                return
            for page in self._open().list(prefix or None, chunk_size=1000):
                yield from page

    def folders(self, prefix: str) -> list[str]:
        if self._absent():
            return []
        with self._errors("list", prefix):
            if self._volume:
                return self._volume.folders(prefix)
            found = self._open().list_with_delimiter(prefix)["common_prefixes"]
        return [path.rpartition("/")[2] for path in found]

    def delete(self, key: str) -> None:
        with self._errors("delete", key), contextlib.suppress(*_MISSING), self._unmasked(key):
            (self._volume or self._open()).delete(key)

    def delete_under(self, prefix: str, last: tuple[str, ...] = ()) -> None:
        with contextlib.suppress(StoreError):  # not every login may list uploads
            self.abort_uploads(self.unfinished_uploads(prefix))
        keys = [meta["path"] for meta in self.objects(prefix) if meta["path"] not in last]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.delete, keys))
        for key in last:
            self.delete(key)

    def unfinished_uploads(self, prefix: str) -> list["Upload"]:
        """Those that were killed, and those that are under way."""
        uploads = self._uploads()
        return uploads.under(prefix) if uploads else []

    def abort_uploads(self, chosen: Iterable["Upload"]) -> None:
        if uploads := self._uploads():
            for upload in chosen:
                uploads.abort(upload)

    def _uploads(self) -> "Uploads | None":
        """None for a folder, and for a machine's own identity, which may not list."""
        if self.location.scheme == "file":
            return None
        with self._errors("list", ""):
            client = self._open()
        if not isinstance(client, S3Store | GCSStore) or client.credential_provider is None:
            return None
        from dayfly.record.multipart import Uploads  # it needs httpx, which a machine does not have

        return Uploads(self.location, client.credential_provider)

    def _size(self, key: str) -> int:
        if (meta := self.head(key)) is None:
            raise self._missing(key)
        return meta["size"]

    def _missing(self, key: str) -> RecordError:
        return RecordError("this object is missing from the store", where=self.url(key))

    def _absent(self) -> bool:
        return self.location.scheme == "file" and not Path(self.location.url).exists()

    def _open(self, create: bool = False) -> ObjectStore:
        if self._client is None:
            if self._absent():
                if not create:  # reading must leave no folder behind
                    raise FileNotFoundError(self.location.url)
                Path(self.location.url).mkdir(parents=True, exist_ok=True, mode=0o700)
            self._client = connect(self.location.model_dump(), self.access)
        return self._client

    @contextlib.contextmanager
    def _unmasked(self, key: str) -> Iterator[None]:
        """A machine may not list, and so may be refused an object that is only missing."""
        try:
            yield
        except exceptions.PermissionDeniedError:
            if self.access and not self._volume and self._absence.explains_refusal(key):
                raise FileNotFoundError(key) from None
            raise

    @contextlib.contextmanager
    def _errors(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except NoCredentialsError as error:
            raise UsageError("no credentials for this storage", str(error), self.location.url) from None
        except (exceptions.BaseError, OSError, ValueError) as error:
            hint = "Check that the storage exists, can be reached and has room."
            if isinstance(error, _REFUSED):
                hint = "Check your credentials and their rights on this storage."
            raise StoreError(f"cannot {verb} {self.url(key)}: {_cause(error)}", hint) from error


def pieces_of(source: Path, progress: Callable[[int], None]) -> Iterator[bytes]:
    with source.open("rb", buffering=0) as file:
        while piece := file.read(_PIECE_BYTES):
            yield piece
            progress(len(piece))


def _cause(error: Any) -> str:
    text = str(error).partition("Debug source")[0].strip()
    if coded := re.search(r"<Code>(.*?)</Code>(?:\s*<Message>(.*?)</Message>)?", text):
        return ": ".join(filter(None, coded.groups()))
    return " ".join(text.split())[:400]


def is_refusal(error: StoreError) -> bool:
    """Whether the store answered, and said no."""
    return isinstance(error.__cause__, _REFUSED)
