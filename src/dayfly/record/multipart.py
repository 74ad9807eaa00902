"""What obstore cannot do with multipart uploads: list and abort unfinished ones, which bill, and copy."""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import httpx

from dayfly.errors import StoreError
from dayfly.record.connect import sigv4, volume_region
from dayfly.retry import retry
from dayfly.spec.model import Location

_PAUSES = (0.2, 1)
COPY_PART_BYTES = 2**30


class _TransientError(StoreError):
    """The same request may work a moment later."""


@dataclass(frozen=True)
class Upload:
    key: str  # relative to the location
    id: str
    started_at: datetime


class Uploads:
    """S3, its compatibles and Cloud Storage have the same calls. `login` gives obstore's credentials."""

    def __init__(self, location: Location, login: Any) -> None:
        self._location, self._login = location, login
        self._root = f"{location.prefix}/" if location.prefix else ""
        self._region = volume_region(location.endpoint) or location.region or "us-east-1"
        is_google = location.scheme == "gs"
        default = (
            "https://storage.googleapis.com" if is_google else f"https://s3.{self._region}.amazonaws.com"
        )
        self._bucket = f"{(location.endpoint or default).rstrip('/')}/{location.bucket}"

    def under(self, folder: str) -> list[Upload]:
        prefix = self._root + (f"{folder}/" if folder else "")
        found = list(self._listed(prefix, prefix)) if prefix else []
        if found or (prefix and not (self._location.scheme == "s3" and self._location.endpoint)):
            return found
        # MinIO takes a prefix for a whole key. Without one, it also lists the uploads of its other buckets.
        keys = dict.fromkeys(self._root + upload.key for upload in self._listed("", prefix))
        return list(dict.fromkeys(upload for key in keys for upload in self._listed(key, key)))

    def abort(self, upload: Upload) -> None:
        self._call("DELETE", f"/{quote(self._root + upload.key)}", {"uploadId": upload.id})

    def copy(self, source: str, target: str, size: int) -> None:
        """Within S3, for an object that is too large for one request."""
        path, key = f"/{quote(self._root + target)}", self._location.kms_key
        sse = {
            "x-amz-server-side-encryption": "aws:kms",
            "x-amz-server-side-encryption-aws-kms-key-id": key or "",
        }
        upload = Upload(
            target,
            self._answer("UploadId", "POST", path, {"uploads": ""}, sse if key else {}),
            datetime.now(UTC),
        )

        def part(start: int) -> str:
            number = start // COPY_PART_BYTES + 1
            headers = {
                "x-amz-copy-source": quote(f"/{self._location.bucket}/{self._root}{source}"),
                "x-amz-copy-source-range": f"bytes={start}-{min(start + COPY_PART_BYTES, size) - 1}",
            }
            tag = self._answer(
                "ETag", "PUT", path, {"partNumber": str(number), "uploadId": upload.id}, headers
            )
            return f"<Part><PartNumber>{number}</PartNumber><ETag>{escape(tag)}</ETag></Part>"

        try:
            with ThreadPoolExecutor(8) as pool:
                parts = "".join(pool.map(part, range(0, size, COPY_PART_BYTES)))
            body = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()
            self._answer("ETag", "POST", path, {"uploadId": upload.id}, {}, body)
        except BaseException:
            with contextlib.suppress(StoreError):
                self.abort(upload)
            raise

    def _answer(
        self,
        tag: str,
        method: str,
        path: str,
        query: dict[str, str],
        headers: Mapping[str, str],
        body: bytes = b"",
    ) -> str:
        """S3 can report an error in an answer of status 200."""
        with contextlib.suppress(ElementTree.ParseError):
            if found := ElementTree.fromstring(self._call(method, path, query, headers, body)).findtext(
                f"{{*}}{tag}"
            ):
                return found
        raise StoreError(f"cannot copy within {self._location.url}: the answer has no {tag}")

    def _listed(self, asked: str, wanted: str) -> Iterator[Upload]:
        query = {"uploads": ""} | ({"prefix": asked} if asked else {})
        while True:
            try:
                page = ElementTree.fromstring(self._call("GET", "", query))
                for entry in page.iterfind("{*}Upload"):
                    if (key := entry.findtext("{*}Key") or "").startswith(wanted):
                        at = datetime.fromisoformat(entry.findtext("{*}Initiated") or "")
                        at = at if at.tzinfo else at.replace(tzinfo=UTC)
                        yield Upload(key.removeprefix(self._root), entry.findtext("{*}UploadId") or "", at)
            except (ElementTree.ParseError, ValueError):
                raise StoreError(f"the list of uploads in {self._location.url} is not understood") from None
            following = query | {
                "key-marker": page.findtext("{*}NextKeyMarker") or "",
                "upload-id-marker": page.findtext("{*}NextUploadIdMarker") or "",
            }
            if page.findtext("{*}IsTruncated") != "true" or following == query:
                return
            query = following

    def _call(
        self, method: str, path: str, query: dict[str, str], more: Mapping[str, str] = {}, body: bytes = b""
    ) -> bytes:
        url = f"{self._bucket}{path}?{urlencode(sorted(query.items()), quote_via=quote)}"
        verb, seconds = {"GET": ("list the", 30), "DELETE": ("abort", 30)}.get(method, ("copy into", 600))
        failure = f"cannot {verb} unfinished uploads in {self._location.url}"

        def send() -> bytes:
            try:
                headers = self._headers(method, url, more, body)
                answer = httpx.request(method, url, headers=headers, content=body or None, timeout=seconds)
            except Exception as error:  # a login can fail in its library's own way
                raise _TransientError(f"{failure}: {error}") from None
            if answer.is_success or (method == "DELETE" and answer.status_code == 404):
                return answer.content
            is_transient = answer.status_code in (429, 500, 502, 503, 504)
            raise (_TransientError if is_transient else StoreError)(f"{failure}: HTTP {answer.status_code}")

        return retry(send, _TransientError, _PAUSES)

    def _headers(self, method: str, url: str, more: Mapping[str, str], body: bytes) -> dict[str, str]:
        login = self._login()
        if self._location.scheme == "gs":
            return {"authorization": f"Bearer {login['token']}"}
        headers = {**more, "x-amz-content-sha256": hashlib.sha256(body).hexdigest()}
        if login["token"]:
            headers["x-amz-security-token"] = login["token"]
        keys = {"id": login["access_key_id"], "secret": login["secret_access_key"]}
        return sigv4(method, url, headers, body, keys, self._region, "s3")
