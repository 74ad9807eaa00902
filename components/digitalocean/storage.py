"""Spaces: where a bucket is, what it charges to send, and the one that `dayfly setup` makes."""

import os
import re
from decimal import Decimal

from dayfly.components.contract import Storage
from dayfly.components.model import BucketRequest
from dayfly.errors import UsageError, suggest
from dayfly.spec.model import Location

# Those that the Pulumi provider accepts.
REGIONS = ("ams3", "blr1", "fra1", "lon1", "nyc3", "sfo2", "sfo3", "sgp1", "syd1", "tor1")
DEFAULT_REGION = "tor1"  # it has the most kinds of GPU


class Spaces(Storage):
    def needs_login(self, location: Location) -> bool:
        is_ours = self.region_of(location) or location.endpoint == os.environ.get("SPACES_ENDPOINT_URL", "")
        return bool(is_ours) and not (location.credentials or location.login)

    def region_of(self, location: Location) -> str | None:
        match = re.fullmatch(r"https://([a-z0-9]+)\.digitaloceanspaces\.com/?", location.endpoint or "")
        return match[1] if match else None

    def download_usd_gb(self, bucket: Location) -> Decimal:
        return Decimal("0.01") if self.region_of(bucket) else Decimal(0)

    def plan_bucket(self, request: BucketRequest) -> Location:
        region = request.region or DEFAULT_REGION
        if region not in REGIONS:
            raise UsageError(
                f"`{region}` is not a region with Spaces", suggest(region, REGIONS, any_number=True)
            )
        if request.kms_key:
            hint = "Leave the key out, or keep records in another S3 bucket."
            raise UsageError("Spaces takes no customer key", hint)
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]", request.name):
            raise UsageError(f"`{request.name}` cannot name a bucket", "Use 3 to 63 of a-z, 0-9 and `-`.")
        if not (os.environ.get("SPACES_ACCESS_KEY_ID") and os.environ.get("SPACES_SECRET_ACCESS_KEY")):
            hint = "Make a full-access key in the control panel, under Spaces Object Storage, Access Keys."
            raise UsageError("SPACES_ACCESS_KEY_ID and SPACES_SECRET_ACCESS_KEY are not set", hint)
        template = os.environ.get("SPACES_ENDPOINT_URL") or "https://{{.Region}}.digitaloceanspaces.com"
        endpoint = template.replace("{{.Region}}", region)
        return Location(url=f"s3://{request.name}", endpoint=endpoint, region=region)

    def declare_bucket(self, request: BucketRequest) -> None:
        import pulumi_digitalocean as do

        bucket = self.plan_bucket(request)
        expiry: do.SpacesBucketLifecycleRuleArgsDict = {
            "id": "expire-abandoned-uploads",
            "enabled": True,
            "abort_incomplete_multipart_upload_days": 2,
        }
        name = bucket.bucket
        do.SpacesBucket(name, name=name, region=bucket.region, acl="private", lifecycle_rules=[expiry])
