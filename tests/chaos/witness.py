"""What the jobs did and what reached the store, as seen from outside dayfly."""

import gzip
import json
import re
from dataclasses import dataclass
from datetime import datetime

STEPS = 6
FILES = ("weights.bin", "state.bin")


def contents(step, name):
    """Of a file in `checkpoint-<step>`. job.sh writes the same."""
    return f"{name} of step {step}\n".encode() * 100


def newest_in(folder):
    """The newest step in a checkpoint folder, or 0, and whether every step there is whole."""
    steps = sorted(int(entry.name.rpartition("-")[2]) for entry in folder.glob("checkpoint-*"))
    files = [(folder / f"checkpoint-{step}" / name, contents(step, name)) for step in steps for name in FILES]
    return max(steps, default=0), all(file.exists() and file.read_bytes() == data for file, data in files)


@dataclass
class Life:
    """One start of the job."""

    run_id: str
    started: float
    found: int  # the newest step that was restored for it
    whole: bool
    owed: int  # the newest step that had been committed
    ended: float | None = None
    finished: bool = False


class Witness:
    def __init__(self, now):
        self.now = now
        self.lives, self.committed, self.written = [], {}, {}
        self.signs_of_life = []  # the seconds of the heartbeats and results that reached the store

    def started(self, run_id, found, whole):
        self.lives.append(Life(run_id, self.now(), found, whole, self.committed.get(run_id, 0)))
        return self.lives[-1]

    def stored(self, key, data):
        if not (found := re.search(r"runs/([^/]+)/(.*)", key)):
            return
        run_id, name = found.groups()
        if name == "run.json":  # the id of a run that was given up and deleted is used again
            self.written[run_id] = {}
        if run_id not in self.written:  # a trial of the machine's keys
            return
        self.written[run_id][name] = data if name.endswith((".json", ".gz")) else b""
        if name.endswith(("/heartbeat.json", "/result.json")):
            sign = json.loads(data)
            at = datetime.fromisoformat(sign.get("at") or sign["finished_at"])
            self.signs_of_life.append(int(at.timestamp()))
        if name.endswith("/snapshots.json"):
            for tree in (one["trees"][0] for one in json.loads(data)["snapshots"] if not one.get("doubt")):
                listed = self.written[run_id][f"attempts/{tree['slot']}/checkpoints/{tree['name']}"]
                steps = map(int, re.findall(rb'"checkpoints/checkpoint-(\d+)/', gzip.decompress(listed)))
                self.committed[run_id] = max([self.committed.get(run_id, 0), *steps])

    def last_try(self, run_id):
        """What was written for the run's newest try, by name."""
        parts = [(name.split("/", 2), data) for name, data in dict(self.written[run_id]).items()]
        tries = [(int(path[1]), path[2], data) for path, data in parts if path[0] == "attempts"]
        newest = max((slot for slot, _, _ in tries), default=0)
        return {name: data for slot, name, data in tries if slot == newest}

    def noted_machines(self):
        objects = (item for written in self.written.values() for item in written.items())
        return {json.loads(data)["instance_id"] for name, data in objects if name.endswith("/machine.json")}

    def is_over(self, run_id):
        """Whether the user or the job has had the last word, so that nothing waits to be resumed."""
        result = json.loads(self.last_try(run_id).get("result.json", '{"status": "interrupted"}'))
        return "cancel.json" in self.written[run_id] or result["status"] != "interrupted"

    def is_closed(self, run_id):
        return "closed.json" in self.written[run_id]
