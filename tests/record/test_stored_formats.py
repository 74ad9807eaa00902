"""Records that users have must open in every later release. Never edit format_1/; add a folder."""

import json
from pathlib import Path

from dayfly.plan.receipt import current_receipt, receipt_of
from dayfly.record import artifacts, stores
from dayfly.record.formats import now
from tests.harness import log_of


def test_a_record_of_format_1_opens_whole(tmp_path):
    folder = Path(__file__).parent / "format_1" / "runs" / "stored"
    record = stores.find(str(folder))
    receipt, written = current_receipt(record, now()), json.loads((folder / "receipt.json").read_text())
    assert {key: receipt.model_dump(mode="json")[key] for key in written} == written
    again = receipt_of(record, record.state(), now())
    assert (again.status, again.cost, again.attempts) == ("succeeded", receipt.cost, receipt.attempts)
    assert (record.run.spec.limits.budget, log_of(record)) == (5, "trained\n")
    artifacts.download(record, tmp_path)
    assert (tmp_path / "model#1").read_text() == "weights\n"
