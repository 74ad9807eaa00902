from decimal import Decimal

import pytest

from dayfly.errors import NoOfferError
from dayfly.spec.load import load
from dayfly.stacks.prepare.plan import make_plan
from tests.data.configs import LLAMA_8B
from tests.data.test_host_memory import in_folder


def test_a_host_with_too_little_memory_is_neither_quoted_nor_rented(cloud, job, rehearse, workdir):
    tuning = in_folder(workdir, LLAMA_8B, tuning="full", vram="40GB") | {"gpu": "L40S"}
    card = {"gpu_name": "L40S", "gpu_ram": 46068}
    cloud.add(**card, dph_base=0.5, cpu_ram=16_000)
    with pytest.raises(NoOfferError, match=r"has \d+ GB of memory"):
        make_plan(load(job | tuning))
    cloud.add(**card, dph_base=0.9, cpu_ram=64_000)
    assert make_plan(load(job | tuning)).offers[0].rates["compute"] == Decimal("0.9")
    rehearse(**tuning).launch()
    assert cloud.only().ask["cpu_ram"] == 64_000
