"""What a machine may do in S3, as a policy: write its run's record, and read its inputs."""

import json
import re
from collections.abc import Iterable

from dayfly.spec.model import Location


def document(record: Location, inputs: Iterable[Location], amazon: bool) -> str:
    """As compact JSON, since MinIO puts the policy into the token, which goes into the startup script."""
    writes = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
    statements = [_allow(writes, [f"{_arn(record, amazon)}/*"])]
    if amazon:
        through_s3 = {"StringLike": {"kms:ViaService": "s3.*.amazonaws.com"}}
        statements += [
            # Without this a missing key answers 403, and that check carries no prefix to limit it by.
            _allow(["s3:ListBucket"], [f"arn:aws:s3:::{record.bucket}"]),
            # Allows any KMS key, but only through S3, so only for what the machine may read or write.
            _allow(["kms:Decrypt", "kms:GenerateDataKey"], ["*"]) | {"Condition": through_s3},
        ]
    # An input is one object or a folder; `data*` would also open `data-private`.
    if sources := {_arn(place, amazon) + end for place in inputs for end in ("", "/*")}:
        statements.append(_allow(["s3:GetObject"], sorted(sources)))
    policy = {"Version": "2012-10-17", "Statement": statements}
    return json.dumps(policy, separators=(",", ":"))


def _allow(actions: list[str], resources: list[str]) -> dict[str, object]:
    return {"Effect": "Allow", "Action": actions, "Resource": resources}


def _arn(place: Location, amazon: bool) -> str:
    # MinIO has no escape for these characters, so there each stands for any one character.
    literal = re.sub(r"[*?$]", r"${\g<0>}" if amazon else "?", place.prefix)
    return f"arn:aws:s3:::{place.bucket}/{literal}".rstrip("/")
