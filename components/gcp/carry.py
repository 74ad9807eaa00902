"""What a job takes over from a program's `gcp.Provider`, and what it refuses."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from dayfly.components.gcp import api
from dayfly.components.gcp.options import GcpOptions, region_of
from dayfly.components.provider_settings import Carried, ProviderSettings
from dayfly.spec.document import Document
from dayfly.spec.validation_errors import validated

_HARMLESS = (
    "batching",
    "pollInterval",
    "requestTimeout",
    "requestReason",
    "deletionPolicy",
    "skipRegionValidation",
    ".*[pP]artnerName",
    ".*[pP]ulumiAttributionLabel.*",
    "userProjectOverride",  # it only says whose quota a call uses, as does the next
    "billingProject",
    "(?!(compute|storage|iam|iamBeta|resourceManager)CustomEndpoint).*CustomEndpoint",
)
_SERVICES = {
    "compute": "compute",
    "storage": "storage",
    "iam": "iam",
    "iamBeta": "iam",
    "resourceManager": "cloudresourcemanager",
}
_INSTEAD = (
    "Give the job a provider without it. dayfly uses your application default credentials: point "
    "GOOGLE_APPLICATION_CREDENTIALS at a key, or run `gcloud auth application-default login`, which can "
    "also impersonate an account."
)


def carry(given: ProviderSettings, own: Mapping[str, Any], regions: Sequence[str], rents: bool) -> Carried:
    given.ignore(*_HARMLESS, *(() if rents else ("project", "zone", "defaultLabels")))
    key_file = "GOOGLE_APPLICATION_CREDENTIALS"
    given.require_same("credentials", os.environ.get(key_file), key_file)
    for name, service in _SERVICES.items():
        given.require_same(f"{name}CustomEndpoint", f"{api.root(service)}/", "DAYFLY_GCP_ENDPOINT")
    if regions or own.get("zone") or own.get("subnet"):
        given.ignore("region", "zone")
    if own.get("project"):
        given.ignore("project")
    options = {"project": given.take("project"), "zone": given.take("zone", sets_price=True)}
    region, labels = given.take("region", sets_price=True), given.take("defaultLabels", dict) or {}
    given.refuse_the_rest(_INSTEAD)

    options = {name: value for name, value in options.items() if value}
    zone = validated(GcpOptions, options, Document(given.origin, {})).zone
    return Carried(options, {k: str(v) for k, v in labels.items()}, region_of(zone) if zone else region)
