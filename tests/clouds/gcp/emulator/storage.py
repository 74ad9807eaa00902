"""Cloud Storage: buckets through the JSON API, objects through the XML API."""

import hashlib
import re
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import formatdate
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from tests.clouds.gcp.emulator.discovery import error, serve
from tests.clouds.kit.server import Response

SMALLEST_PART = 5 * 2**20


@dataclass
class Object:
    data: bytes
    written: float
    metadata: dict

    @property
    def headers(self):
        return self.metadata | {
            "ETag": _etag(self.data),
            "Last-Modified": formatdate(self.written, usegmt=True),
            "x-goog-generation": str(int(self.written * 1e6)),
        }


@dataclass
class Bucket:
    settings: dict
    objects: dict = field(default_factory=dict)
    uploads: dict = field(default_factory=dict)  # id -> part number -> bytes
    begun: dict = field(default_factory=dict)  # id -> key and time
    policy_written: float = 0


def _etag(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


def _xml(tag, *children, **fields):
    inner = "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in fields.items())
    return f"<{tag}>{inner}{''.join(children)}</{tag}>"


def _refusal(status, code, message):
    return Response(status, _xml("Error", Code=code, Message=message), {"Content-Type": "application/xml"})


class Storage:
    def __init__(self, cloud):
        self.cloud = cloud
        self.buckets = {}
        self.write_interval = 0  # Google allows about one write a second to one name
        self.policy_interval = 1  # and one a second to a bucket's policy
        self.hides_missing = False  # whether a missing object is a 403 to a caller who may not list
        for name in ("insert", "get", "delete", "getIamPolicy", "setIamPolicy", "testIamPermissions"):
            serve(cloud, f"storage.buckets.{name}", getattr(self, f"_{name}"))
        serve(cloud, "storage.objects.list", self._list_json)
        cloud.gcs.route("*", "/{bucket}/{key*}", self._xml_api)
        cloud.gcs.route("GET", "/{bucket}", self._xml_api)

    def add_bucket(self, name, objects=(), location="US-CENTRAL1", uniform=True):
        access = {"uniformBucketLevelAccess": {"enabled": uniform}}
        self.buckets[name] = Bucket(
            {"name": name, "id": name, "location": location, "iamConfiguration": access}
        )
        for key, data in dict(objects).items():
            self.buckets[name].objects[key] = Object(data, self.cloud.clock(), {})

    def _find(self, caller, name, permission):
        if name not in self.buckets:
            raise error(404, "notFound", "The specified bucket does not exist.")
        if not self.cloud.iam.allows(caller, permission, f"projects/_/buckets/{name}"):
            raise error(403, "forbidden", f"{caller} does not have {permission} access to the bucket.")
        return self.buckets[name]

    def _insert(self, caller, request):
        self.cloud.iam.require(caller, "storage.buckets.create", f"projects/{request.query['project']}")
        name = request.json()["name"]
        if not re.fullmatch(r"(?!goog|.*google)[a-z0-9][-_.a-z0-9]{1,61}[a-z0-9]", name):
            raise error(400, "invalid", f"Invalid bucket name: '{name}'")
        if name in self.buckets:
            raise error(409, "conflict", "The requested bucket name is not available.")
        now = self.cloud.clock.stamp()
        defaults = {
            "id": name,
            "softDeletePolicy": {"retentionDurationSeconds": "604800"},
            "projectNumber": "1234",
        }
        self.buckets[name] = Bucket(defaults | request.json() | {"timeCreated": now, "updated": now})
        self.buckets[name].settings["location"] = request.json().get("location", "US").upper()
        return self.buckets[name].settings

    def _get(self, caller, request, bucket):
        return self._find(caller, bucket, "storage.buckets.get").settings

    def _delete(self, caller, request, bucket):
        if self._find(caller, bucket, "storage.buckets.delete").objects:
            raise error(409, "conflict", "The bucket you tried to delete is not empty.")
        del self.buckets[bucket]
        self.cloud.iam.forget(f"projects/_/buckets/{bucket}")
        raise Response(204)

    def _list_json(self, caller, request, bucket):
        return {
            "items": [{"name": key} for key in self._find(caller, bucket, "storage.objects.list").objects]
        }

    def _getIamPolicy(self, caller, request, bucket):
        self._find(caller, bucket, "storage.buckets.getIamPolicy")
        version = request.query.get("optionsRequestedPolicyVersion", 1)
        return self.cloud.iam.policy(f"projects/_/buckets/{bucket}", version)

    def _setIamPolicy(self, caller, request, bucket):
        found = self._find(caller, bucket, "storage.buckets.setIamPolicy")
        access = found.settings.get("iamConfiguration", {})
        conditional = any("condition" in binding for binding in request.json().get("bindings") or [])
        if conditional and not access.get("uniformBucketLevelAccess", {}).get("enabled"):
            raise error(412, "conditionNotMet", "To set IAM conditions, enable uniform bucket-level access.")
        if self.cloud.clock() - found.policy_written < self.policy_interval:
            raise error(429, "rateLimitExceeded", "The rate of change requests to the bucket is too high.")
        policy = self.cloud.iam.set_policy(f"projects/_/buckets/{bucket}", request.json())
        found.policy_written = self.cloud.clock()
        return policy

    def _testIamPermissions(self, caller, request, bucket):
        if bucket not in self.buckets:
            raise error(404, "notFound", "The specified bucket does not exist.")
        return self.cloud.iam.held(caller, request, f"projects/_/buckets/{bucket}")

    def _xml_api(self, request, bucket, key=""):
        with self.cloud.clock.lock:
            try:
                caller = self.cloud.iam.authenticate(request)
            except Response:
                raise _refusal(401, "AuthenticationRequired", "Authentication required.") from None
            if bucket not in self.buckets:
                raise _refusal(404, "NoSuchBucket", "The specified bucket does not exist.")

            def need(permission):
                policy = f"projects/_/buckets/{bucket}"
                resource = f"{policy}/objects/{key}" if key and permission != "objects.list" else policy
                if not self.cloud.iam.allows(caller, f"storage.{permission}", resource, policy):
                    raise _refusal(
                        403, "AccessDenied", f"{caller} does not have storage.{permission} access."
                    )

            if not key and "uploads" in request.query:
                need("multipartUploads.list")
                return self._list_uploads(request.query, self.buckets[bucket])
            if not key:
                need("objects.list")
                return self._list(request.query, self.buckets[bucket])
            if "uploads" in request.query or "uploadId" in request.query:
                need("multipartUploads.create")
                return self._multipart(request, self.buckets[bucket], key, need)
            return self._object(request, self.buckets[bucket], key, need)

    def _object(self, request, bucket, key, need):
        if request.method == "PUT":
            return Response(200, b"", self._write(request, bucket, key, request.body, need).headers)
        need("objects.delete" if request.method == "DELETE" else "objects.get")
        if key not in bucket.objects:  # unlike S3, also for a delete
            if self.hides_missing:
                need("objects.list")
            raise _refusal(404, "NoSuchKey", "The specified key does not exist.")
        if request.method == "DELETE":
            del bucket.objects[key]
            return Response(204)
        data, headers = bucket.objects[key].data, bucket.objects[key].headers
        if request.headers.get("If-Match", headers["ETag"]) != headers["ETag"]:
            raise _refusal(412, "PreconditionFailed", "The pre-condition did not hold.")
        if not (span := re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", ""))):
            return Response(200, data, headers)
        first = int(span[1]) if span[1] else max(0, len(data) - int(span[2]))
        last = min(int(span[2]), len(data) - 1) if span[1] and span[2] else len(data) - 1
        if first >= len(data):
            raise _refusal(416, "InvalidRange", "The requested range cannot be satisfied.")
        return Response(
            206, data[first : last + 1], headers | {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
        )

    def _write(self, request, bucket, key, data, need):
        need("objects.create")
        old = bucket.objects.get(key)
        generation = old.headers["x-goog-generation"] if old else "0"
        if request.headers.get("x-goog-if-generation-match", generation) != generation:
            raise _refusal(412, "PreconditionFailed", "The pre-condition did not hold.")
        if old:
            need("objects.delete")
            if self.cloud.clock() - old.written < self.write_interval:
                raise _refusal(429, "SlowDown", "The object exceeded the rate limit for mutation operations.")
        metadata = {k: v for k, v in request.headers.items() if k.lower().startswith("x-goog-meta-")}
        bucket.objects[key] = Object(data, self.cloud.clock(), metadata)
        return bucket.objects[key]

    def _multipart(self, request, bucket, key, need):
        if "uploads" in request.query:
            id = secrets.token_hex(8)
            bucket.uploads[id], bucket.begun[id] = {}, (key, self.cloud.clock())
            return _xml("InitiateMultipartUploadResult", Key=key, UploadId=id)
        id = request.query["uploadId"]
        if id not in bucket.uploads:
            raise _refusal(404, "NoSuchUpload", "The requested upload was not found.")
        if request.method == "PUT":
            bucket.uploads[id][int(request.query["partNumber"])] = request.body
            return Response(200, b"", {"ETag": _etag(request.body)})
        if request.method == "DELETE":
            del bucket.uploads[id]
            return Response(204)
        parts = []
        for named in ElementTree.fromstring(request.body):
            parts.append(bucket.uploads[id].get(int(named.findtext("PartNumber"))))
            if parts[-1] is None or _etag(parts[-1]) != named.findtext("ETag"):
                raise _refusal(400, "InvalidPart", "One or more of the specified parts could not be found.")
        if any(len(part) < SMALLEST_PART for part in parts[:-1]):
            raise _refusal(400, "InvalidArgument", "A part that is not the last is smaller than 5 MiB.")
        headers = self._write(request, bucket, key, b"".join(parts), need).headers
        del bucket.uploads[id]
        return Response(200, _xml("CompleteMultipartUploadResult", Key=key, ETag=headers["ETag"]), headers)

    def _list_uploads(self, query, bucket):
        after = query.get("key-marker", ""), query.get("upload-id-marker", "")
        found = sorted((bucket.begun[id][0], id) for id in bucket.uploads)
        found = [one for one in found if one[0].startswith(query.get("prefix", "")) and one > after]
        shown, more = found[: self.cloud.page_size], {"IsTruncated": "false"}
        if shown != found:
            more = {"IsTruncated": "true", "NextKeyMarker": shown[-1][0], "NextUploadIdMarker": shown[-1][1]}
        times = {id: datetime.fromtimestamp(bucket.begun[id][1], UTC).isoformat() for _, id in shown}
        entries = (_xml("Upload", Key=key, UploadId=id, Initiated=times[id]) for key, id in shown)
        return _xml("ListMultipartUploadsResult", *entries, **more)

    def _list(self, query, bucket):
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        entries = {}
        for key in sorted(key for key in bucket.objects if key.startswith(prefix)):
            if delimiter and delimiter in key[len(prefix) :]:
                folder = key[: key.index(delimiter, len(prefix)) + 1]
                entries[folder] = _xml("CommonPrefixes", Prefix=folder)
            else:
                found = bucket.objects[key]
                written = datetime.fromtimestamp(found.written, UTC).isoformat()
                entries[key] = _xml(
                    "Contents", Key=key, LastModified=written, ETag=_etag(found.data), Size=len(found.data)
                )
        names = [
            name for name in entries if name > query.get("continuation-token", query.get("start-after", ""))
        ]
        shown = names[: min(self.cloud.page_size, int(query.get("max-keys", 1000)))]
        more = {"NextContinuationToken": shown[-1]} if shown != names else {}
        return _xml("ListBucketResult", *(entries[name] for name in shown), **more)
