"""A SkyPilot task's `resources`, with its alternatives folded into lists."""

import math
import re
from collections.abc import Callable
from itertools import compress

from dayfly.spec.importers import hardware
from dayfly.spec.importers.draft import Draft
from dayfly.spec.importers.hardware import Span, Wanted
from dayfly.spec.importers.source import Node

_CLOUDS = {name: name for name in ("aws", "gcp", "digitalocean", "verda", "vast", "runpod")}
_CLOUDS["do"] = "digitalocean"
_NAMES = {"a100": "A100-40GB", "a100-80gb-sxm": "A100-80GB"}  # its bare A100 is the smaller one
_REASONS = {
    "cpus memory": hardware.BY_GPU,
    "ports": hardware.NO_PORTS,
    "autostop": "The machine is deleted as soon as the job ends.",
    "job_recovery spot_recovery": "dayfly replaces a reclaimed machine, and never retries a failing job.",
    "disk_tier network_tier local_disk": "dayfly chooses the kind of disk and network.",
}
Option = Callable[[str], Node]


def convert(resources: Node, draft: Draft) -> None:
    listed = resources["ordered"] or resources["any_of"]
    parts = listed.items() or [resources]
    options = [_inheriting(part, resources) for part in parts]
    draft.fields |= {"disk": "256GB", "placement": None if resources["ordered"] else "cheapest"}
    places = [_place(option, draft) for option in options]
    _regions(options, places, draft)
    usable = [region is not None for _, region in places]
    if any(usable):  # what was asked of another cloud is not asked of ours
        for part in compress(parts, (not one for one in usable)):
            part.drop("This alternative was left out, with all that it sets.")
        parts, options = list(compress(parts, usable)), list(compress(options, usable))
    for option in options:
        _accelerators(option("accelerators"), draft)
        if node := option("instance_type"):
            hardware.add_instance_type(draft, node, _CLOUDS, bool(option("accelerators")))
    spot = [option("use_spot").flag() for option in options]
    if any(spot):
        draft.fields["market"] = "spot" if all(spot) else "spot-or-on-demand"
    if len(options) > 1:
        order = "the clouds in this order, and on each " if resources["ordered"] else ""
        combined = "Any of these clouds, regions, GPUs and markets may now be combined"
        listed.changed(f"{combined}: {order}the cheapest first.")
    if size := _shared(options, "disk_size"):
        draft.put(size, "disk", f"{math.floor(size.parsed(hardware.gigabytes))}GB")
    if price := _shared(options, "max_hourly_cost"):
        draft.price(price)
    if image := _shared(options, "image_id"):
        _image(image, draft)
    draft.tags(_shared(options, "labels"))
    for part in (resources, *parts):
        part.drop_each(_REASONS)


def _inheriting(part: Node, resources: Node) -> Option:
    return lambda key: part[key] or resources[key]


def _shared(options: list[Option], key: str) -> Node:
    first, *others = [node for option in options if (node := option(key))] or [options[0](key)]
    for node in others:
        if node.value != first.value:
            node.drop("A job has one such setting, and the first was taken.")
        elif node.path != first.path:
            node.use()
    return first


def _place(option: Option, draft: Draft) -> tuple[bool, str | None]:
    """Whether it takes any cloud, and its region: empty for any, None if the cloud is not one of dayfly's."""
    if infra := option("infra"):
        found = [(infra, word) for word in [*infra.text().split("/", 2), "", ""][:3]]
    else:
        found = [(option(key), option(key).text()) for key in ("cloud", "region", "zone")]
    cloud, region, zone = (word.strip().strip("*") for _, word in found)
    if cloud and not hardware.add_cloud(draft, found[0][0], cloud, _CLOUDS):
        for node, word in found[1:]:
            if word and not infra:
                node.drop("It belongs to a cloud that dayfly does not run on.")
        return False, None
    within = zone and hardware.region_of(found[2][0], zone)
    return not cloud, region or within


def _regions(options: list[Option], places: list[tuple[bool, str | None]], draft: Draft) -> None:
    regions = [region for _, region in places if region is not None]
    if any(any_cloud for any_cloud, _ in places):
        draft.fields["provider"] = []
    for option, (_, region) in zip(options, places, strict=True):
        node = option("infra") or option("region") or option("zone")
        if region and not all(regions):
            node.drop("Another alternative allows any region, and `regions` holds for all.")
        elif region and draft.accepts(node, "regions", [region]):
            draft.add("regions", region)


def _accelerators(node: Node, draft: Draft) -> None:
    for item in node.items():
        # A set, like {A100:1, V100:1}, is read as keys without values.
        for entry in item.entries() if item.has_keys else [item]:
            count = entry.text()
            _accelerator(entry, f"{entry.key}:{count}".rstrip(":") if item.has_keys else count, draft)
    if isinstance(node.value, list) and len(node.value) > 1:
        node.changed("The cheapest of these is tried first, whatever their order.")


def _accelerator(node: Node, text: str, draft: Draft) -> None:
    words = [word.strip() for word in text.split(":")]
    has_count = len(words) > 1 and re.fullmatch(r"[0-9]{0,3}\.?[0-9]{1,3}", words[-1])
    count = float(words.pop()) if has_count else 1
    vendor = words.pop(0).lower() if len(words) > 1 and words[0].lower() in ("nvidia", "amd") else None
    if len(words) > 1 or not words[0] or not count:
        raise node.error(f"`{text}` is not an accelerator", "Write it like `H100:8` or `80GB+:2`.")
    if count % 1:
        node.changed("dayfly rents whole GPUs, so the count was rounded up.")
    counted = Span(math.ceil(count), math.ceil(count))
    if memory := re.fullmatch(r"([0-9]{1,6}\s*[MGT]B)(\+?)", words[0], re.IGNORECASE):
        size = hardware.gigabytes(memory[1])
        wanted = Wanted((), vendor, Span(size, math.inf if memory[2] else size), counted)
        if memory[2] and not vendor:
            node.changed("AMD cards fit this too. If the job needs CUDA, name its GPUs.")
    else:
        wanted = Wanted([_NAMES.get(words[0].lower(), words[0])], vendor, count=counted)
    hardware.add_gpus(draft, node, wanted)


def _image(node: Node, draft: Draft) -> None:
    if not node.has_keys and node.text().startswith("docker:"):
        draft.put(node, "image", node.text().removeprefix("docker:"))
    else:
        node.drop("Only a `docker:` image carries over. A machine image goes under `options`, by provider.")
