"""A GPU whose memory another program holds."""

import json

import pytest

from tests.health.test_check import BURN, MIG, amd_smi

HELD = {"memory.used": 61440}
L4 = {"name": "NVIDIA L4", "memory.total": 23034}


@pytest.mark.parametrize(
    ("gpu", "driver", "words"),
    [
        (HELD, {}, "GPU 1 has 60.0 GB in use by another program"),
        ({"memory.used": 4096}, {}, "GPU 1 has 4.0 GB in use"),
        ({"memory.used": "[N/A]"}, {"held_mib": 30720}, "GPU 1 has 29.0 GB in use"),
        (MIG, {"held_mib": 30720}, "GPU 1 has 29.0 GB in use"),
        ({"memory.used": "[N/A]"}, {"context": 2}, "CUDA cannot use GPU 1"),  # no room even for a context
    ],
)
def test_it_is_a_fault_of_a_rented_gpu(host, gpu, driver, words):
    host.gpus({}, gpu)
    host.cuda(**driver)
    assert words in host.problem(count=2)


@pytest.mark.parametrize(
    ("sold", "gpu", "driver"),
    [
        ("L4", L4 | {"memory.used": 600}, {}),  # a host's X server
        ("H200", {"memory.used": 1500}, {}),  # some tools count what the driver reserves
        ("L4", L4 | {"memory.used": "[N/A]"}, {"held_mib": 1500}),  # with our own context
        ("H200", MIG | HELD, {}),  # in another slice
    ],
)
def test_what_an_idle_gpu_shows_is_no_fault(host, sold, gpu, driver):
    host.gpus(gpu)
    host.cuda(**driver)
    assert host.problem(sold) is None
    assert "in use" not in host.log


def test_a_gpu_beyond_those_paid_for_may_be_in_use(host):
    host.gpus({}, HELD)
    assert host.problem() is None
    host.gpus(HELD, {})
    assert "GPU 0 has 60.0 GB in use" in host.problem()


def test_the_users_own_gpu_may_be_shared_and_the_log_says_that_it_is(host):
    host.gpus(HELD)
    assert host.problem(None, gpu="H200") is None
    assert "GPU 0 has 60.0 GB in use by another program" in host.log
    host.cuda(context=2)
    assert host.problem(None, gpu="H200") is None


def test_an_amd_gpu_is_checked_too(host):
    amd_smi(host, 7, used=61440)
    assert "GPU 0 has 60.0 GB in use" in host.problem("MI300X")


@pytest.mark.slow
def test_what_our_burn_in_has_not_yet_given_back_is_no_fault(host):
    (host.folder / "later").write_text(json.dumps([HELD]))
    host.cuda(before=host.folder / "later", after=host.listed)
    assert host.problem(health=BURN) is None
