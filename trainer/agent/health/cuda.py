"""Starts CUDA as a job would and, given seconds, burns each GPU in. Prints what it saw as JSON.

It is a program of its own, since a bad driver can hang or kill its caller. It needs only the driver.
"""

import ctypes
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
from typing import Any

ROUNDS = 256
_THREADS = 256  # of a block
_CHUNK_BYTES = 2**28  # one launch stays far below a desktop's watchdog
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
    device, context, memory, identity = c_int(), c_void_p(), c_size_t(), ctypes.create_string_buffer(16)
    report: Report = {}
    try:
        cuda("cuDeviceGet", byref(device), ordinal)
        cuda("cuDeviceGetUuid", identity, device)
        cuda("cuDeviceTotalMem_v2", byref(memory), device)
        report = {"uuid": f"GPU-{uuid.UUID(bytes=identity.raw)}", "memory_bytes": memory.value}
        cuda("cuDevicePrimaryCtxRetain", byref(context), device)
        cuda("cuCtxSetCurrent", context)
        return report | (_burn(cuda, seconds) if seconds else {})
    except CudaError as error:
        return report | error.report()


def _burn(cuda: Driver, seconds: float) -> Report:
    """Fills the memory and then checks it all, again and again."""
    module, kernel, counter, wrong = c_void_p(), c_void_p(), c_uint64(), c_uint32()
    cuda("cuModuleLoadData", byref(module), Path(__file__).with_name("burn.ptx").read_bytes())
    cuda("cuModuleGetFunction", byref(kernel), module, b"burn")
    cuda("cuMemAlloc_v2", byref(counter), c_size_t(4))
    cuda("cuMemsetD32_v2", counter, 0, c_size_t(1))
    chunks, words = _allocate(cuda)
    blocks = words // _THREADS
    spot, passes, misread, stop_at = (c_uint32 * _SPOT_WORDS)(), 0, 0, time.monotonic() + seconds
    while not passes or (time.monotonic() < stop_at and not wrong.value and not misread):
        seeds = [random.getrandbits(32) for _ in chunks]
        for target in (c_uint64(0), counter):
            for chunk, seed in zip(chunks, seeds, strict=True):
                values: list[Any] = [chunk, target, c_uint32(seed), c_uint32(ROUNDS), c_float(1)]
                pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
                cuda("cuLaunchKernel", kernel, blocks, 1, 1, _THREADS, 1, 1, 0, None, pointers, None)
        cuda("cuCtxSynchronize")
        cuda("cuMemcpyDtoH_v2", byref(wrong), counter, c_size_t(4))
        # A GPU that makes the same mistake twice agrees with itself, so the processor checks a sample.
        for chunk, seed in zip(chunks, seeds, strict=True):
            first = random.randrange(words - _SPOT_WORDS + 1)
            cuda("cuMemcpyDtoH_v2", spot, c_uint64(chunk.value + 4 * first), c_size_t(4 * _SPOT_WORDS))
            misread += sum(word != expected(index, seed) for index, word in enumerate(spot, first))
        passes += 1
    return {"passes": passes, "tested_bytes": 4 * words * len(chunks), "wrong": wrong.value or misread}


def _allocate(cuda: Driver) -> tuple[list[c_uint64], int]:
    """Nine tenths of the free memory, as equal chunks, and the words in each."""
    free, total, block = c_size_t(), c_size_t(), 4 * _THREADS
    cuda("cuMemGetInfo_v2", byref(free), byref(total))
    size = max(min(_CHUNK_BYTES, free.value // 10) // block, 1) * block
    chunks: list[c_uint64] = []
    for _ in range(max(free.value * 9 // 10 // size, 1)):
        try:
            cuda("cuMemAlloc_v2", byref(chunk := c_uint64()), c_size_t(size))
        except CudaError as error:
            if error.code == _OUT_OF_MEMORY and chunks:
                break
            raise
        chunks.append(chunk)
    return chunks, size // 4


def _end_with(agent: int) -> None:
    while os.getppid() == agent:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with, args=(int(sys.argv[2]),), daemon=True).start()
    print(json.dumps(examine(float(sys.argv[1]))))
