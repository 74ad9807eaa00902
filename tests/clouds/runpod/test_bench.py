"""A bench whose record is in a bucket, on pods that really boot."""

from decimal import Decimal

import pytest

from dayfly.record import bench
from dayfly.record.store import Store
from dayfly.stacks.commands.bench import run
from dayfly.stacks.commands.bench.plan import Request, plan_bench
from dayfly.stacks.commands.sweep.run import SweepReporter
from tests.stacks.test_sweep import in_process

COUNT = 'for step in $(seq 99999); do sleep 0.05; echo "{\\"step\\": $step}" >>$DAYFLY_METRICS_FILE; done'


@pytest.mark.slow
def test_a_pod_times_its_bucket_and_is_replaced_after_a_forced_reclaim(cloud, booter, job, workdir):
    cloud.booter = booter
    spec = job | {"run": COUNT, "bench": {"duration": "2s", "transfer_mb": 9}}
    plan = plan_bench(Request(interrupt=True), spec, budget=Decimal(5))
    outcome = run.run(plan, SweepReporter(), lifecycle_of=in_process)
    store = Store(plan.points[0].plan.storage)
    (result,) = bench.results(store)
    assert (outcome.exit_code, len(outcome.rows[0].receipt.attempts), cloud.contents()) == (0, 2, [])
    assert (result.machine.provider, result.store.bytes) == ("runpod", 9 * 2**20)
    assert result.recovery.lost_steps > 10  # it has no checkpoints
    assert result.workloads[0].steps_per_second and "all_reduce" in result.missing
    assert not [meta for meta in store.objects("runs") if meta["path"].endswith("transfer.bin")]
