"""Cloud Storage: where a bucket is, what it charges to send, and the one that `dayfly setup gcp` makes."""

import contextlib
import re
from decimal import Decimal

from dayfly.components.contract import Storage
from dayfly.components.gcp import api
from dayfly.components.gcp.options import KMS_KEY, KMS_KEY_HINT, REGION
from dayfly.components.model import BucketRequest
from dayfly.errors import ProviderError, UsageError
from dayfly.spec.model import Location

INTERNET_USD_GB = Decimal("0.12")


class CloudStorage(Storage):
    def needs_login(self, location: Location) -> bool:
        return location.scheme == "gs"

    def region_of(self, location: Location) -> str | None:
        """A region, or a multi-region like `us`."""
        if location.scheme != "gs":
            return None
        if location.region:
            return location.region
        with contextlib.suppress(ProviderError):
            return str(api.call("storage", "GET", f"b/{location.bucket}")["location"]).lower()
        return None

    def download_usd_gb(self, bucket: Location) -> Decimal:
        return INTERNET_USD_GB if bucket.scheme == "gs" else Decimal(0)

    def plan_bucket(self, request: BucketRequest) -> Location:
        if not re.fullmatch(r"(?!goog|.*google)[a-z0-9][-_a-z0-9]{1,61}[a-z0-9]", request.name):
            hint = "Use 3 to 63 lower-case letters, digits, `-` and `_`, and nothing like `google`."
            raise UsageError(f"`{request.name}` cannot name a bucket", hint)
        if request.kms_key and not re.fullmatch(KMS_KEY, request.kms_key):
            raise UsageError(f"`{request.kms_key}` is not a Cloud KMS key", KMS_KEY_HINT)
        key_region = request.kms_key and request.kms_key.split("/")[3]
        region = request.region or key_region or "us-central1"
        if not re.fullmatch(f"{REGION}|us|eu|asia", region):
            raise UsageError(f"`{region}` is not a place for a bucket", "Give a region like `us-central1`.")
        if key_region and key_region != region:
            hint = "They must be in one place."
            raise UsageError(f"the key is in {key_region} and the bucket in {region}", hint)
        api.require_one_login()
        try:
            api.project(None)
        except ProviderError as error:
            raise UsageError(error.what, error.hint) from None
        return Location(url=f"gs://{request.name}", region=region, kms_key=request.kms_key)

    def declare_bucket(self, request: BucketRequest) -> None:
        import pulumi
        import pulumi_gcp as gcp

        from dayfly.components.gcp.machine import provider

        bucket = self.plan_bucket(request)
        project = api.project(None)
        gcp.storage.Bucket(
            bucket.bucket,
            project=project,
            name=bucket.bucket,
            location=str(bucket.region),
            uniform_bucket_level_access=True,  # grants for one prefix need it
            public_access_prevention="enforced",
            # Soft delete would keep, and bill, a week of every replaced checkpoint and every run's secrets.
            soft_delete_policy={"retention_duration_seconds": 0},
            lifecycle_rules=[{"action": {"type": "AbortIncompleteMultipartUpload"}, "condition": {"age": 1}}],
            encryption={"default_kms_key_name": bucket.kms_key} if bucket.kms_key else None,
            labels={"dayfly-storage": "true"},
            opts=pulumi.ResourceOptions(provider=provider("gcp", project)),
        )
