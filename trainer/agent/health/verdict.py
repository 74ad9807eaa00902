"""From readings to a verdict. Only what is known to be wrong is a fault; any doubt is a note. Pure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from dayfly.market import gpus
from dayfly.market.cost import GB
from dayfly.market.gpus import GPUS, Gpu
from dayfly.plan.cuda import CudaVersion
from dayfly.spec.units import format_bytes
from dayfly.trainer.agent.health.readings import BUSY, NOT_READY, OUT_OF_MEMORY, Card, Exchange, Probe, Survey

_LEAST_DRIVER = {13: 580, 12: 525, 11: 450}
_LEAST_SHARE = 0.8  # of a nominal size; ECC and the driver take up to 7% of a GPU's
# An idle GPU can show this much in use, for the driver's reserve or a host's X server.
_IDLE_BYTES, _IDLE_SHARE = GB, 0.02
_CONTEXT_BYTES = GB  # the most that our own CUDA context takes


def _newest_major(driver: str | None) -> int | None:
    """Of the CUDA versions that we know, the newest that this driver runs."""
    if not (found := re.match(r"(\d{3,4})\.", driver or "")):
        return None
    return next((major for major, least in _LEAST_DRIVER.items() if int(found[1]) >= least), 10)


@dataclass(frozen=True)
class Expected:
    vendor: str
    count: int
    gpu: Gpu | None = None  # None on the user's own machine, where any model will do
    cuda: CudaVersion | None = None
    has_been_used: bool = False  # by our own tests, whose memory the driver may still be freeing

    @property
    def is_idle(self) -> bool:
        """Whether no program may be on the GPUs. The user's own may be at work for a desktop or a job."""
        return self.gpu is not None and not self.has_been_used


@dataclass
class Verdict:
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_transient: bool = False  # a driver or a fabric manager can come up minutes after the boot

    def add(self, text: str, is_fault: bool) -> None:
        (self.faults if is_fault else self.notes).append(text)


def model_of(name: str) -> Gpu | None:
    return GPUS.get(gpus.named(re.sub(r"\b(VF|OAM|Max-Q)\b", "", name)) or "")


def judge(expected: Expected, survey: Survey, probe: Probe | None) -> Verdict:
    """`probe` is None where there is no CUDA to start."""
    verdict = Verdict()
    if not survey.has_answered and not (probe and probe.devices):
        why = survey.error if survey.has_lost_one else f"{survey.error}. The host image must bring one"
        return Verdict([f"no {expected.vendor} driver answered: {why}"], is_transient=not survey.has_lost_one)
    if not survey.cards:
        why = survey.error or "the vendor's program lists no GPU in a form that dayfly knows"
        verdict.notes.append(f"model and ECC were not checked: {why}")
    elif expected.gpu and max(len(survey.cards), len(probe.devices if probe else ())) < expected.count:
        seen = f"the driver sees {len(survey.cards)} of this machine's {expected.count} GPUs"
        verdict.faults.append(": ".join(filter(None, [seen, survey.error])))
    elif survey.error:
        verdict.notes.append(survey.error)
    _cards(verdict, expected, survey.cards)
    if probe:
        _version(verdict, expected.cuda, survey, probe)
        _start(verdict, expected, survey, probe)
    if not expected.has_been_used:
        _held_memory(verdict, expected, survey.cards, probe or Probe())
    return verdict


def after_burn_in(burnt: Probe, cards: Sequence[Card]) -> Verdict:
    verdict = Verdict()
    if burnt.error:
        is_fault = burnt.is_fault or burnt.has_hung
        verdict.add(f"the burn-in {'failed' if is_fault else 'could not run'}: {burnt.error}", is_fault)
    for ordinal, device in enumerate(burnt.devices):
        name = _label(ordinal, device.uuid, cards)
        if device.wrong:
            verdict.faults.append(f"{name} gave {device.wrong:,} wrong values in the burn-in")
        elif device.error:
            is_fault = device.is_fault and device.code != BUSY
            verdict.add(f"{name} did not finish the burn-in: {device.error}", is_fault)
        else:
            tested = f"{format_bytes(device.tested_bytes)} checked {device.passes:,} times"
            verdict.notes.append(f"{name} gave no wrong value in the burn-in: {tested}")
    return verdict


def exchange_failure(found: Exchange, started: Probe, cards: Sequence[Card]) -> str | None:
    if not found.pair:
        return found.failure
    uuids = dict(enumerate(device.uuid for device in started.devices))
    source, target = (_label(ordinal, uuids.get(ordinal), cards) for ordinal in found.pair)
    return f"{source} to {target} {found.failure}"


def short_of_disk(free: int, total: int, needed: int, ordered_gb: int | None) -> bool:
    """Whether the machine is to blame: its disk is not the one ordered, but smaller, or shared and full."""
    ordered, needed = (ordered_gb or 0) * GB, max(needed, GB)
    return free < needed < ordered and not _LEAST_SHARE < total / ordered < 1 / _LEAST_SHARE


def _cards(verdict: Verdict, expected: Expected, cards: Sequence[Card]) -> None:
    has_spare = bool(expected.gpu) and len(cards) > expected.count  # partitions, or a display adapter
    if has_spare:
        counted = f"there are {len(cards)} devices for {expected.count} GPUs"
        verdict.notes.append(f"{counted}; models were not checked")
    for card in cards:
        name = f"GPU {card.index}"
        verdict.faults += [f"{name} {fault}" for fault in card.faults]
        verdict.notes += [f"{name} {note}" for note in card.notes]
        if card.uncorrectable:
            verdict.faults.append(f"{name} has uncorrectable ECC errors: {card.uncorrectable:,}")
        if expected.gpu and not has_spare:
            _model(verdict, expected.gpu, card)
    if unknown := [str(card.index) for card in cards if card.uncorrectable is None]:
        verdict.notes.append(f"no ECC count from GPU {', '.join(unknown)}")
    if sliced := [str(card.index) for card in cards if card.is_sliced]:
        verdict.notes.append(f"MIG is on for GPU {', '.join(sliced)}, which then reports no utilization")


def _model(verdict: Verdict, sold: Gpu, card: Card) -> None:
    found, said = model_of(card.name or ""), f"GPU {card.index} is {card.name or 'unnamed'}"
    if _too_small(card.memory_bytes, sold):
        size = format_bytes(card.memory_bytes or 0)
        verdict.faults.append(f"{said} with {size}, and {sold.name} with {sold.vram_gb} GB was paid for")
    elif found is None:
        verdict.notes.append(f"{said}, a name that dayfly does not know; it is assumed to be {sold.name}")
    elif found != sold:
        ours, theirs = sold.bf16_tflops, found.bf16_tflops
        is_slower = ours is not None and theirs is not None and theirs < ours * 0.95
        verdict.add(f"{said}, and {sold.name} was paid for", is_slower or found.vram_gb < sold.vram_gb)


def _too_small(memory_bytes: int | None, sold: Gpu) -> bool:
    return 0 < (memory_bytes or 0) < sold.vram_gb * GB * _LEAST_SHARE


def _version(verdict: Verdict, need: CudaVersion | None, survey: Survey, probe: Probe) -> None:
    """A driver runs every CUDA of its own major version, and all older ones."""
    if need is None:
        return
    major, minor = need.version
    asked = f"{need.source} needs CUDA {major}.{minor}"
    if probe.version:
        has, has_minor = probe.version // 1000, probe.version % 1000 // 10
        offered = f"the driver ({survey.driver or 'of unknown version'}) is for CUDA {has}.{has_minor}"
    elif major <= max(_LEAST_DRIVER) and (newest := _newest_major(survey.driver)):
        has, has_minor, offered = newest, minor, f"the driver ({survey.driver}) is for CUDA {newest}"
    else:
        return verdict.notes.append(f"{asked}, and the driver's version is not known")
    is_consumer = any("GeForce" in (card.name or "") for card in survey.cards)
    if has < major and need.may_bring_libraries and not is_consumer:
        verdict.notes.append(f"{asked} and {offered}: that works only with NVIDIA's compatibility libraries")
    elif has < major:
        verdict.faults.append(f"{asked}, and {offered}")
    elif has == major and has_minor < minor:
        verdict.notes.append(f"{asked} and {offered}: that works, unless the job compiles newer PTX")
    return None


def _start(verdict: Verdict, expected: Expected, survey: Survey, probe: Probe) -> None:
    if probe.is_fault or probe.has_hung:
        verdict.is_transient = not (verdict.faults or probe.has_hung)
        hint = "; its fabric manager is not running" if probe.code == NOT_READY else ""
        return verdict.faults.append(f"CUDA does not start: {probe.error}{hint}")
    if probe.error:
        return verdict.notes.append(f"CUDA was not started: {probe.error}")
    if expected.gpu and len(probe.devices) < expected.count and not verdict.faults:
        verdict.faults.append(f"CUDA sees {len(probe.devices)} of this machine's {expected.count} GPUs")
    is_size_unchecked = not survey.cards or any(card.is_sliced for card in survey.cards)
    for ordinal, device in enumerate(probe.devices):
        name = _label(ordinal, device.uuid, survey.cards)
        if device.error:
            is_fault = expected.is_idle if device.code in (BUSY, OUT_OF_MEMORY) else device.is_fault
            verdict.add(f"CUDA cannot use {name}: {device.error}", is_fault)
        elif expected.gpu and is_size_unchecked and _too_small(device.memory_bytes, expected.gpu):
            size = format_bytes(device.memory_bytes or 0)
            verdict.faults.append(f"CUDA gets {size} of {name}, and {expected.gpu.vram_gb} GB were paid for")
    return None


def _held_memory(verdict: Verdict, expected: Expected, cards: Sequence[Card], probe: Probe) -> None:
    """Goes by the vendor's tool, and by CUDA where that has no figure or only one for all slices."""
    held = {
        f"GPU {card.index}": (card.used_bytes, card.memory_bytes)
        for card in cards
        if card.used_bytes is not None and not card.is_sliced
    }
    names = [_label(ordinal, device.uuid, cards) for ordinal, device in enumerate(probe.devices)]
    for name, device in zip(names, probe.devices, strict=True):
        held.setdefault(name, ((device.used_bytes or 0) - _CONTEXT_BYTES, device.memory_bytes))
    paid_for = (names or list(held))[: expected.count]  # the first that a job sees
    for name, (used, size) in held.items():
        if used > max(_IDLE_BYTES, (size or 0) * _IDLE_SHARE):
            is_fault = expected.is_idle and name in paid_for
            verdict.add(f"{name} has {format_bytes(used)} in use by another program", is_fault)


def _label(ordinal: int, uuid: str | None, cards: Sequence[Card]) -> str:
    """CUDA may number the GPUs in another order than nvidia-smi."""
    return f"GPU {next((card.index for card in cards if uuid and card.uuid == uuid), ordinal)}"
