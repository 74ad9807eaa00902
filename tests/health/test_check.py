"""The checks, against programs and a driver library that stand in for the vendors'."""

import json
import re
from dataclasses import replace

import pytest

from dayfly.trainer.agent.health import cuda, gpu_load
from dayfly.trainer.agent.parameters import Timeouts
from tests.tools import ROOT

ECC = "ecc.errors.uncorrected.volatile.total"
EVER = "ecc.errors.uncorrected.aggregate.total"
NO_ECC = dict.fromkeys(
    (ECC, EVER, "mig.mode.current", "remapped_rows.pending", "remapped_rows.failure"), "[N/A]"
)
MIG = {
    "mig.mode.current": "Enabled",
    "memory.total": "[Insufficient Permissions]",
    "utilization.gpu": "[N/A]",
}
PENDING = {"remapped_rows.pending": "Yes"}
BURN = {"burn_in": "1s"}


def test_a_sound_machine_passes_with_one_line(host):
    host.gpus({}, {})
    assert host.problem(count=2, health={"cuda": "12.8"}) is None
    assert host.said == ["GPUs: 2x NVIDIA H200 (140.4 GB), driver 580.95.05"]


@pytest.mark.parametrize(
    ("gpus", "driver", "words"),
    [
        ([], {}, "no nvidia driver answered: nvidia-smi exited with code 6: No devices were found"),
        ([{}], {}, "sees 1 of this machine's 2 GPUs"),
        (
            [{}, {"lost": True}],
            {"init": 999},
            "sees 1 of this machine's 2 GPUs: Unable to determine the device",
        ),
        ([{}, {ECC: 3, EVER: 3}], {}, "GPU 1 has uncorrectable ECC errors: 3"),
        ([{"mig.mode.current": None}, {ECC: 1}], {}, "GPU 1 has uncorrectable"),
        ([{}, {"remapped_rows.failure": 1}], {}, "GPU 1 has bad memory"),
        ([{}, PENDING | {"remapped_rows.uncorrectable": 2}], {}, "GPU 1 needs a reset"),
        ([{}, {"temperature.gpu": "[GPU requires reset]"}], {}, "GPU 1 requires a reset"),
        ([{}, {}], {"init": 802}, "CUDA_ERROR_SYSTEM_NOT_READY (802); its fabric manager"),
        ([{}, {}], {"count": 1}, "CUDA sees 1 of this machine's 2"),
        ([{}, {}], {"context": 46}, "CUDA cannot use GPU 0"),
        ([MIG, MIG], {"mib": 16384}, "CUDA gets 16.0 GB of GPU 0"),
    ],
)
def test_a_fault_is_named(host, gpus, driver, words):
    host.gpus(*gpus)
    host.cuda(**driver)
    assert words in host.problem(count=2)


@pytest.mark.parametrize(
    ("gpus", "driver", "words"),
    [
        ([NO_ECC], {}, "no ECC count from GPU 0"),
        ([{ECC: "[Not Supported]", "remapped_rows.pending": None}], {}, "no ECC count"),
        ([{ECC: 2**64 - 1}], {}, "no ECC count"),
        ([{EVER: 4, "remapped_rows.uncorrectable": 4}], {}, "4 uncorrectable ECC errors in its life"),
        ([PENDING], {}, "at its next reset"),
        ([MIG], {}, "MIG is on"),
        ([{"name": "NVIDIA H200, rev 2"}], {}, "is NVIDIA H200, rev 2, a name that dayfly does not know"),
        ([{}, {"lost": True}], {}, "Unable to determine"),  # another tenant's
        ([], {"count": 1}, "model and ECC were not checked"),
        ([{}], {"init": 34}, "CUDA was not started"),  # the toolkit's stub library
        ([{}], {"flaw": "crash"}, "CUDA was not started"),
    ],
)
def test_what_cannot_be_told_is_a_note(host, gpus, driver, words):
    host.gpus(*gpus)
    host.cuda(**driver)
    assert host.problem() is None
    assert words in host.log


@pytest.mark.slow
def test_a_hung_program_is_a_fault_only_if_cuda_hangs_too(host):
    host.machine = replace(host.machine, timeouts=Timeouts(gpu_tool=1))
    host.gpus({"hangs": True})
    assert host.problem() is None
    assert "nvidia-smi did not answer in 1 s" in host.log
    host.cuda(flaw="hang")
    host.machine = replace(host.machine, timeouts=Timeouts(gpu_tool=1, cuda_start=1))
    assert "no nvidia driver answered" in host.problem()


def test_a_fabric_manager_that_comes_up_late_is_waited_for(host, monkeypatch):
    monkeypatch.setenv("DAYFLY_DRIVER_SECONDS", "300")
    (host.folder / "early").touch()
    host.cuda(not_ready=host.folder / "early")
    assert host.problem() is None
    assert "waiting for the GPUs: CUDA does not start" in host.log


def test_faults_are_only_warnings_if_the_job_says_so_or_may_not_need_the_users_own_gpu(host):
    host.gpus({ECC: 1})
    assert (host.problem(health={"enforce": False}), host.problem(None)) == (None, None)
    assert host.log.count("WARNING: GPU 0 has uncorrectable") == 2
    assert "uncorrectable" in host.problem(None, gpu="L4")


def test_of_the_users_own_gpus_only_those_that_the_job_sees_count(host):
    host.gpus({ECC: 1}, {"utilization.gpu": 40})
    health = host.check(None, 2, gpu="L4", env={"CUDA_VISIBLE_DEVICES": "1"})
    assert health.gpu_problem() is None
    assert [(load.index, load.percent) for load in gpu_load.loads(host.machine, health.chosen)] == [(1, 40)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("driver", "words"),
    [
        ({"flaw": "bit"}, "GPU 0 gave 9 wrong values"),
        ({"flaw": "arithmetic"}, "GPU 0 gave 2,304 wrong values"),
        ({"sync": 214}, "cuCtxSynchronize failed with CUDA_ERROR_ECC_UNCORRECTABLE"),
    ],
)
def test_the_burn_in_finds_wrong_results(host, driver, words):
    host.cuda(**driver)
    assert words in host.problem(health=BURN)


@pytest.mark.slow
def test_a_burn_in_covers_every_gpu_and_is_followed_by_another_reading(host):
    host.gpus({}, {})
    (host.folder / "later").write_text(json.dumps([{}, {ECC: 2}]))
    host.cuda(before=host.folder / "later", after=host.listed)
    assert host.problem(count=2, health=BURN) == "after the burn-in, GPU 1 has uncorrectable ECC errors: 2"
    assert re.findall(r"GPU (\d) gave no wrong value in the burn-in: 81.0 KB", host.log) == ["0", "1"]


def test_a_burn_in_that_cannot_run_is_a_note(host):
    host.cuda(load=221)
    assert host.problem(health=BURN) is None
    assert "did not finish the burn-in: cuModuleLoadData" in host.log


def run_kernel(memory, index, **parameters):
    """One thread of burn.ptx, by the PTX manual's meaning of each instruction."""
    body = (ROOT / "trainer/agent/health/burn.ptx").read_text().partition("{")[2]
    lines = [re.findall(r"[^\s,;\[\]]+", line) for line in body.splitlines() if line.strip()]
    known = parameters | {"%ctaid.x": index // 256, "%ntid.x": 256, "%tid.x": index % 256}
    operations = {
        **dict.fromkeys(("mov", "cvt", "ld.param"), lambda a: a),
        **dict.fromkeys(("mad.lo", "fma"), lambda a, b, c: a * b + c),
        **{"mul.wide": int.__mul__, "add": int.__add__, "sub": int.__sub__, "shr": int.__rshift__},
        **{"xor": int.__xor__, "setp.ne": int.__ne__, "setp.eq": int.__eq__, "ld.global": memory.get},
    }
    at = 0
    while True:
        words, at = lines[at], at + 1
        if words[0] in (".reg", "ROUND:") or (words[0][0] == "@" and not known[words[0][1:]]):
            continue
        name, *operands = words[words[0][0] == "@" :]
        if name == "ret":
            return
        values = [int(one) if one.isdigit() else known.get(one) for one in operands]
        if name == "bra":
            at = lines.index([f"{operands[0]}:"])
        elif name.startswith(("st.", "red.")):
            memory[values[0]] = values[1] + (memory[values[0]] if name.startswith("red") else 0)
        else:
            result = next(do for key, do in operations.items() if name.startswith(f"{key}."))(*values[1:])
            assert not name.endswith("f32") or result < 2**24  # so it is exact
            known[operands[0]] = result % 2**64 if "64" in name or "wide" in name else result % 2**32


def test_the_kernel_computes_what_the_processor_expects():
    base, index, given = 2**40, 2**26 - 1, {"seed": 2**32 - 5, "rounds": cuda.ROUNDS, "one": 1}
    run_kernel(memory := {8: 0}, index, words=base, counter=0, **given)
    run_kernel(memory, index, words=base, counter=8, **given)
    assert memory == {8: 0, base + 4 * index: cuda.expected(index, given["seed"])}
    memory[base + 4 * index] ^= 1
    run_kernel(memory, index, words=base, counter=8, **given)
    assert memory[8] == 1


def amd_smi(host, release, errors=0, load=55, used=1024):
    def amount(value, unit):
        return value if release == 5 or value == "N/A" else {"value": value, "unit": unit}

    def printed(**sections):
        gpus = [{"gpu": 0, **sections}]
        return f"echo '{json.dumps({'gpu_data': gpus} if release == 7 else gpus, indent=4)}'"

    static = printed(asic={"market_name": "AMD Instinct MI300X VF"}, vram={"size": amount(196288, "MB")})
    key = "total_uncorrectable" if release == 5 else "total_uncorrectable_count"
    ecc = printed(ecc="N/A" if errors is None else {key: errors})
    memory = {"total_vram": amount(196288, "MB"), "used_vram": amount(used, "MB")}
    usage = printed(usage={"gfx_activity": amount(load, "%")}, mem_usage=memory)
    warning = "echo 'WARNING: User is missing the following required groups: render.'"
    host.program("amd-smi", f'{warning}\ncase "$*" in static*) {static};; *--ecc*) {ecc};; *) {usage};; esac')
    host.program("nvidia-smi", "exit 9")


@pytest.mark.parametrize("release", [5, 6, 7])
def test_amd_smi_is_read_in_each_of_its_shapes(host, release):
    amd_smi(host, release)
    assert host.problem("MI300X") is None
    assert host.said == ["GPUs: 1x AMD Instinct MI300X VF (191.7 GB), driver unknown"]
    assert [(load.percent, load.used_bytes) for load in gpu_load.loads(host.machine)] == [(55, 2**30)]
    assert "MI325X with 256 GB was paid for" in host.problem("MI325X")
    amd_smi(host, release, errors=2)
    assert "uncorrectable ECC errors: 2" in host.problem("MI300X")
    amd_smi(host, release, errors=None, load="N/A")
    assert (host.problem("MI300X"), gpu_load.loads(host.machine)[0].percent) == (None, None)


@pytest.mark.parametrize("script", ["exit 127", "echo '[1, {\"gpu\": []}'", "echo '{\"gpu_data\": 3}'"])
def test_an_amd_machine_needs_its_device_but_not_amd_smi(host, script):
    host.program("amd-smi", script)
    assert host.problem("MI300X", health=BURN) is None
    assert "not checked" in host.log and "no burn-in without CUDA" in host.log
    (host.folder / "kfd").unlink()
    assert "no amd driver answered" in host.problem("MI300X")
