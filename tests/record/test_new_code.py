"""Which files new code finds in its workdir, on an old run's snapshot."""

import zlib

import pytest

from dayfly.record.bundle import Bundle
from dayfly.record.snapshots import new_code
from dayfly.record.snapshots.trees import Entry, Part
from dayfly.spec.model import JobSpec

PART = Part(1, "checkpoints", "name", 1)


@pytest.mark.parametrize(
    ("old", "saved", "new", "from_snapshot", "not_uploaded"),
    [
        ({"a.txt": "1"}, "a.txt", {"a.txt": "1"}, "a.txt", ""),
        ({"a.txt": "1", "b.py": "1"}, "a.txt -b.py", {"a.txt": "2", "b.py": "2"}, "", ""),
        ({"d/a": "1", "d/b": "1"}, "-d -d/a -d/b", {"d/a": "2", "d/b": "1"}, "d/b", ""),
        ({"a.py": "1", "w.pt": "\0"}, "a.py w.pt", {}, "w.pt", ""),
        ({}, "made.py config.yaml", {"made.py": "1", "config.yaml": "1"}, "", ""),
        ({}, "data/rows", {"data/labels": "1"}, "data/rows", ""),
        (
            {},
            "c-60/w c-60/h.yaml",
            {"c-500/w": "\0", "c-500/h.yaml": "1"},
            "c-60/w c-60/h.yaml",
            "c-500/h.yaml c-500/w",
        ),
        (
            {"o/w": "\0a", "o/s.json": "1"},
            "o/w o/s.json",
            {"o/w": "\0b", "o/s.json": "2"},
            "o/w o/s.json",
            "o/s.json o/w",
        ),
        ({"part1.csv": "1"}, "part2.csv", {"part1.csv": "2"}, "part2.csv", ""),
        ({"d/w0": "\0a"}, "d/w9 d/p1.csv", {"d/w0": "\0b", "d/p2.csv": "1"}, "d/w9 d/p1.csv", ""),
        ({"e/c.yaml": "1"}, "e/c.yaml e/w", {"e/c.yaml": "2", "e/w": "\0"}, "e/w", "e/w"),
        ({}, "c-60/rng_0", {"c-500/rng": "\0"}, "c-60/rng_0", "c-500/rng"),
        ({}, "w9 named9", {"w1": "\0", "named1": "\0", "named9": "\0"}, "w9 named9", "named9 w1"),
        ({}, "asked9 asked1", {"asked1": "\0"}, "asked9", ""),
    ],
)
def test_edits_win_and_local_saves_do_not(tmp_path, old, saved, new, from_snapshot, not_uploaded):
    """A minus marks what the job deleted."""
    files = {name: tmp_path / str(number) for number, name in enumerate(new)}
    for name, path in files.items():
        path.write_text(new[name])
    entries = [
        Entry(f"work/{name[1:]}", "deleted") if name[0] == "-" else Entry(f"work/{name}", parts=(PART,))
        for name in saved.split()
    ]
    given = {name: zlib.crc32(text.encode()) for name, text in old.items()}
    (tmp_path / ".dayflyignore").write_text("!asked*")
    spec = JobSpec(run="train named1 named9", workdir=str(tmp_path))
    merge = new_code.merge(given, Bundle(files, 0), entries, spec)
    assert [entry.path[5:] for entry in entries if merge.keeps(entry)] == from_snapshot.split()
    assert sorted(merge.stale) == not_uploaded.split()
