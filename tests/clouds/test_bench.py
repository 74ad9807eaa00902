"""Plans over emulated clouds. tests/clouds/runpod/test_bench.py boots a machine."""

# ruff: noqa: F401, F811 (fixtures)

from decimal import Decimal

import pytest

from dayfly.stacks.commands.bench.plan import Request, built_in, plan_bench, registry
from tests.clouds.test_across import job, runpod, store, verda


@pytest.mark.parametrize("providers", [["verda", "runpod"], ["any"]])
def test_each_cloud_gets_a_run_of_its_own_side_by_side(job, workdir, monkeypatch, providers):
    monkeypatch.setattr(type(registry.provider("aws")), "has_credentials", lambda _: False)
    given = {"provider": providers, "gpu": ["H100"], "storage": job["storage"]}
    request, source = Request(overrides=given), built_in(workdir)
    plan = plan_bench(request, source, budget=Decimal(10), preflight=False)
    offered = sorted(sorted({offer.provider for offer in point.plan.offers}) for point in plan.points)
    assert (offered, plan.parallel) == ([["runpod"], ["verda"]], 2)
