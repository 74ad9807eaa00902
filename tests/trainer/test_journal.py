import threading
import types

from dayfly.record import formats
from dayfly.record.run_record import RunRecord
from dayfly.record.store import Store
from dayfly.spec.model import Location
from dayfly.trainer.agent.machine import Machine
from dayfly.trainer.agent.parameters import Thresholds
from dayfly.trainer.agent.telemetry.journal import Journal


def test_the_heartbeat_goes_on_while_a_slow_store_takes_a_backlog_of_logs(tmp_path, monkeypatch):
    record, done, written = RunRecord(Store(Location(url=str(tmp_path))), "run"), threading.Event(), []

    def put(key, data):
        written.append(data if "/logs/" in key else "beat")
        if data == b"ij":
            done.set()

    monkeypatch.setattr(record.store, "put", put)
    clock = types.SimpleNamespace(monotonic=lambda: 60 * len(written))
    machine = Machine(tmp_path, clock, thresholds=Thresholds(log_chunk_bytes=4))
    sender = Journal(record, 1, machine, formats.now)
    sender.append(b"abcdefghij")
    sender.keep_sending(done)
    assert written == ["beat", b"abcd", "beat", b"efgh", "beat", b"ij"]
