"""Reading amd-smi. Releases differ in whether they wrap the list and the numbers, and in some keys."""

import contextlib
import json
import re

from dayfly.trainer.agent.health import readings
from dayfly.trainer.agent.health.readings import Card, Load, Survey, ToolResult, count, mebibytes, number
from dayfly.trainer.agent.machine import Machine

_UNCORRECTABLE = ("total_uncorrectable_count", "total_uncorrectable", "uncorrectable")


def survey(machine: Machine) -> Survey:
    if not (device := machine.gpu_device("amd")).exists():
        return Survey(error=f"there is no {device}")
    answer, gpus = _query(machine, "static", "--asic", "--vram", "--driver")
    errors = _query(machine, "metric", "--ecc")[1] if gpus else {}
    used = {load.index: load.used_bytes for load in loads(machine)} if gpus else {}
    cards = tuple(
        Card(
            index,
            name=_text(_at(gpu, "asic", "market_name")),
            memory_bytes=_memory(_at(gpu, "vram", "size", "vram_size_mb")),
            uncorrectable=count(_at(errors.get(index), "ecc", *_UNCORRECTABLE)),
            used_bytes=used.get(index),
        )
        for index, gpu in gpus.items()
    )
    driver = _text(_at(next(iter(gpus.values()), None), "driver", "version", "driver_version"))
    return Survey(cards, driver, answer.error, has_answered=True)


def loads(machine: Machine) -> list[Load]:
    found = []
    for index, gpu in _query(machine, "metric", "--usage", "--mem-usage")[1].items():
        percent = number(_plain(_at(gpu, "usage", "gfx_activity", "gfx_usage"), "%"), 100)
        used, total = (_memory(_at(gpu, "mem_usage", name)) for name in ("used_vram", "total_vram"))
        found.append(Load(index, percent, used, total))
    return found


def _query(machine: Machine, *arguments: str) -> tuple[ToolResult, dict[int, object]]:
    answer = readings.run_tool("amd-smi", *arguments, "--json", seconds=machine.timeouts.gpu_tool)
    for start in re.finditer(r"(?m)^[\[{]", answer.output):  # warnings may come first
        with contextlib.suppress(ValueError):
            found = json.JSONDecoder().raw_decode(answer.output, start.start())[0]
            listed = found.get("gpu_data", [found]) if isinstance(found, dict) else found
            gpus = [gpu for gpu in listed if isinstance(gpu, dict)] if isinstance(listed, list) else []
            return answer, {index: gpu for gpu in gpus if (index := count(gpu.get("gpu"))) is not None}
    return answer, {}


def _at(gpu: object, section: str, *names: str) -> object:
    """A whole section may be `N/A`."""
    part = gpu.get(section) if isinstance(gpu, dict) else None
    return next((part[name] for name in names if name in part), None) if isinstance(part, dict) else None


def _plain(value: object, unit: str) -> object:
    if isinstance(value, dict):
        return value.get("value") if value.get("unit", unit) == unit else None
    return str(value).removesuffix(unit)


def _memory(value: object) -> int | None:
    return mebibytes(_plain(value, "MB"))


def _text(value: object) -> str | None:
    return value[:100] if isinstance(value, str) and value != "N/A" else None
