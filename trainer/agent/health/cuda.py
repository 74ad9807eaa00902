"""Starts CUDA as a job would, burns each GPU in, or tests peer-to-peer access. Prints what it saw as JSON.

It is a program of its own, since a bad driver can hang or kill its caller. It needs only the driver.
"""

import ctypes
import itertools
import json
import os
import random
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NoReturn

ROUNDS = 256
_THREADS = 256  # of a block
_CHUNK_BYTES = 2**28  # one launch stays far below a desktop's watchdog
_EXCHANGE_BYTES = 2**22
_SPOT_WORDS = 256
_OUT_OF_MEMORY = 2
Report = dict[str, object]


class CudaError(Exception):
    def __init__(self, call: str, code: int, name: str) -> None:
        super().__init__(f"{call} failed with {name} ({code})")
        self.code = code

    def report(self) -> Report:
        return {"code": self.code, "error": str(self)}


class Driver:
    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")

    def __call__(self, function: str, *arguments: object) -> None:
        if code := getattr(self._library, function)(*arguments):
            name = c_char_p()
            self._library.cuGetErrorName(code, byref(name))
            raise CudaError(function.removesuffix("_v2"), code, (name.value or b"an unknown error").decode())


class Kernel:
    """burn.ptx in the current context, with its count of wrong words."""

    def __init__(self, cuda: Driver) -> None:
        self._cuda, self._function, self._counter, module = cuda, c_void_p(), c_uint64(), c_void_p()
        cuda("cuModuleLoadData", byref(module), Path(__file__).with_name("burn.ptx").read_bytes())
        cuda("cuModuleGetFunction", byref(self._function), module, b"burn")
        cuda("cuMemAlloc_v2", byref(self._counter), c_size_t(4))
        cuda("cuMemsetD32_v2", self._counter, 0, c_size_t(1))

    def fill(self, chunk: c_uint64, words: int, seed: int) -> None:
        self._launch(chunk, words, seed, c_uint64(0))

    def compare(self, chunk: c_uint64, words: int, seed: int) -> None:
        self._launch(chunk, words, seed, self._counter)

    def finish(self) -> int:
        """Waits for what was launched, and returns how many words have been wrong so far."""
        self._cuda("cuCtxSynchronize")
        self._cuda("cuMemcpyDtoH_v2", byref(wrong := c_uint32()), self._counter, c_size_t(4))
        return wrong.value

    def _launch(self, chunk: c_uint64, words: int, seed: int, counter: c_uint64) -> None:
        values: list[Any] = [chunk, counter, c_uint32(seed), c_uint32(ROUNDS), c_float(1)]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        grid = (words // _THREADS, 1, 1, _THREADS, 1, 1)
        self._cuda("cuLaunchKernel", self._function, *grid, 0, None, pointers, None)


def expected(index: int, seed: int, rounds: int = ROUNDS) -> int:
    mixed = (index * 2654435761 + seed) % 2**32
    return mixed ^ ((mixed >> 16) + 4 * rounds)


def examine(seconds: float) -> Report:
    try:
        cuda = Driver()
    except OSError as error:
        return {"error": str(error)}
    version, count = c_int(), c_int()
    try:
        cuda("cuDriverGetVersion", byref(version))
        cuda("cuInit", 0)
        cuda("cuDeviceGetCount", byref(count))
    except CudaError as error:
        return {"version": version.value} | error.report()
    with ThreadPoolExecutor(max(count.value, 1)) as pool:  # all at once, which also loads the power supply
        devices = list(pool.map(lambda ordinal: _device(cuda, ordinal, seconds), range(count.value)))
    return {"version": version.value, "code": 0, "devices": devices}


def _device(cuda: Driver, ordinal: int, seconds: float) -> Report:
    memory, identity = c_size_t(), ctypes.create_string_buffer(16)
    report: Report = {}
    try:
        device = _handle(cuda, ordinal)
        cuda("cuDeviceGetUuid", identity, device)
        cuda("cuDeviceTotalMem_v2", byref(memory), device)
        report = {"uuid": f"GPU-{uuid.UUID(bytes=identity.raw)}", "memory_bytes": memory.value}
        _enter(cuda, device)
        free, total = _memory(cuda)
        report["used_bytes"] = total - free
        return report | (_burn(cuda, seconds) if seconds else {})
    except CudaError as error:
        return report | error.report()


def _handle(cuda: Driver, ordinal: int) -> c_int:
    cuda("cuDeviceGet", byref(device := c_int()), ordinal)
    return device


def _enter(cuda: Driver, device: c_int) -> c_void_p:
    cuda("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), device)
    cuda("cuCtxSetCurrent", context)
    return context


def _memory(cuda: Driver) -> tuple[int, int]:
    cuda("cuMemGetInfo_v2", byref(free := c_size_t()), byref(total := c_size_t()))
    return free.value, total.value


def _burn(cuda: Driver, seconds: float) -> Report:
    """Fills the memory and then checks it all, again and again."""
    kernel, (chunks, words) = Kernel(cuda), _allocate(cuda)
    spot, passes, wrong, misread = (c_uint32 * _SPOT_WORDS)(), 0, 0, 0
    stop_at = time.monotonic() + seconds
    while not passes or (time.monotonic() < stop_at and not wrong and not misread):
        seeds = [random.getrandbits(32) for _ in chunks]
        for launch in (kernel.fill, kernel.compare):
            for chunk, seed in zip(chunks, seeds, strict=True):
                launch(chunk, words, seed)
        wrong = kernel.finish()
        # A GPU that makes the same mistake twice agrees with itself, so the processor checks a sample.
        for chunk, seed in zip(chunks, seeds, strict=True):
            first = random.randrange(words - _SPOT_WORDS + 1)
            cuda("cuMemcpyDtoH_v2", spot, c_uint64(chunk.value + 4 * first), c_size_t(4 * _SPOT_WORDS))
            misread += sum(word != expected(index, seed) for index, word in enumerate(spot, first))
        passes += 1
    return {"passes": passes, "tested_bytes": 4 * words * len(chunks), "wrong": wrong or misread}


def _chunk_bytes(free: int, most: int) -> int:
    block = 4 * _THREADS
    return max(min(most, free // 10) // block, 1) * block


def _allocate(cuda: Driver) -> tuple[list[c_uint64], int]:
    """Nine tenths of the free memory, as equal chunks, and the words in each."""
    free = _memory(cuda)[0]
    size = _chunk_bytes(free, _CHUNK_BYTES)
    chunks: list[c_uint64] = []
    for _ in range(max(free * 9 // 10 // size, 1)):
        try:
            cuda("cuMemAlloc_v2", byref(chunk := c_uint64()), c_size_t(size))
        except CudaError as error:
            if error.code == _OUT_OF_MEMORY and chunks:
                break
            raise
        chunks.append(chunk)
    return chunks, size // 4


class Peer:
    """A GPU with a chunk of memory for the others to use."""

    def __init__(self, cuda: Driver, device: c_int) -> None:
        self.context, self.kernel, self.chunk = _enter(cuda, device), Kernel(cuda), c_uint64()
        self.words = _chunk_bytes(_memory(cuda)[0], _EXCHANGE_BYTES) // 4
        cuda("cuMemAlloc_v2", byref(self.chunk), c_size_t(4 * self.words))


def exchange(seconds: float) -> Report:
    """Each GPU writes and reads the memory of each other one that it claims to reach, as in an all-reduce.

    NCCL hangs on a lost write, because it polls for it. This polls for nothing, and finds wrong values.
    `seconds` is for one pair. It leaves out the start of CUDA, which can take minutes on a sound machine.
    """
    try:
        cuda = Driver()
        cuda("cuInit", 0)
        cuda("cuDeviceGetCount", byref(count := c_int()))
        devices = [_handle(cuda, ordinal) for ordinal in range(count.value)]
        pairs = []
        for one, other in itertools.permutations(range(count.value), 2):
            cuda("cuDeviceCanAccessPeer", byref(can := c_int()), devices[one], devices[other])
            if can.value:
                pairs.append((one, other))
        peers = {ordinal: Peer(cuda, devices[ordinal]) for ordinal in {*itertools.chain(*pairs)}}
    except (OSError, CudaError) as error:
        return {"error": str(error)}
    for pair in pairs:
        limit = threading.Timer(seconds, _exit, [{"pair": pair, "failure": f"hung for {seconds:g} s"}])
        limit.start()
        try:
            if wrong := _write_and_read(cuda, peers[pair[0]], peers[pair[1]]):
                return {"pair": pair, "failure": f"gave {wrong:,} wrong values"}
        except CudaError as error:
            return {"pair": pair, "failure": f"broke off: {error}"}
        finally:
            limit.cancel()
    return {"pairs": len(pairs)}


def _write_and_read(cuda: Driver, own: Peer, other: Peer) -> int:
    """Each of the two in turn fills `other`'s chunk, and the second checks it. Returns the wrong words."""
    cuda("cuCtxSetCurrent", own.context)
    cuda("cuCtxEnablePeerAccess", other.context, 0)
    wrong = 0
    for writer, reader in ((own, other), (other, own)):
        seed = random.getrandbits(32)
        cuda("cuCtxSetCurrent", writer.context)
        writer.kernel.fill(other.chunk, other.words, seed)
        writer.kernel.finish()
        cuda("cuCtxSetCurrent", reader.context)
        reader.kernel.compare(other.chunk, other.words, seed)
        wrong += reader.kernel.finish()
    cuda("cuCtxDisablePeerAccess", other.context)  # without an NVSwitch, a GPU has at most eight peers
    return wrong


def _exit(report: Report) -> NoReturn:
    """Skips the driver's exit handlers, which would wait for a kernel that hangs."""
    print(json.dumps(report), flush=True)
    os._exit(0)


def _end_with(agent: int) -> None:
    while os.getppid() == agent:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with, args=(int(sys.argv[3]),), daemon=True).start()
    _exit({"examine": examine, "exchange": exchange}[sys.argv[1]](float(sys.argv[2])))
