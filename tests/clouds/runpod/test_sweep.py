"""A sweep whose record is in a bucket, on pods that really boot."""

from decimal import Decimal

import pytest

from dayfly.plan.sweep import exit_code, ranked
from dayfly.record import run_ids
from dayfly.record.run_record import RunRecord
from dayfly.record.store import Store
from dayfly.stacks.commands.sweep import run
from dayfly.stacks.commands.sweep.plan import plan_sweep
from tests.harness import log_of
from tests.stacks.test_sweep import REPORT, in_process


@pytest.mark.slow
def test_pods_run_their_points_side_by_side_from_one_upload(
    cloud, booter, job, workdir, tmp_path, monkeypatch
):
    cloud.booter = booter
    (workdir / "code.txt").write_text("the code\n")
    (data := tmp_path / "data.txt").write_text("the data\n")
    uploads, upload = [], Store.upload
    monkeypatch.setattr(Store, "upload", lambda *given: (uploads.append(given[1]), upload(*given)))
    spec = job | {"run": f"cat code.txt $DAYFLY_INPUT_DIR/data; {REPORT}", "inputs": {"data": str(data)}}
    plan = plan_sweep(spec, ["env.LR=0.2,0.1"], parallel=2, budget=Decimal(5))
    rows = run.Sweep(plan, run.SweepReporter(), in_process).run()
    assert [(row.number, row.status) for _, row in ranked(rows, "loss", "min")] == [
        (2, "succeeded"),
        (1, "succeeded"),
    ]
    store = Store(plan.points[0].plan.storage)
    records = [RunRecord(store, row.run_id) for row in rows]
    assert all("the code\nthe data\n" in log_of(record) for record in records)
    assert 4 < sum(record.run.spec.limits.budget for record in records) < 5
    assert (exit_code(rows), len(uploads), cloud.contents()) == (0, 3, [])
    assert not run_ids.open_runs(store) and not list(store.objects("sweeps"))
