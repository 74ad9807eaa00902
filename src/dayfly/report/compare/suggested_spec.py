"""The lines of a job spec that ask for a primary and a fallback."""

import json
from collections.abc import Mapping

from dayfly.record.bench import Machine


def spec_lines(primary: Machine, fallback: Machine | None, host_options: Mapping[str, str]) -> str:
    """`host_options` maps each provider that runs on the user's own host to the option that names it."""
    if fallback is None:
        return "\n".join(_lines([primary], host_options))
    if _fit_one_spec(primary, fallback):
        return "\n".join(_lines([primary, fallback], host_options))
    why = "# One spec cannot ask each provider for another machine. To fall back, use these instead:"
    others = (f"# {line}" for line in _lines([fallback], host_options))
    return "\n".join([*_lines([primary], host_options), why, *others])


def _fit_one_spec(primary: Machine, fallback: Machine) -> bool:
    """Whether one spec can ask for both. A list of GPUs cannot: the primary would rent the cheaper card."""
    markets = primary.market == fallback.market or (primary.market, fallback.market) == ("spot", "on-demand")
    return markets and (_gpu(primary), primary.nodes) == (_gpu(fallback), fallback.nodes)


def _gpu(machine: Machine) -> str | None:
    return machine.gpu and f"{machine.gpu}:{machine.gpu_count}"


def _lines(machines: list[Machine], host_options: Mapping[str, str]) -> list[str]:
    first, names = machines[0], ", ".join(_scalar(one.provider) for one in machines)
    lines = [f"provider: [{names}]" if machines[1:] else f"provider: {names}"]
    if gpu := _gpu(first):
        lines.append(f"gpu: {_scalar(gpu)}")
    lines.append(f"market: {first.market if first.market == machines[-1].market else 'spot-or-on-demand'}")
    if first.nodes > 1:
        lines.append(f"nodes: {first.nodes}")
    hosted = [one for one in machines if one.provider in host_options]
    hosts = [f"{one.provider}: {{{host_options[one.provider]}: {json.dumps(one.region)}}}" for one in hosted]
    if hosts:
        lines.append(f"options: {{{', '.join(hosts)}}}")
    return lines


def _scalar(text: str) -> str:
    is_plain = text.replace(":", "", 1).replace("-", "").replace(" ", "").isalnum() and ": " not in text
    return text if is_plain else json.dumps(text)
