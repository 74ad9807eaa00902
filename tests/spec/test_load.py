import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dayfly.errors import UsageError
from dayfly.spec.load import load
from dayfly.spec.model import JobSpec
from dayfly.spec.units import MAX_SECONDS, format_duration, parse_duration
from dayfly.stacks.prepare.validate import validate_job

YAML = """\
name: tune
provider: [gcp, aws]
gpu: h100:8
disk: 200GB
python: 3.10
limits: {price: 4.00, duration: 1h30m}
env: {LR: 3e-4, EPOCHS: 3, FAST: true}
setup:
  - echo one
  - echo two
run: python train.py
"""
TOML = """\
name = "tune"
provider = ["gcp", "aws"]
gpu = "H100:8"
disk = "200 GiB"
python = 3.10
setup = ["echo one", "echo two"]
run = "python train.py"
[limits]
price = 4.00
duration = "1.5h"
[env]
LR = 3e-4
EPOCHS = 3
FAST = true
"""
JSON = """{"name": "tune", "provider": ["gcp", "aws"], "gpu": "H100:8", "disk": "200GB", "python": 3.10,
"limits": {"price": 0.4E1, "duration": "90 minutes"}, "env": {"LR": 3e-4, "EPOCHS": 3, "FAST": true},
"setup": "echo one\\necho two", "run": "python train.py"}"""


@pytest.fixture
def read(workdir):
    def read(text, name="job.yaml", encoding="utf-8", **overrides):
        (workdir / name).write_bytes(text.encode(encoding))
        job = load(name, overrides)
        validate_job(job)
        return job.spec

    return read


@pytest.mark.parametrize(("name", "text"), [("a.yaml", YAML), ("a.toml", TOML), ("a.json", JSON)])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_format_gives_the_same_spec_however_it_is_saved(read, name, text, encoding, newline):
    spec = read(text.replace("\n", newline), name, encoding)
    assert (spec.provider, spec.gpu, spec.disk, spec.python) == (("gcp", "aws"), ("H100:8",), 200, "3.10")
    assert (spec.limits.price, spec.limits.duration) == (Decimal("4.00"), 5400)
    assert spec.env == {"LR": "3e-4", "EPOCHS": "3", "FAST": "true"}
    assert spec.setup == "echo one\necho two"
    assert JobSpec.model_validate_json(spec.model_dump_json()) == spec


def test_defaults(read, workdir):
    spec = read("provider: local\nrun: true\nlimits:\nenv:\n", "my job.yml")
    assert (spec.name, spec.run, spec.workdir) == ("my job", "true", str(workdir))
    assert (spec.limits.duration, spec.limits.queue, spec.limits.attempts) == (86400, 900, 5)


@pytest.mark.parametrize(
    "value", ["on", "no", "3.10", "010", "0x1F", "1_000", "null", "~", "", "2026-01-01", "1:30"]
)
def test_unquoted_env_values_stay_as_typed(read, value):
    assert read(f"provider: local\nrun: x\nenv:\n  V: {value}\n").env == {"V": value}


def test_anchors_and_merges_work_and_an_own_key_wins(read):
    spec = read("x-base: &base {A: 1, B: 2}\nprovider: local\nrun: x\nenv: {<<: *base, B: 3}\n")
    assert spec.env == {"A": "1", "B": "3"}


BASE = "provider: local\nrun: x\n"


@pytest.mark.parametrize(
    ("name", "text", "line", "says"),
    [
        ("j.yaml", BASE + "limts: {}\n", 3, "`limits`"),
        ("j.yaml", BASE + "limits:\n  price: 1\n  budgt: 2\n", 5, "`budget`"),
        ("j.yaml", BASE + "budget: 2\n", 3, "`limits`"),
        ("j.yaml", "provider: local\nrun: x\nRun: y\n", 3, "twice"),
        ("j.yaml", BASE + "run: y\n", 3, "line 2"),
        ("j.yaml", BASE + "gpu: H100:0\n", 3, "`H100:1`"),
        ("j.yaml", BASE + "gpu:\n- L4\n- H1000\n", 5, "`H100`"),
        ("j.yaml", "run: x\nprovider: locl\n", 2, "`local`"),
        ("j.yaml", BASE + "market: spott\n", 3, "`spot`"),
        ("j.yaml", BASE + "options:\n  local:\n    rat: 1\n", 5, "`rate`"),
        ("j.yaml", BASE + "limits: {duration: 6}\n", 3, "unit"),
        ("j.yaml", BASE + "limits: {duration: 0s}\n", 3, "greater than 0"),
        ("j.yaml", BASE + "limits: {budget: 0}\n", 3, "greater than 0"),
        ("j.yaml", BASE + "limits:\n  budget: 1,500\n", 4, "no comma"),
        ("j.yaml", BASE + "limits: {budget: .nan}\n", 3, "not an amount"),
        ("j.yaml", BASE + "env: {DAYFLY_RUN_ID: x}\n", 3, "reserved"),
        ("j.yaml", BASE + "env: {PATH: /opt}\n", 3, "export PATH"),
        ("j.yaml", BASE + "env: {A-B: x}\n", 3, "letters, digits"),
        ("j.yaml", BASE + "env: {A: [1]}\n", 3, "quotes"),
        ("j.yaml", BASE + 'env: {A: "\\0"}\n', 3, "NUL"),
        ("j.yaml", BASE + "env:\n  A: {{ x }}\n", 4, "quotes"),
        ("j.yaml", BASE + "env:\n  A: !important\n", 4, "quotes"),
        ("j.yaml", BASE + "setup:\n- echo a: b\n", 3, "quotes"),
        ("j.yaml", BASE + "setup: |\n  if x; then\n\ty; fi\n", 5, "tab's width"),
        ("j.yaml", BASE + "workdir: nowhere\n", 3, "not a folder"),
        ("j.yaml", BASE + "inputs: {data: j.yml}\n", 3, "`j.yaml`"),
        ("j.yaml", BASE + "inputs: {../up: j.yaml}\n", 3, "not allowed"),
        ("j.yaml", BASE + "storage: gcs://b\n", 3, "`gs`"),
        ("j.yaml", BASE + "nodes: 65\n", 3, "64"),
        ("j.yaml", BASE + "image: ubuntu\n", 3, "no containers"),
        ("j.yaml", BASE + "---\nrun: y\n", 4, "document"),
        (
            "j.yaml",
            "provider: local\nrecipe:\n  kind: sft\n  model: m\n  dataset: no.jsonl\n",
            5,
            "not a file",
        ),
        ("j.toml", 'run = "x"\n[limits]\nbudgt = 2\n', 3, "`budget`"),
        ("j.yaml", f"```yaml\n{BASE}```", 1, "Markdown"),
        ("j.toml", 'run\xa0= "x"\n', 1, "non-breaking space"),
        ("j.json", "{\u201crun\u201d: 1}", 1, "curly quotes"),
        ("j.toml", 'run = "x"\nrun = "y"\n', 2, "twice"),
        ("j.json", '{"run": "x",\n"gpu": "H100:0"}', 2, "`H100:1`"),
        ("j.json", '{"run": "x",\n"run": "y"}', 2, "twice"),
        ("j.json", '{\n"run": "x",}', 2, "trailing commas"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_a_way_out(read, name, text, line, says):
    with pytest.raises(UsageError) as caught:
        read(text, name)
    assert caught.value.where == f"{name}:{line}"
    assert says in str(caught.value)


def bomb(leaf, levels):
    lines = [f"x-0: &a0 {leaf}"] + [
        f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, levels)
    ]
    return "\n".join(lines) + "\n" + BASE


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("j.yaml", "", "empty"),
        ("j.json", "[]", "keys and values"),
        ("j.yaml", "provider: local\n", "nothing to run"),
        ("j.yaml", "run: x\n", "`gpu`"),
        ("j.yaml", BASE + "env: {T: x}\nsecrets: T\n", "`env`.*`secrets`"),
        ("j.yaml", BASE + "#" * 2**20, "1 MB"),
        ("j.yaml", BASE + f"env: {{A: {'x' * 100_001}}}", "100,000 bytes"),
        ("j.yaml", bomb("x", 30), "aliases"),
        ("j.yaml", bomb("x" * 50_000, 3), "aliases"),
        ("j.yaml", BASE + "x-a: &a [*a]", "aliases"),
        ("j.yaml", BASE + "x-a: &a {<<: *a}", "nested"),
        ("j.yaml", BASE + "x-a: " + "[" * 100_000, "nested"),
        ("j.yaml", BASE + "x-a: [" + "1," * 400_000 + "]", "10,000 values"),
        ("j.json", "[" * 100_000, "nested"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_is_no_job_or_is_past_a_limit_is_refused(read, name, text, says):
    with pytest.raises(UsageError, match=says):
        read(text, name)


def test_a_missing_file_gets_the_nearest_name(read):
    read(BASE)
    with pytest.raises(
        UsageError,
    ) as caught:
        load("job.yml")
    assert caught.value.where == "job.yml" and "`job.yaml`" in caught.value.hint


def test_a_legacy_encoding_is_named_with_its_line(read):
    with pytest.raises(UsageError, match="^job.yaml:3: .*UTF-8"):
        read(BASE + "name: обучение\n", encoding="cp1251")


@pytest.mark.parametrize("key", ["env", "limits"])
def test_a_section_that_is_overridden_with_text_is_told_to_take_one_key_at_a_time(read, key):
    with pytest.raises(UsageError, match=f"like `{key}.KEY=VALUE`"):
        read(BASE, **{key: "{a: b}"})


def test_overrides_win_and_are_blamed_for_their_own_mistakes(read):
    spec = read(BASE + "storage: s3://b\n", **{"limits.budget": 5, "env.A": "010", "storage.region": "r"})
    assert (spec.limits.budget, spec.env, spec.storage.url, spec.storage.region) == (
        5,
        {"A": "010"},
        "s3://b",
        "r",
    )
    with pytest.raises(UsageError, match="command line: limits.budget"):
        read(BASE + "limits: {budget: 1}", **{"limits.budget": "much"})


def test_paths_are_relative_to_the_spec_file(workdir):
    (workdir / "jobs" / "src").mkdir(parents=True)
    (workdir / "jobs" / "j.yaml").write_text(BASE + "workdir: src\nstorage: ../store\ninputs: {d: j.yaml}")
    spec = load("jobs/j.yaml").spec
    assert [spec.workdir, spec.storage.url, spec.inputs["d"].url] == [
        str(workdir / name) for name in ("jobs/src", "store", "jobs/j.yaml")
    ]


@given(st.integers(0, MAX_SECONDS))
def test_a_duration_reads_back_as_it_was_written(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


VALUES = st.recursive(
    st.none() | st.text(max_size=8) | st.integers(),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["url", "budget", "kind", "local", "a"]), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(st.sampled_from(sorted(JobSpec.model_fields)), VALUES)
def test_any_value_for_any_key_is_accepted_or_refused_but_never_crashes(key, value):
    try:
        job = load({"provider": "local", "run": "x", key: value})
        validate_job(job)
    except UsageError as error:
        assert error.where == "job"
    else:
        assert json.loads(job.spec.model_dump_json())["provider"]


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("resources", "`dayfly import`"),
        ("commands", "`dayfly import`"),
        ("max_price", "`price`, under `limits`"),
    ],
)
def test_another_tools_key_says_what_to_do(key, hint):
    with pytest.raises(UsageError) as error:
        load({"run": "x", key: "1"})
    assert hint in error.value.hint
