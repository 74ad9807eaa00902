import hashlib

from dayfly.record import inputs
from dayfly.record.copies import Copier, InputFolder
from dayfly.record.formats import Input, Inputs
from dayfly.record.run_record import INPUTS, RunRecord
from dayfly.record.snapshots.trees import Entry, Part
from dayfly.record.store import Store
from dayfly.spec.model import Location


def test_packed_and_split_artifacts_reach_a_job_two_runs_later(tmp_path):
    here, there = (Store(Location(url=str(tmp_path / name))) for name in ("here", "there"))
    source, first, second = RunRecord(here, "source"), RunRecord(here, "first"), RunRecord(there, "second")
    pack, tail = Part(1, "checkpoints", "pack", 2, 0), Part(2, "checkpoints", "tail", 4)
    here.put(pack.key(source), b"aabb")
    here.put(tail.key(source), b"more")
    stored = {
        "a": (b"aa", (pack,)),
        "d/b": (b"bb", (pack._replace(offset=2),)),
        "log": (b"aamore", (pack, tail)),
    }
    entries = [
        Entry(path, "file", len(data), hashlib.sha256(data).hexdigest(), parts)
        for path, (data, parts) in stored.items()
    ]
    item = Input(name="model", source=Location(url="run:source"), single=False, files=())

    InputFolder(first, "model").fill(source, entries, lambda count: None)
    here.delete_under(source.key(""))
    Copier(first, second, lambda count: None).input(item)
    second.write(INPUTS, Inputs(inputs=(item,)))
    inputs.stage(second, tmp_path / "inputs", lambda count: None)
    assert [(tmp_path / "inputs/model" / path).read_bytes() for path in stored] == [b"aa", b"bb", b"aamore"]
