"""What a dstack task asks of the machine and the market, and its limits."""

import math
import re
from collections.abc import Callable
from dataclasses import replace

from dayfly.spec.importers import hardware
from dayfly.spec.importers.draft import Draft
from dayfly.spec.importers.hardware import Span, Wanted, gigabytes
from dayfly.spec.importers.source import FALSE, TRUE, Node
from dayfly.spec.units import format_duration, parse_duration

_CLOUDS = {name: name for name in ("aws", "gcp", "digitalocean", "verda", "runpod")}
_CLOUDS |= {"datacrunch": "verda", "vastai": "vast"}
_VENDORS = ("nvidia", "amd", "google", "tpu", "intel", "tt", "tenstorrent")
_MARKETS = {"spot": "spot", "on-demand": None, "auto": "spot-or-on-demand"}
_EVENTS = ("no-capacity", "interruption", "error")


def convert(task: Node, draft: Draft) -> None:
    resources = task["resources"]
    _gpu(resources["gpu"], draft, task["image"].text())
    _place(task, draft)
    draft.fields["disk"] = "100GB"
    if disk := resources["disk"]:
        size = disk["size"] if disk.has_keys and disk["size"] else disk
        span = _span(size, gigabytes)
        draft.put(size, "disk", f"{math.ceil(span.low or min(span.high, 100))}GB")
        if span.low < span.high < math.inf:
            size.changed(f"A disk has one size here, {draft.fields['disk']}, and no upper bound.")
    resources.drop_each({"cpu memory": hardware.BY_GPU, "shm_size": "A container shares all of the host's."})
    if task["spot_policy"]:
        draft.fields["market"] = task["spot_policy"].choice(_MARKETS)
    if task["max_price"]:
        draft.price(task["max_price"])
    _limit(task["max_duration"], "duration", draft)
    if "duration" in draft.fields.get("limits", ()):
        task["max_duration"].changed("`limits.duration` also counts boot, saving and every attempt.")
    _retry(task["retry"], draft)
    policy = task["utilization_policy"]
    _limit(policy["time_window"], "idle", draft)
    policy.drop_each({"min_gpu_utilization": "`limits.idle` ends a run only when all its GPUs are idle."})


def _place(task: Node, draft: Draft) -> None:
    draft.fields["placement"] = "cheapest"
    known = [hardware.add_cloud(draft, node, node.text(), _CLOUDS) for node in task["backends"].items()]
    has_gpu = bool(draft.fields.get("gpu"))
    for node in task["instance_types"].items():
        hardware.add_instance_type(draft, node, _CLOUDS, has_gpu)
    if known and not any(known):
        task.drop_each({"regions availability_zones": "They belong to a cloud that dayfly does not run on."})
        return
    regions = [(node, node.text().strip()) for node in task["regions"].items()]
    zones = [(node, hardware.region_of(node, node.text())) for node in task["availability_zones"].items()]
    for node, region in regions or zones:
        if draft.accepts(node, "regions", [region]):
            draft.add("regions", region)


def _gpu(node: Node, draft: Draft, image: str) -> None:
    if not node or node.value == "":
        node.use()
        return
    unset = Span(1)
    if node.has_keys:
        names = [
            name.strip() for item in node["name"].items() for name in item.text().split(",") if name.strip()
        ]
        wanted = Wanted(
            names,
            node["vendor"].text().lower() or None,
            _span(node["memory"], gigabytes),
            _span(node["count"], _count) if node["count"] else unset,
            _span(node["total_memory"], gigabytes),
        )
    else:
        wanted = node.parsed(lambda text: _spelled(text, Wanted(count=unset)))
    if wanted.count is unset and wanted.total_memory == Span():
        wanted = replace(wanted, count=Span(1, 1))
        node.changed("With no count, dstack took 1 GPU or more. This asks for exactly 1.")
    if not wanted.vendor and not wanted.names:  # dstack's own image runs only on NVIDIA, as most others do
        wanted = replace(wanted, vendor="amd" if "rocm" in image.lower() else "nvidia")
        if image:
            node.changed(f"It names no vendor. Going by the image, only {wanted.vendor} cards are listed.")
    if wanted.count.high:
        hardware.add_gpus(draft, node, wanted)


def _spelled(text: str, wanted: Wanted) -> Wanted:
    found: dict[str, object] = {}
    for token in text.replace(" ", "").split(":"):
        if token.lower() in _VENDORS:
            kind, wanted = "vendor", replace(wanted, vendor=token.lower())
        elif token[:1].isalpha():
            kind, wanted = "name", replace(wanted, names=token.split(","))
        elif re.search("[A-Za-z]", token):
            kind, wanted = "memory", replace(wanted, memory=_range(token, gigabytes))
        else:
            kind, wanted = "count", replace(wanted, count=_range(token, _count))
        if kind in found:
            raise ValueError(f"`{text}` gives the {kind} twice. Write it like `A100:80GB:2`.")
        found[kind] = token
    return wanted


def _count(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,3}", text):
        raise ValueError(f"`{text}` is not a count of GPUs. Write it like `2` or `1..4`.")
    return int(text)


def _range(text: str, number: Callable[[str], float]) -> Span:
    low, dots, high = text.replace(" ", "").partition("..")
    if not dots:
        return Span(number(low), number(low))
    span = Span(number(low) if low else 0, number(high) if high else math.inf)
    if span.low > span.high or not (low or high):
        raise ValueError(f"`{text}` is not a range. Write the smaller end first, like `2..8`.")
    return span


def _span(node: Node, number: Callable[[str], float]) -> Span:
    if not node.has_keys:
        return node.parsed(lambda text: _range(text, number)) if node else Span()
    text = f"{node['min'].text()}..{node['max'].text()}"
    return node.parsed_from(text, lambda text: _range(text, number)) if text != ".." else Span()


def _duration(text: str) -> str:
    if weeks := re.fullmatch(r"([0-9]{1,6})\s*w", text.lower()):
        text = f"{int(weeks[1]) * 7}d"
    return format_duration(parse_duration(f"{text}s" if text.isdigit() else text))


def _limit(node: Node, name: str, draft: Draft) -> None:
    if node and node.text().lower() not in (*TRUE, *FALSE):
        draft.put(node, "limits", {name: node.parsed(_duration)})


def _retry(node: Node, draft: Draft) -> None:
    """Unless asked to, dstack does not replace a machine that was taken away."""
    if node.has_keys:
        listed = node["on_events"].items()
        events = [item.choice({event: event for event in _EVENTS}) for item in listed] or list(_EVENTS)
    else:
        events = list(_EVENTS) if node.flag() else []
    if "no-capacity" in events:
        draft.put(node, "limits", {"queue": "1h"})
        if node.has_keys:
            _limit(node["duration"], "queue", draft)
    if "interruption" in events:
        node.changed("A lost machine is replaced until 5 were used (`limits.attempts`), not for a set time.")
    else:
        draft.put(node, "limits", {"attempts": 1})
    if "error" in events:
        node.changed("A job that fails is not tried again.")
