"""Rents one of an offer's asks, and gives the host the login for a private image."""

import base64
import json
import re
from collections.abc import Mapping
from decimal import ROUND_FLOOR, Decimal
from typing import Any

from dayfly.cloud_init.wrap import START_COMMAND
from dayfly.components.failures import Refused
from dayfly.components.vast import api, search
from dayfly.components.vast.options import IMAGE_LOGIN, VastOptions
from dayfly.components.vast.wire import Ask
from dayfly.errors import DayflyError, ProviderError, UsageError
from dayfly.market.cost import format_excess
from dayfly.record.formats import AttemptRequest, Quote
from dayfly.record.run_record import QUOTE, RunRecord, attempt_key
from dayfly.spec import env_file

_ROWS = 10


def rent(
    record: RunRecord | None, request: AttemptRequest, options: VastOptions, container: Mapping[str, Any]
) -> int:
    """The new instance's id. Another ask is tried only when Vast says that the last one is gone."""
    body = {
        **container,
        "client_id": "me",
        "disk": request.offer.disk_gb,
        "cancel_unavail": True,
        # In this mode there is no ssh, and `onstart` takes the place of the image's entrypoint.
        "runtype": "args",
        "onstart": START_COMMAND[0],
        "args": START_COMMAND[1:],
    }
    choices = _choices(request, options)
    # A host that fails stays the cheapest, so each machine and each retry begins one host further on.
    earlier = record.requests()[: request.attempt_id - 1] if record else []
    retries = sum((one.number, one.offer) == (request.number, request.offer) for one in earlier)
    first = (request.number - 1 + retries) % max(len(choices), 1)
    for tried, (ask, bid) in enumerate(choices[first:] + choices[:first]):
        rates = search.rates(ask, "on-demand", request.offer.disk_gb or 0, Decimal(0))
        quote = Quote(rates=rates | {"compute": bid or rates["compute"]})
        try:
            if record:
                record.write(attempt_key(request.attempt_id, QUOTE), quote)
        except DayflyError:
            if tried:  # the last ask's quote would pass for this one's
                break
        try:
            return api.rent(ask, body | {"price": bid and float(bid)})
        except api.PartlyCreated as refused:
            api.destroy(refused.instance_id)
            what = f"Vast has nothing free: the instance could not start. {refused.what}"
            raise ProviderError(what, code=refused.code or "capacity_unavailable") from None
        except Refused as refused:
            if not api.is_taken(refused) or refused.status >= 500:  # it may then have made an instance
                raise
    raise ProviderError(f"Vast has nothing free for {request.offer}", code="capacity_unavailable")


def _choices(request: AttemptRequest, options: VastOptions) -> list[tuple[Ask, Decimal | None]]:
    """The offer's asks that cost no more than was approved, one a host, each with its bid if it takes one."""
    offer, cap = request.offer, request.max_hourly_usd or request.offer.hourly_usd
    assert offer.gpu and offer.disk_gb
    queries = [
        search.gpu_query([offer.gpu], offer.gpu_count),
        {"gpu_name": {"eq": offer.instance_type}, "geolocation": {"in": [offer.region]}},
        *(one.query for one in search.filters(options, offer.disk_gb, request.life_seconds)),
        search.memory_query(offer.memory_gb),
    ]
    wanted = offer.gpu, offer.gpu_count, offer.region
    least = [
        (search.rates(ask, offer.market, offer.disk_gb, Decimal(0)), ask)
        for ask in search.cheapest_asks(queries, offer.market, offer.disk_gb, _ROWS)
        if (search.gpu_of(ask), ask.num_gpus, search.country_of(ask.geolocation)) == wanted
        and search.rounded(ask.inet_up_cost) <= offer.egress_usd_gb  # the budget counts on the quote
    ]
    least.sort(key=lambda pair: search.total(pair[0]))
    by_host: dict[int, tuple[Ask, Decimal | None]] = {}
    for rates, ask in least:
        if search.total(rates) <= cap:
            most = (cap - rates["volume"]).quantize(search.BID_STEP, ROUND_FLOOR)
            bid = min(search.rates(ask, "spot", offer.disk_gb, options.bid_margin)["compute"], most)
            by_host.setdefault(ask.machine_id, (ask, bid if offer.market == "spot" else None))
    if least and not by_host:
        now, limit = format_excess(search.total(least[0][0]), cap)
        what = f"Vast's price has risen to ${now} an hour, and at most ${limit} was approved"
        raise ProviderError(what, code="price_limit")
    return list(by_host.values())


def image_login(image: str) -> str | None:
    """The login in Vast's form, or None if the launcher's Docker settings lack the image's registry."""
    registry = _registry(image.partition("/")[0] if "/" in image else "")
    try:
        for address, entry in json.loads(env_file.environment().get(IMAGE_LOGIN, ""))["auths"].items():
            if _registry(address.split("://")[-1].partition("/")[0]) == registry:
                user, password = base64.b64decode(entry["auth"]).decode().split(":", 1)
                if not re.fullmatch(r"\S+ \S+", f"{user} {password}"):
                    hint = "Use one without spaces."
                    raise UsageError(f"Vast cannot take the login in {IMAGE_LOGIN}", hint)
                return f"-u {user} -p {password} {registry}"
    except (ValueError, LookupError, TypeError, AttributeError):
        hint = 'Set it to the text of a Docker config.json: {"auths": {"REGISTRY": {"auth": "BASE64"}}}.'
        raise UsageError(f"{IMAGE_LOGIN} is missing here or cannot be read", hint) from None
    return None


def _registry(host: str) -> str:
    return host if re.search(r"[.:]", host) and not host.endswith(".docker.io") else "docker.io"
