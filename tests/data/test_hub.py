import hashlib
import json
import subprocess
import sys

import pytest

from dayfly.data.hub import Repository
from dayfly.data.splits import Evaluation, files_of
from dayfly.errors import UsageError
from tests.data import hub as emulator

CONFIGS = [
    {"config_name": "main", "data_files": [{"split": "train", "path": "main/train-*"}]},
    {"config_name": "more", "data_files": ["**/*.csv"]},
]


@pytest.mark.parametrize(
    ("names", "split", "wanted"),
    [
        ("README.md b.json a.json notes.txt .x/c.json dataset_info.json", "train", "a.json b.json"),
        ("my_train1.csv test.csv constraint.csv", "train", "my_train1.csv"),
        ("train.csv dev.jsonl.gz", "validation", "dev.jsonl.gz"),
        ("data/train/test.csv data/test/a.csv", "test", "data/test/a.csv"),
        (
            "data/sft-00000-of-00001-ab.parquet data/train-00000-of-00001.parquet",
            "sft",
            "data/sft-00000-of-00001-ab.parquet",
        ),
    ],
)
def test_splits_go_by_the_names_of_files(names, split, wanted):
    assert files_of(names.split(), (), None, split) == wanted.split()


def test_a_card_names_configs_and_splits():
    names = ["main/train-0.parquet", "main/test-0.parquet", "x/y/a.csv", "b.csv"]
    assert files_of(names, CONFIGS, "main", "train") == names[:1]
    assert files_of(names, CONFIGS, "more", "train") == ["b.csv", "x/y/a.csv"]
    for config, split, says in [
        (None, "train", "main, more"),
        ("mian", "train", "mean `main`"),
        ("main", "test", "no split"),
    ]:
        with pytest.raises(UsageError, match=says):
            files_of(names, CONFIGS, config, split)


def test_what_could_be_a_path_is_not_a_hub_name(tmp_path):
    (tmp_path / "data").mkdir()
    assert [Repository.named(text, tmp_path) for text in ("data/x", "other/x.csv", "x", "./a")] == [None] * 4
    assert Repository.named("a/b", tmp_path) == Repository("a/b")
    assert Repository.named("hf://datasets/data/x@v1/y/z.csv", tmp_path) == Repository(
        "data/x", "v1", "y/z.csv"
    )


READ = """
from dayfly.data.dataset import Dataset
from dayfly.errors import UsageError
import sys
data = Dataset("a/b", "main", max_rows=2)
print(*(row.answer for row in data.rows()), data.sha256())
for name in ("a/other", "a/none"):
    try:
        list(Dataset(name).rows())
    except UsageError as error:
        print(error.where, error.what)
assert "pydantic" not in sys.modules
"""


@pytest.mark.slow
def test_the_machine_reads_a_gated_dataset_with_the_hubs_own_client(hub):
    rows = [{"question": "q", "answer": answer} for answer in ("one", "", "two")]
    files = {f"main/train-{number}.jsonl": "\n".join(map(json.dumps, rows)).encode() for number in (0, 1)}
    hub.repositories["datasets/a/b"] = emulator.Repository(files, "gated", {"configs": CONFIGS})
    hub.repositories["datasets/a/other"] = emulator.Repository({"x.jsonl": b'{"a": 1}\n' * 50})
    done = subprocess.run([sys.executable, "-c", READ], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    said = done.stdout.splitlines()
    assert said[:3] == [
        "bad rows that were passed over: 1; the first is a/b/main/train-0.jsonl:2: `answer` is empty",
        f"one two {hashlib.sha256(files['main/train-0.jsonl']).hexdigest()}",
        "a/other/x.jsonl:21 the row has no `prompt`, only `a`",
    ]
    assert said[3].startswith("a/none cannot get the dataset from the hub: 404")
    assert not any("train-1" in path for _, path, _ in hub.requests)


@pytest.mark.parametrize(
    ("splits", "trained", "wanted"),
    [
        ("train test validation", None, "validation"),
        ("train test validation", "validation", "test"),
        ("train_sft test_gen test_sft", "train_sft", "test_sft"),
        ("holdout", None, "holdout"),
        ("train", "train", None),
        ("train test_gen test_sft", None, None),
    ],
)
def test_an_eval_dataset_takes_the_split_that_is_meant_for_it(splits, trained, wanted):
    names = {split: f"data/{split}-00000-of-00001.parquet" for split in splits.split()}
    if wanted:
        assert files_of(names.values(), (), None, Evaluation(trained)) == [names[wanted]]
    else:
        with pytest.raises(UsageError, match="no single split"):
            files_of(names.values(), (), None, Evaluation(trained))
