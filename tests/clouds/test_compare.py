"""`placement: measured` over two emulated clouds and a real bucket."""

import pytest

from dayfly.cli.views.plan import plan_text
from dayfly.record import bench
from dayfly.record.store import Store
from dayfly.spec.load import load
from dayfly.stacks.prepare import plan
from tests.clouds.test_across import job as job
from tests.clouds.test_across import runpod as runpod
from tests.clouds.test_across import set_prices
from tests.clouds.test_across import store as store
from tests.clouds.test_across import verda as verda
from tests.compare.evidence import result


@pytest.mark.slow
def test_a_launch_takes_the_dearer_cloud_once_it_is_known_to_be_faster(job, verda):
    set_prices(verda, "0.5")
    loaded = load(job | {"provider": ["verda", "runpod"], "placement": "measured"})
    before = plan.make_plan(loaded)
    assert before.offers[0].provider == "verda"

    def measure(name, speed):
        machine = before.first_offers[name].model_dump(include={"instance_type", "gpu"})
        bench.write(Store(before.storage), result(name, speed, **machine))

    measure("runpod", 2000)
    assert "but was never benched" in plan_text(plan.make_plan(loaded))
    measure("verda", 100)
    after = plan.make_plan(loaded).preflight()
    assert [after.offers[0].provider, after.offers[-1].provider] == ["runpod", "verda"]
    assert plan_text(after).count("a million samples") > 1
    offline = plan.review_plan(loaded, offline=True)
    assert (offline.speeds, any("placed by price" in note for note in offline.notes)) == (None, True)
