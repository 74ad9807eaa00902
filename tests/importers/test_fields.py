"""What each key becomes, and that none goes missing in silence."""

import copy
import json
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dayfly.errors import UsageError
from dayfly.spec import document
from dayfly.spec.importers import import_task
from dayfly.spec.load import as_written
from tests.importers.conftest import SAMPLES, imported

pytestmark = pytest.mark.usefixtures("project")
in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
SKY, DSTACK = "run: x\n", "type: task\ncommands: [x]\n"
RICHER = [
    {
        "num_nodes": 2,
        "workdir": {"url": "https://example.com/a.git", "ref": "v1"},
        "resources": {
            "image_id": "docker:ubuntu",
            "disk_size": 100,
            "any_of": [
                {"cloud": "gcp", "zone": "us-central1-a", "accelerators": ["L4", "T4:2"], "disk_size": 300},
                {"infra": "aws/us-east-1", "instance_type": "p4d.24xlarge", "use_spot": True},
                {"cloud": "azure", "region": "eastus", "accelerators": {"H200": 8}},
            ],
        },
        "file_mounts": {"/a": {"source": ["data"], "mode": "COPY", "store": "s3"}, "/b": "gs://b/c"},
        "volumes": {"/v": "mine"},
        "secrets": ["A"],
        "managed_secrets": [{"B": {"mount_path": "/b"}}],
        "run": "x",
    },
    {
        "type": "task",
        "image": "ubuntu",
        "nodes": 2,
        "entrypoint": "python -u",
        "shell": "sh",
        "commands": ["a", "b"],
        "regions": ["us-east-1"],
        "availability_zones": ["us-east-1a"],
        "resources": {
            "gpu": {"name": ["A100"], "vendor": "nvidia", "memory": {"min": "80GB"}, "count": "1..2"},
            "disk": {"size": {"min": 50, "max": 500}},
        },
        "retry": {"on_events": ["error"], "duration": "1h"},
        "repos": [{"url": "https://example.com/a.git", "branch": "b", "hash": "c", "path": "/r"}, "."],
        "files": [{"local_path": "data", "path": "/d"}],
        "volumes": [{"instance_path": "/cache", "path": "/root/.cache", "optional": True}],
        "env": {"A": "1", "B": "${A}"},
        "tags": {"team": "a"},
        "nvcc": True,
    },
]


def test_the_skypilot_sample(project):
    job = imported(SAMPLES["skypilot"])
    spec = job.spec
    assert (spec.provider, spec.regions, spec.market, spec.disk) == (("aws",), ("us-east-2",), "spot", 512)
    assert (spec.gpu, spec.limits.price, spec.tags) == (("A100-40GB:8", "H100:8"), 30, {"team": "support"})
    assert spec.env == {"SIZE": "small", "LR": "3e-4", "EVALUATE": "True"}
    assert spec.secrets == ("HF_TOKEN", "WANDB_API_KEY", "JUDGE_LOGIN") and "made-up" not in job.yaml
    assert (spec.workdir, spec.inputs["small"].url) == (str(project / "code"), str(project / "data"))
    assert "# - resources.ports (line 10): A job's machine opens no ports.\n" in job.yaml


def test_the_dstack_sample():
    job = imported(SAMPLES["dstack"])
    spec, limits = job.spec, job.spec.limits
    assert (spec.provider, spec.placement, spec.market) == (
        ("verda", "vast"),
        "cheapest",
        "spot-or-on-demand",
    )
    assert (spec.gpu, spec.disk, spec.env) == (("A100-80GB:2", "L40S:2"), 200, {"LR": "3e-4"})
    assert (limits.price, limits.duration, limits.queue, limits.idle) == (Decimal("6.5"), 7200, 1800, 1200)
    assert spec.secrets == ("HF_TOKEN", "WANDB_API_KEY", "JUDGE_LOGIN") and "made-up" not in job.yaml
    assert job.notes["backends.2"].startswith("dropped: dayfly does not run on azure")


@pytest.mark.parametrize(
    ("text", "gpus"),
    [
        (SKY + "resources: {accelerators: A100}", "A100-40GB:1"),
        (SKY + "resources: {accelerators: a100-80gb:4}", "A100-80GB:4"),
        (SKY + "resources: {accelerators: {T4: 2}}", "T4:2"),
        (SKY + "resources: {accelerators: T4:0.5}", "T4:1"),
        (SKY + "resources: {accelerators: [RTX4090:1, K80:1]}", "RTX 4090:1"),
        (SKY + "resources: {accelerators: 80GB+:2}", "80GB+:2"),
        (SKY + "resources: {accelerators: 80GB}", "A100-80GB:1,H100:1,H100 PCIe:1"),
        (SKY + "resources: {accelerators: nvidia:180GB+:8}", "B200:8,B300:8"),
        (SKY + "resources: {instance_type: p4d.24xlarge}", "A100-40GB:8"),
        (SKY + "Resources: {Accelerators: L4}", "L4:1"),
        (DSTACK + "resources: {gpu: A100}", "A100:1"),
        (DSTACK + "resources: {gpu: 2:40GB:A100}", "A100-40GB:2"),
        (DSTACK + "resources: {gpu: 150GB..}", "B200:1,B300:1"),
        (DSTACK + "image: rocm/pytorch\nresources: {gpu: 280GB..}", "MI350X:1,MI355X:1"),
        (DSTACK + "image: my/trainer\nresources: {gpu: 200GB..}", "B300:1"),
        (DSTACK + "resources: {gpu: MI300X}", "MI300X:1"),
        (SKY + "resources: {accelerators: [GH200, H200]}", "H200:1"),
        (DSTACK + "resources: {gpu: 16GB}", "T4:1,V100:1,RTX A4000:1"),
        (DSTACK + "resources: {gpu: '24:200GB..'}", "B300:24"),
        (DSTACK + "resources: {gpu: H100:2..4}", "H100:2,H100:4"),
        (DSTACK + "resources: {gpu: amd:..192GB:8}", "MI300X:8"),
        (DSTACK + "resources: {gpu: {name: H100, total_memory: 300GB..}}", "H100:4,H100:8"),
        (DSTACK + "resources: {gpu: 0}", ""),
    ],
)
def test_gpu_spellings(text, gpus):
    assert ",".join(imported(text).spec.gpu) == gpus


def test_relative_paths_start_where_each_tool_starts_them(project):
    (project / "jobs/code").mkdir(parents=True)
    assert imported(SKY + "workdir: code", "jobs/a.yaml").spec.workdir == str(project / "code")
    assert imported(DSTACK + "repos: [code]", "jobs/a.yaml").spec.workdir == str(project / "jobs/code")


def test_nodes_multiply_the_price_and_dstack_retries_only_when_asked():
    spec = imported(DSTACK + "nodes: 3\nmax_price: 2\npython: 3.10\nmax_duration: 1w").spec
    assert (spec.nodes, spec.limits.price, spec.limits.attempts) == (3, 6, 1)
    assert (spec.python, spec.limits.duration) == ("3.10", 7 * 86400)


def test_alternatives_are_folded_into_lists():
    text = "resources: {accelerators: L4, ordered: [{infra: gcp/*/us-west1-b, use_spot: true}, {%s}]}"
    spec = imported(SKY + text % "infra: do/nyc2").spec
    assert (spec.provider, spec.placement) == (("gcp", "digitalocean"), "in-order")
    assert (spec.regions, spec.market) == (("us-west1", "nyc2"), "spot-or-on-demand")
    spec = imported(SKY + text % "use_spot: true").spec
    assert (spec.provider, spec.regions, spec.market) == (("any",), (), "spot")


def test_an_alternative_on_another_cloud_adds_nothing_to_ours():
    other = "{infra: lambda, accelerators: H100:8, use_spot: true, disk_size: 999}"
    job = imported(
        SKY + f"resources: {{ordered: [{other}, {{infra: aws, accelerators: L4}}, {{infra: gcp}}]}}"
    )
    assert (job.spec.gpu, job.spec.market, job.spec.disk) == (("L4:1",), "on-demand", 256)
    assert "left out" in job.notes["resources.ordered.0"] and "this order" in job.notes["resources.ordered"]


def test_a_null_in_dstacks_env_is_asked_for_and_a_quoted_one_is_text():
    spec = imported(DSTACK + "env:\n  A:\n  B: null\n  C: ''\n  D: 'null'\n  E: # later").spec
    assert (spec.secrets, spec.env) == (("A", "B", "E"), {"C": "", "D": "null"})
    assert imported(json.dumps({"commands": ["x"], "env": {"A": None}}), "t.json").spec.secrets == ("A",)


def test_each_of_thousands_of_unknown_keys_is_listed_with_its_line():
    Path("task.json").write_text(json.dumps({"run": "x"} | {f"key{n}": n for n in range(5000)}, indent=1))
    notes = [note for note in import_task(Path("task.json")).notes if note.kind == "dropped"]
    assert [(note.key, note.line) for note in notes] == [(f"key{n}", n + 3) for n in range(5000)]


def test_values_reach_the_job_as_skypilot_spelled_them():
    env = imported(SKY + "envs: {A: yes, B: 'yes', C: 3.10, D: \"3.10\", E: 010, F: 1e-4, G: ''}").spec.env
    assert env == {"A": "True", "B": "yes", "C": "3.1", "D": "3.10", "E": "8", "F": "1e-4", "G": ""}


def test_secrets_are_told_from_settings():
    secret = {"DB_PASSWORD": "horse", "URL": "https://me:horse@example.com", "X": "hf_" + "horse" * 6}
    secret |= {"AWS_SECRET_ACCESS_KEY": "horse", "WANDB_KEY": "horse1" * 4, "GH_TOKEN": "${A}horse"}
    plain = {"MAX_TOKENS": "4096", "TOKENIZER": "gpt2", "EOS_TOKEN": "</s>", "TEXT_KEY": "body"}
    plain |= {"TOKEN_BUDGET": "100000", "USE_AUTH": "false", "TOKEN_FILE": "/run/token"}
    for task in ({"run": "x", "envs": secret | plain}, {"commands": ["x"], "env": secret | plain}):
        job = imported(json.dumps(task))
        assert (job.spec.env, set(job.spec.secrets)) == (plain, set(secret)) and "horse" not in job.yaml


@pytest.mark.parametrize(
    ("text", "key", "said"),
    [
        (SKY + "file_mounts: {~/.ssh/id_rsa: ~/.ssh/id_rsa}", "file_mounts.~/.ssh/id_rsa", "credentials"),
        (SKY + "file_mounts: {/d: r2://b}", "file_mounts./d", "dropped: An input is local"),
        (SKY + "file_mounts: {/d: {source: s3://b}}", "file_mounts./d", "does not reach the bucket"),
        (SKY + "envs: {B: }\nfile_mounts: {/d: s3://$B}", "file_mounts./d", "dropped: It depends on B"),
        (SKY + "envs: {EPOCHS: }", "envs.EPOCHS", "move it from `secrets` to `env`"),
        (SKY + "service: {replicas: 2}", "service", "would bill until"),
        (SKY + "num_nodes: 2\nfile_mounts: {/out: {name: b}}", "file_mounts./out", "Each node has"),
        (DSTACK + "max_duration: 1h", "max_duration", "also counts boot"),
        (SKY + "envs: {DAYFLY_X: 1}", "envs.DAYFLY_X", "reserved"),
        (SKY + "resources: {accelerators: [GH200, L4]}", "resources.accelerators.0", "does not know GH200"),
        (SKY + "resources: {accelerators: 100GB+}", "resources.accelerators", "AMD cards fit this too"),
        (SKY + "num_nodes: 2", "num_nodes", "no ssh between them"),
        ("nodes: 2\ncommands: [mpirun hostname]", "nodes", "no ssh between them"),
        (DSTACK + "nodes: 2\nstop_criteria: master-done", "stop_criteria", "no worker may wait forever"),
        (DSTACK + "volumes: ['hub:/root/.cache/hub']", "volumes.0", "is a cache"),
        (DSTACK + "volumes: ['mine:/cache']", "volumes.0", "stores what is written"),
        (DSTACK + "volumes: ['/mnt/nfs:/work']", "volumes.0", "stores what is written"),
        (
            SKY + "resources: {volumes: [{name: a, path: /w}]}",
            "resources.volumes.0",
            "stores what is written",
        ),
        (DSTACK + "working_dir: /app", "", "files saved there are not kept"),
        (SKY + "resources: {image_id: ami-0123}", "resources.image_id", "dropped"),
        ("run: echo $SKYPILOT_CLUSTER_INFO", "run", "Nothing sets SKYPILOT_CLUSTER_INFO"),
        ("run: HF_TOKEN=abcdefgh1 python a.py", "run", "seems to hold a secret"),
        ("setup: conda activate a", "setup", "no conda"),
        ("setup: redis-server &", "setup", "background"),
        ("commands: ['a ${{ run.args }}']", "commands.0", "was left out"),
        ("commands: [cat $DSTACK_MPI_HOSTFILE]", "commands", "Nothing sets DSTACK_MPI_HOSTFILE"),
        (DSTACK + "privileged: true", "privileged", "dropped"),
        (DSTACK + "env: [A=1]\nrepos: ['https://me:pw@example.com/a']", "repos.0", "login"),
    ],
)
def test_what_does_not_carry_over_is_said(text, key, said):
    assert said in imported(text).notes[key]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("type: service\ncommands: [x]", "task.yaml:1: type: `service` is not a dstack task"),
        ("type: task\nimage: ubuntu", "nothing to run"),
        ("type: task\ngroups: [{nodes: 1, commands: [a]}]", "task.yaml:2: groups: dayfly has no node groups"),
        (SKY + "resources: {accelerators: tpu-v2-8}", "accelerators: dayfly does not know tpu-v2-8"),
        (SKY + "resources: {accelerators: 'GH200:8'}", "dayfly does not know GH200"),
        (SKY + "resources: {accelerators: {Trainium: 16}}", "dayfly does not know Trainium"),
        (SKY + "resources: {accelerators: 999GB}", "no GPU that fits"),
        (SKY + "resources: {instance_type: trn1.32xlarge}", "accelerator of trn1.32xlarge"),
        (DSTACK + "resources: {gpu: v5litepod-8}", "dayfly does not know v5litepod-8"),
        (DSTACK + "resources: {gpu: 'intel:8'}", "no GPU that fits"),
        (DSTACK + "resources: {gpu: {vendor: tenstorrent}}", "no GPU that fits"),
        ("provider: local\nrun: x", "already a dayfly job"),
        ("", "is empty\nGive a SkyPilot task"),
        ("services: {}", "not a SkyPilot or dstack task"),
        (DSTACK + "resources:\n  gpu: H100:8..2", "task.yaml:4: resources.gpu: `8..2` is not a range"),
        (SKY + "resources: {use_spot: maybe}", "task.yaml:2: resources.use_spot: `maybe` is not a choice"),
        ("commands:\n  - echo a: b", "task.yaml:2: commands.0: expected text"),
    ],
)
def test_what_cannot_be_imported_is_refused_with_its_place(text, message):
    with pytest.raises(UsageError) as error:
        imported(text)
    assert message in str(error.value)


def trees():
    samples = [document.read(Path(__file__).with_name(f"{name}.yaml")).data for name in SAMPLES]
    return samples + RICHER


def places(tree, path=()):
    yield path, tree
    children = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    for key, child in children:
        yield from places(child, (*path, key))


def changed(tree, path, value):
    tree = section = copy.deepcopy(tree)
    for key in path[:-1]:
        section = section[key]
    section[path[-1]] = value
    return tree


def outcome(tree):
    Path("task.json").write_text(json.dumps(tree))
    return import_task(Path("task.json"))


def is_listed(result, path):
    """Dropped, by itself or with a section that it is in; or changed, by itself or as part of a range."""
    keys = [".".join(map(str, path[:length])) for length in range(1, len(path) + 1)]
    own = keys[-2] if path[-1] in ("min", "max") else keys[-1]
    return any(note.key in (keys if note.kind == "dropped" else [own]) for note in result.notes)


@pytest.mark.parametrize("tree", trees(), ids=["skypilot", "dstack", "skypilot-richer", "dstack-richer"])
def test_every_value_shapes_the_spec_or_is_listed(tree):
    before, silent = outcome(tree), []
    for path, value in places(tree):
        if not isinstance(value, dict | list):
            try:
                after = outcome(changed(tree, path, "7"))
            except UsageError:
                continue
            silent += [path] * (after.spec == before.spec and not is_listed(after, path))
    assert silent == []


WORDS = st.text("ab7 .:/~$#'\"\n\t{}é\x1b\u2028-", max_size=8) | st.sampled_from(["null", "true", "<<", ".."])
VALUES = st.recursive(
    WORDS | st.none(), lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2)
)
PLACES = [(tree, path, value) for tree in trees() for path, value in places(tree)]


@in_one_folder
@given(st.sampled_from([place for place in PLACES if isinstance(place[2], dict)]), VALUES)
def test_a_key_that_no_importer_knows_is_listed_wherever_it_is(place, value):
    tree, path, _ = place
    try:
        result = outcome(changed(tree, (*path, "novel"), value))
    except UsageError as error:
        assert "novel" in str(error)
        return
    dropped = [f"{note.key}." for note in result.notes if note.kind == "dropped"]
    is_dropped = ".".join(map(str, (*path, "novel", ""))).startswith(tuple(dropped))
    assert is_dropped or "novel" in json.dumps(result.spec)


@in_one_folder
@given(st.sampled_from([place for place in PLACES if place[1]]), VALUES)
def test_any_value_gives_a_spec_that_reads_back_or_a_clear_error(place, value):
    try:
        result = outcome(changed(place[0], place[1], value))
    except UsageError as error:
        assert error.where.startswith("task.json")
        return
    Path("job.yaml").write_text(result.yaml())
    as_written("job.yaml")
    assert document.read(Path("job.yaml")).data == document.as_text(result.spec, "")


@pytest.mark.parametrize(
    "text",
    [
        SKY + 'envs:\n  API_KEY: ""   # optional',
        SKY + "secrets: {API_KEY: ''}",
        DSTACK + "env: [API_KEY=]",
        DSTACK + 'env:\n  API_KEY: ""',
    ],
)
def test_an_empty_value_is_a_value_whatever_its_name(text):
    spec = imported(text).spec
    assert (spec.env, spec.secrets) == ({"API_KEY": ""}, ())


@pytest.mark.parametrize("null", ["", "null", "~"])
@pytest.mark.parametrize("start", [SKY + "envs:", SKY + "secrets:", DSTACK + "env:"])
def test_a_null_value_comes_from_the_caller(start, null):
    spec = imported(f"{start}\n  EPOCHS: {null}\n").spec
    assert (spec.env, spec.secrets) == ({}, ("EPOCHS",))
