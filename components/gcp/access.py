"""What a machine may read and write, and the bucket policies that say so."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dayfly.components.failures import Refused
from dayfly.components.gcp import account, api
from dayfly.components.model import JobRequest
from dayfly.errors import ProviderError
from dayfly.market.offer import Offer
from dayfly.spec.model import Location

GRANTING = ("storage.buckets.getIamPolicy", "storage.buckets.setIamPolicy")


@dataclass(frozen=True)
class Grant:
    title: str
    bucket: str
    role: str
    condition: str | None

    def binding(self, email: str) -> api.Json:
        limit = {"condition": {"title": self.title, "expression": self.condition}} if self.condition else {}
        return {"role": self.role, "members": [f"serviceAccount:{email}"]} | limit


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


def grant(bucket: str, email: str, wanted: Sequence[Grant], seconds: float) -> None:
    """In one write, and in none if the account has these grants already."""
    _set_bindings(bucket, email, [one.binding(email) for one in wanted], seconds)


def revoke(bucket: str, email: str) -> None:
    _set_bindings(bucket, email, [], api.PATIENCE_SECONDS)


def may_pass(error: Refused) -> bool:
    """Whether Google only needs time: a rate limit, another run's change to a policy, or a new account."""
    is_conflict = error.status in (409, 412) and "uniform" not in error.message
    return is_conflict or api.is_throttled(error) or account.is_not_known_yet(error)


def _set_bindings(bucket: str, email: str, wanted: list[api.Json], seconds: float) -> None:
    """Makes these the account's only ones. Those of a deleted account of this name go too."""

    def is_ours(member: str) -> bool:
        return member.removeprefix("deleted:").partition("?")[0] == f"serviceAccount:{email}"

    def only(bindings: list[api.Json], ours: bool) -> list[api.Json]:
        split = (one | {"members": [m for m in one["members"] if is_ours(m) == ours]} for one in bindings)
        return [one for one in split if one["members"]]

    def rewrite() -> None:
        policy = api.find("storage", f"b/{bucket}/iam", optionsRequestedPolicyVersion=3) or {}
        if wanted and "etag" not in policy:  # without one, a write would replace everyone's rights
            raise ProviderError(f"cannot read the policy of gs://{bucket}", "Check that the bucket exists.")
        before = policy.get("bindings", [])
        held = only(before, ours=True)
        if any(one not in held for one in wanted) or any(one not in wanted for one in held):
            after = {"version": 3, "bindings": only(before, ours=False) + wanted}
            api.call("storage", "PUT", f"b/{bucket}/iam", policy | after)

    api.patiently(lambda: api.repeatable(rewrite), email, seconds, also=may_pass)


def _only(place: Location) -> str | None:
    if not place.prefix:
        return None
    path = f"projects/_/buckets/{place.bucket}/objects/{place.prefix}"
    # A JSON string is also a string of the condition language.
    exact, below = (json.dumps(text, ensure_ascii=False) for text in (path, f"{path}/"))
    return f"resource.name == {exact} || resource.name.startsWith({below})"
