"""S3: where a bucket is, what it charges to send, and the private one that `dayfly setup aws` makes."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from dayfly.components.aws import access, api
from dayfly.components.aws.options import KEY_ARN
from dayfly.components.contract import Storage
from dayfly.components.model import BucketRequest
from dayfly.errors import UsageError
from dayfly.spec.aws_login import AwsLogin
from dayfly.spec.document import Document
from dayfly.spec.model import Location
from dayfly.spec.validation_errors import validated

ABANDONED_AFTER_DAYS = 3


class S3(Storage):
    def needs_login(self, location: Location) -> bool:
        return access.is_s3(location) and not (location.credentials or location.login)

    def with_login(self, location: Location, options: Mapping[str, Any]) -> Location:
        from dayfly.record import stores

        if not (options.get("login") and self.needs_login(stores.resolve(location, offline=True))):
            return location
        login = validated(AwsLogin, options["login"], Document("options.aws.login", {}))
        return location.model_copy(update={"login": login})

    def region_of(self, location: Location) -> str | None:
        return (location.region or "us-east-1") if access.is_s3(location) else None

    def download_usd_gb(self, bucket: Location) -> Decimal:
        region = self.region_of(bucket)
        return internet_usd_gb(region) if region else Decimal(0)

    def plan_bucket(self, request: BucketRequest) -> Location:
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]", request.name):
            raise UsageError(f"`{request.name}` cannot name a bucket", "Use 3 to 63 of `a-z`, `0-9` and `-`.")
        region = request.region or api.default_region()
        if not re.fullmatch(r"[a-z]{2}-[a-z]+-[0-9]", region):
            raise UsageError(f"`{region}` is not an AWS region", "Give one like `us-east-1`.")
        if request.kms_key and not ((key := re.fullmatch(KEY_ARN, request.kms_key)) and key[1] == region):
            raise UsageError(f"`{request.kms_key}` is not the ARN of a key in {region}", "Give such an ARN.")
        api.caller(api.Region(region, None))
        return Location(url=f"s3://{request.name}", region=region, kms_key=request.kms_key)

    def declare_bucket(self, request: BucketRequest) -> None:
        import pulumi
        import pulumi_aws as aws

        bucket = self.plan_bucket(request)
        opts = pulumi.ResourceOptions(provider=aws.Provider("storage", region=bucket.region))
        name = aws.s3.Bucket("storage", bucket=bucket.bucket, tags={"dayfly": "storage"}, opts=opts).bucket
        aws.s3.BucketPublicAccessBlock(
            "storage",
            bucket=name,
            block_public_acls=True,
            block_public_policy=True,
            ignore_public_acls=True,
            restrict_public_buckets=True,
            opts=opts,
        )
        # The parts of an upload that a lost machine began are invisible, and bill until they are aborted.
        expiry: aws.s3.BucketLifecycleConfigurationRuleArgsDict = {
            "id": "abandoned-uploads",
            "status": "Enabled",
            "filter": {"prefix": ""},
            "abort_incomplete_multipart_upload": {"days_after_initiation": ABANDONED_AFTER_DAYS},
        }
        aws.s3.BucketLifecycleConfiguration("storage", bucket=name, rules=[expiry], opts=opts)
        if bucket.kms_key:  # S3 encrypts with a key of its own otherwise
            rule: aws.s3.BucketServerSideEncryptionConfigurationRuleArgsDict = {
                "apply_server_side_encryption_by_default": {
                    "sse_algorithm": "aws:kms",
                    "kms_master_key_id": bucket.kms_key,
                },
                "bucket_key_enabled": True,
            }
            aws.s3.BucketServerSideEncryptionConfiguration("storage", bucket=name, rules=[rule], opts=opts)


def internet_usd_gb(region: str) -> Decimal:
    return Decimal("0.114" if region.startswith("ap-") else "0.09")
