"""Checks that a program's `digitalocean.Provider` has the keys that dayfly uses. None can be stored."""

import os

from dayfly.components.digitalocean import api
from dayfly.components.provider_settings import Carried, ProviderSettings

_SPACES = {"spacesAccessId": "SPACES_ACCESS_KEY_ID", "spacesSecretKey": "SPACES_SECRET_ACCESS_KEY"}


def carry(given: ProviderSettings, rents: bool, uses_spaces: bool) -> Carried:
    given.ignore("httpRetry.*", "requestsPerSecond", "spacesEndpoint")  # a job's buckets name their endpoint
    if rents and given.has("token"):
        given.require_same("token", api.launch_token(), api.LAUNCH_TOKEN)
    if rents:
        given.require_same("apiEndpoint", api.api_url(), "DIGITALOCEAN_API_URL", lambda url: url.rstrip("/"))
    for name, variable in _SPACES.items() if uses_spaces else ():
        given.require_same(name, os.environ.get(variable), variable)
    given.ignore("token", "apiEndpoint", *_SPACES)
    given.refuse_the_rest("Give the job a provider without it.")
    return Carried()
