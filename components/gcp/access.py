"""What a machine may read and write, and the bucket policies that say so."""

import json
from dataclasses import dataclass
from typing import Any

from dayfly.components.failures import Refused
from dayfly.components.gcp import api
from dayfly.components.model import JobRequest
from dayfly.market.offer import Offer
from dayfly.retry import retry
from dayfly.spec.model import Location

GRANTING = ("storage.buckets.getIamPolicy", "storage.buckets.setIamPolicy")


@dataclass(frozen=True)
class Grant:
    title: str
    bucket: str
    role: str
    condition: str | None


def account_email(offer: Offer, name: str) -> str:
    domain, _, project = offer.place["project"].rpartition(":")
    made = f"{name}@{project}{domain and f'.{domain}'}.iam.gserviceaccount.com"
    return offer.place["own_account"] or made


def buckets_of(job: JobRequest[Any]) -> list[str]:
    """The record's bucket first."""
    places = (job.storage, *job.spec.inputs.values())
    return list(dict.fromkeys(place.bucket for place in places if place.scheme == "gs"))


def granted_buckets(offer: Offer) -> list[str]:
    return offer.place.get("buckets", "").split()


def can_grant(bucket: str) -> bool:
    held = api.call("storage", "GET", f"b/{bucket}/iam/testPermissions", permissions=GRANTING)
    return set(held.get("permissions", ())) >= set(GRANTING)


def grants(job: JobRequest[Any], offer: Offer, record: Location) -> list[Grant]:
    wanted = [("record", record, "objectUser")]
    wanted += [(f"input-{name}"[:100], place, "objectViewer") for name, place in job.spec.inputs.items()]
    return [
        Grant(title, place.bucket, f"roles/storage.{role}", _only(place))
        for title, place, role in wanted
        if place.scheme == "gs" and place.bucket in granted_buckets(offer)
    ]


def revoke(bucket: str, email: str) -> None:
    """Removes the account from the bucket's policy, also in the form it takes once the account is deleted."""

    def is_ours(member: str) -> bool:
        return member.removeprefix("deleted:").partition("?")[0] == f"serviceAccount:{email}"

    def rewrite() -> None:
        policy = api.find("storage", f"b/{bucket}/iam", optionsRequestedPolicyVersion=3) or {}
        before = policy.get("bindings", [])
        after = [b | {"members": [member for member in b["members"] if not is_ours(member)]} for b in before]
        if after != before:
            bindings = [binding for binding in after if binding["members"]]
            api.call("storage", "PUT", f"b/{bucket}/iam", policy | {"bindings": bindings})

    # These statuses mean that another run changed the policy meanwhile.
    retry(rewrite, Refused, [0] * 4, when=lambda error: error.status in (409, 412))


def _only(place: Location) -> str | None:
    if not place.prefix:
        return None
    path = f"projects/_/buckets/{place.bucket}/objects/{place.prefix}"
    # A JSON string is also a string of the condition language.
    exact, below = (json.dumps(text, ensure_ascii=False) for text in (path, f"{path}/"))
    return f"resource.name == {exact} || resource.name.startsWith({below})"
