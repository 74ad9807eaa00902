"""Reads a RunPod network volume. Its S3 is a thin layer over files, which obstore can only write to."""

import contextlib
import functools
import itertools
import random
import ssl
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from http.client import HTTPException, HTTPResponse, IncompleteRead
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from dayfly.record.connect import Access, volume_request
from dayfly.retry import retry
from dayfly.spec.model import Location

if TYPE_CHECKING:
    from obstore import ObjectMeta

T = TypeVar("T")
Reader = Callable[[HTTPResponse], T]
STALE_BID = timedelta(seconds=60)  # after this, its writer is assumed to be dead
_PAUSES = (0.2, 0.5, 1, 2, 4, 4)
_LISTING_PAUSES = (1, 2, 4, 8, 15, 30, 30, 30)  # while RunPod hashes files that a pod wrote
_PARTS = ".s3compat_uploads/"


class _TransientError(OSError):
    """The same request may work a moment later."""


class StuckListingError(OSError):
    """The next page's token is missing or repeated."""


class NetworkVolume:
    """Keys are relative to the location. Failures are OSErrors; a missing key is a FileNotFoundError."""

    def __init__(self, location: Location, access: Access) -> None:
        self._endpoint, self._bucket, self._access = location.endpoint or "", location.bucket, access
        self._root = f"{location.prefix}/" if location.prefix else ""

    def head(self, key: str) -> "ObjectMeta":
        """Sends a GET and leaves its body unread, since HEAD answers 403 for a missing key."""

        def meta(answer: HTTPResponse) -> "ObjectMeta":
            modified = parsedate_to_datetime(answer.headers.get("Last-Modified", ""))
            return _meta(key, answer.headers.get("Content-Length", ""), modified, answer.headers["ETag"])

        try:
            return self._call("GET", self._root + key, meta)
        except OSError as error:
            if "<Code>InvalidArgument</Code>" in str(error) and any(self._entries(key, deep=False)):
                raise FileNotFoundError(f"{key} is a folder") from None
            raise

    def get(self, key: str, most: int) -> bytes:
        def body(answer: HTTPResponse) -> bytes:
            data = answer.read(most)
            if answer.length and len(data) < most:
                raise IncompleteRead(data)
            return data

        return self._call("GET", self._root + key, body)

    def get_range(self, key: str, start: int, end: int) -> bytes:
        data = self._call("GET", self._root + key, lambda answer: answer.read(), span=f"{start}-{end - 1}")
        if len(data) != end - start:
            raise OSError(f"{len(data):,} bytes came in place of {end - start:,}")
        return data

    def delete(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._call("DELETE", self._root + key, lambda answer: None)

    def objects(self, folder: str) -> Iterator["ObjectMeta"]:
        return (meta for meta in self._entries(folder, deep=True) if not meta["path"].endswith("/"))

    def folders(self, folder: str) -> list[str]:
        """The subfolders that hold a file at any depth. Unlike S3, a volume also keeps empty folders."""
        below = _subfolders(folder, self._entries(folder, deep=False))
        with ThreadPoolExecutor(8) as pool:
            filled = list(itertools.compress(below, pool.map(self._has_files, below)))
        return [path.rpartition("/")[2] for path in filled]

    def claim(self, key: str, data: bytes, put: Callable[[str, bytes], object]) -> bool:
        """Writes the key unless it exists, although a volume has no conditional put.

        Each writer puts a bid (an empty file) beside the key, and writes only if it then lists no other bid.
        If two bid at once, the one that lists later sees both bids. Both may back off, and then try again.
        """
        folder, give_up = key.rpartition("/")[0], time.monotonic() + 3 * STALE_BID.total_seconds()
        while time.monotonic() < give_up:
            bid, began, writing = f"{key}.bid-{uuid.uuid4().hex}", time.monotonic(), False
            try:
                put(bid, b"")
                listed = {meta["path"]: meta["last_modified"] for meta in self._entries(folder, deep=False)}
                rivals = [path for path in listed if path.startswith(f"{key}.bid-") and path != bid]
                alone = bid in listed and all(listed[bid] - listed[path] > STALE_BID for path in rivals)
                with contextlib.suppress(FileNotFoundError):  # only after listing: a winner deletes its bid
                    return self.get(key, len(data) + 1) == data
                if alone and time.monotonic() - began < STALE_BID.total_seconds() / 2:
                    writing = True
                    put(key, data)
                    writing = False
                    return True
            finally:
                if not writing:  # a put that failed may still land
                    with contextlib.suppress(OSError):  # the bid goes stale
                        self.delete(bid)
            time.sleep(random.uniform(0, min(4 * (time.monotonic() - began) + 0.2, 5)))
        why = "other writers keep competing for it, or the volume does not list what was just written"
        raise OSError(why)

    def _has_files(self, folder: str) -> bool:
        entries = list(self._entries(folder, deep=False))  # a deep listing of a large run takes minutes
        here = any(not meta["path"].endswith("/") for meta in entries)
        return here or any(map(self._has_files, _subfolders(folder, entries)))

    def _entries(self, folder: str, deep: bool) -> Iterator["ObjectMeta"]:
        """The path of a folder ends with a slash. A deep listing includes the empty folders."""
        query = {"list-type": "2", "prefix": self._root + (f"{folder}/" if folder else "")}
        query |= {} if deep else {"delimiter": "/"}
        tokens: set[str] = set()
        pauses = iter(_LISTING_PAUSES)  # shared by all pages

        def next_page() -> tuple[ElementTree.Element, str | None]:
            page = self._call("GET", "", _listing, urlencode(sorted(query.items()), quote_via=quote))
            if page.findtext("{*}IsTruncated") != "true":
                return page, None
            if not (token := page.findtext("{*}NextContinuationToken")) or token in tokens:
                raise StuckListingError("the listing does not get past one page; try again in a few minutes")
            return page, token

        while True:
            try:
                page, token = retry(next_page, StuckListingError, pauses)
            except FileNotFoundError:
                if tokens:
                    raise
                return
            for entry in (*page.iterfind("{*}Contents"), *page.iterfind("{*}CommonPrefixes")):
                path = entry.findtext("{*}Key") or entry.findtext("{*}Prefix") or ""
                modified = datetime.fromisoformat(entry.findtext("{*}LastModified") or "1970-01-01")
                if path != self._root and not path.startswith(_PARTS):
                    size = entry.findtext("{*}Size") or "0"
                    yield _meta(path.removeprefix(self._root), size, modified, None)
            if not token:
                return
            tokens.add(token)
            query["continuation-token"] = token

    def _call(self, method: str, key: str, read: Reader[T], query: str = "", span: str = "") -> T:
        path = f"{self._bucket}/{key}" if key else self._bucket

        def send() -> T:
            request = volume_request(self._endpoint, self._access, method, path, query)
            if span:
                request.add_header("Range", f"bytes={span}")
            try:
                with urllib.request.urlopen(request, timeout=120, context=_tls()) as answer:
                    return read(answer)
            except urllib.error.HTTPError as refusal:
                raise _failure(refusal) from None
            except (OSError, HTTPException, ElementTree.ParseError) as error:
                raise _TransientError(str(error)) from None

        return retry(send, _TransientError, _PAUSES)


def _subfolders(folder: str, entries: Iterable["ObjectMeta"]) -> list[str]:
    return sorted({meta["path"][:-1] for meta in entries if meta["path"].endswith("/")} - {folder})


def _listing(answer: HTTPResponse) -> ElementTree.Element:
    page = ElementTree.fromstring(answer.read())
    if not page.tag.endswith("ListBucketResult"):
        raise OSError("the answer is not a listing")
    return page


def _failure(refusal: urllib.error.HTTPError) -> OSError:
    text = f"{refusal}"
    with refusal, contextlib.suppress(OSError, HTTPException):
        text += f" {refusal.read(2000).decode(errors='replace')}"
    if refusal.code >= 500 or refusal.code == 429:
        return _TransientError(text)
    missing = refusal.code == 404 or (refusal.code == 400 and "object not found" in text.lower())
    if missing and "NoSuchBucket" not in text:
        return FileNotFoundError(text)
    return PermissionError(text) if refusal.code in (401, 403) else OSError(text)


def _meta(path: str, size: str, modified: datetime, e_tag: str | None) -> "ObjectMeta":
    modified = modified if modified.tzinfo else modified.replace(tzinfo=UTC)
    return {"path": path, "size": int(size), "last_modified": modified, "e_tag": e_tag, "version": None}


@functools.cache
def _tls() -> ssl.SSLContext:
    context = ssl.create_default_context()
    with contextlib.suppress(ImportError):  # some Pythons for macOS have no certificates of their own
        import certifi

        context.load_verify_locations(certifi.where())
    return context
