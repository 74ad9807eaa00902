"""Runs the GPU tools and cuda.py, which may hang, and holds their readings. A missing one is None."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from dayfly.record.samples import MAX_MEMORY_BYTES
from dayfly.trainer.agent.parameters import Timeouts

MIB = 2**20
_stuck: dict[str, "subprocess.Popen[str]"] = {}
# CUDA's codes for a bad machine. Others, such as no memory left or no compiler for our kernel, are no fault.
_FAULTS = (3, 46, 100, 102, 214, 220, 226, 700, 714, 715, 716, 717, 718, 719, 802, 803, 804, 999)
OUT_OF_MEMORY, BUSY, NOT_READY = 2, 46, 802
EXCHANGE = "the exchange"


@dataclass(frozen=True)
class Card:
    index: int
    name: str | None = None
    uuid: str | None = None
    memory_bytes: int | None = None
    uncorrectable: int | None = None  # ECC errors since the driver was loaded
    faults: tuple[str, ...] = ()  # each follows "GPU 0 "
    notes: tuple[str, ...] = ()
    is_sliced: bool = False
    used_bytes: int | None = None


@dataclass(frozen=True)
class Survey:
    cards: tuple[Card, ...] = ()
    driver: str | None = None
    error: str | None = None
    has_lost_one: bool = False  # waiting does not bring it back
    has_answered: bool = False  # even if in a form that we cannot parse


@dataclass(frozen=True)
class Load:
    index: int
    percent: float | None
    used_bytes: int | None
    memory_bytes: int | None
    uuid: str | None = None


@dataclass(frozen=True)
class ToolResult:
    code: int | None  # None: it is missing, or hung
    output: str = ""
    error: str | None = None
    has_hung: bool = False


def run_tool(
    *command: str, seconds: float, env: Mapping[str, str] | None = None, name: str | None = None
) -> ToolResult:
    """A tool that is stuck in the driver survives SIGKILL. We neither wait for it nor start another."""
    name = name or command[0]
    hung = ToolResult(None, error=f"{name} did not answer in {seconds:.0f} s", has_hung=True)
    if name in _stuck and _stuck[name].poll() is None:
        return hung
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=env, errors="replace"
        )
    except OSError as failure:
        return ToolResult(None, error=f"{name} cannot be run: {failure.strerror}")
    try:
        output, errors = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        _stuck[name] = process
        return hung
    words = " ".join((errors or output).split())[:200]
    error = f"{name} exited with code {process.returncode}: {words}" if process.returncode else None
    return ToolResult(process.returncode, output, error)


def number(text: object, most: float = 2**53) -> float | None:
    """None for `[N/A]` and the like, and for the all-ones value with which a driver says the same."""
    found = re.fullmatch(r"[0-9]{1,20}(\.[0-9]+)?", str(text).strip())
    return float(found[0]) if found and float(found[0]) <= most else None


def count(text: object) -> int | None:
    found = number(text, 2**32 - 2)
    return None if found is None else int(found)


def mebibytes(text: object) -> int | None:
    found = number(text, MAX_MEMORY_BYTES // MIB)
    return None if found is None else int(found * MIB)


class Outcome(BaseModel, frozen=True):
    code: int | None = None
    error: str | None = None

    @property
    def is_fault(self) -> bool:
        return self.code in _FAULTS


class Device(Outcome, frozen=True):
    uuid: str | None = None
    memory_bytes: int | None = None
    used_bytes: int | None = None  # with our own context
    passes: int = 0
    tested_bytes: int = 0
    wrong: int = 0


class Probe(Outcome, frozen=True):
    version: int | None = None  # 12080 is 12.8
    devices: tuple[Device, ...] = ()
    has_hung: bool = False


class Exchange(BaseModel, frozen=True):
    pairs: int = 0  # that passed, counting each direction
    failure: str | None = None
    pair: tuple[int, int] | None = None  # that failed, by CUDA's numbers
    error: str | None = None  # why there was no test


def probe(env: Mapping[str, str], timeout: float, burn_seconds: float = 0) -> Probe:
    seconds = burn_seconds + timeout
    answer = run_tool(*cuda_command("examine", burn_seconds), seconds=seconds, env=env)
    if answer.has_hung:
        return Probe(error=f"CUDA did not answer in {seconds:.0f} s", has_hung=True)
    try:
        return Probe.model_validate_json(_last_line(answer))
    except ValidationError:
        return Probe(error=answer.error or "its answer could not be read")


def exchange(env: Mapping[str, str], timeouts: Timeouts) -> Exchange:
    """Call it once CUDA is known to start, since a crash or a hang then counts against peer-to-peer."""
    command, seconds = cuda_command("exchange", timeouts.gpu_exchange), timeouts.cuda_start
    answer = run_tool(*command, seconds=seconds + timeouts.gpu_exchange, env=env, name=EXCHANGE)
    try:
        return Exchange.model_validate_json(_last_line(answer))
    except ValidationError:
        return Exchange(failure=answer.error or "its answer could not be read")


def cuda_command(task: str, seconds: float) -> list[str]:
    """Runs cuda.py in a process of its own, which ends with this one."""
    program = Path(__file__).with_name("cuda.py")
    return [sys.executable, "-EP", str(program), task, str(seconds), str(os.getpid())]


def _last_line(answer: ToolResult) -> str:
    return answer.output.strip().rpartition("\n")[2]
