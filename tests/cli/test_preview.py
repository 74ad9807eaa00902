"""`dayfly preview` on a pull request's checkout."""

import json
import os
import socket
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from dayfly.components import registry
from tests.cli.test_commands import cli as cli
from tests.data import configs
from tests.data.conftest import hub as hub
from tests.harness import dayfly

AWS = "provider: aws\ngpu: L4\nlimits: {duration: 2h}\nrun: train\n"
LOCAL = "provider: local\noptions: {local: {rate: %s}}\nlimits: {duration: 2h}\nrun: echo hi\n"


def git(*arguments):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run([*command, *map(str, arguments)], check=True, capture_output=True)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text) if text is not None else Path(name).unlink()


def commit(files):
    write(files)
    git("add", "-A")
    git("commit", "-m", "x")


@pytest.fixture(autouse=True)
def repository(workdir):
    git("init", "-b", "main")


@pytest.fixture
def offline(cli, monkeypatch, home, workdir):
    """As on a fork's runner, where any attempt to reach a host would be a fault."""
    reached = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *to, **_: reached.append(to) or [])
    monkeypatch.setattr(socket.socket, "connect", lambda _, to: reached.append(to))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")

    def offline(*arguments, form="--markdown", expect=0):
        out = cli("preview", *arguments, *filter(None, [form]), "--offline", expect=expect).out
        assert not reached and not home.exists()
        if form == "--markdown":
            assert out.startswith("<!-- dayfly-preview -->\n") and str(workdir.parent.parent) not in out
        return json.loads(out) if form == "--json" else out

    return offline


def row(comment, name):
    (line,) = (line for line in comment.splitlines() if line.startswith(f"| `{name}`"))
    return [cell.strip() for cell in line.split("|")[1:-1]]


def test_a_base_that_is_given_as_a_hash_is_named_and_not_taken_for_a_key(offline):
    def head():
        return subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()

    commit({"job.yaml": LOCAL % 1})
    fork = head()
    commit({"job.yaml": LOCAL % 2})
    ahead = head()
    git("checkout", fork)
    assert f"Changes are from `{fork[:12]}`." in offline("job.yaml", "--base", fork)
    assert f"from `{ahead[:12]}`, at `{fork[:12]}`." in offline("job.yaml", "--base", ahead)
    assert f"from `main`, at `{fork[:12]}`." in offline("job.yaml", "--base", "main")
    assert f"no commit `{'1f' * 20}`" in offline("job.yaml", "--base", "1f" * 20, expect=2)


def test_every_kind_of_change_is_priced_against_where_the_branch_began(offline):
    names = ["dearer.yaml", "gone/job.yaml", "mended.yaml", "same.yaml", "new.yaml"]
    gone = LOCAL % 3 + "workdir: src\ninputs: {rows: rows.txt}"
    commit(dict(zip(names, [LOCAL % 1, gone, "run: [", LOCAL % 2], strict=False)))
    git("branch", "change")
    commit({"same.yaml": LOCAL % 9})
    git("checkout", "change")
    respelt = "# a comment\n" + (LOCAL % 2).replace("2h", "120m")
    commit(dict(zip(names, [LOCAL % 1.5, None, LOCAL % 1, respelt, LOCAL % 4], strict=True)))

    comment = offline(*names, "./new.yaml", "--base", "main")

    assert [[row(comment, name)[at] for at in (0, 2, 3)] for name in names] == [
        ["`dearer.yaml` changed", "$1.50 (+$0.50)", "$3.00 (+$1.00)"],
        ["`gone/job.yaml` deleted", "$0.00 (-$3.00)", "$0.00 (-$6.00)"],
        ["`mended.yaml` changed", "$1.00 (was unknown)", "$2.00 (was unknown)"],
        ["`same.yaml` unchanged", "$2.00 (no change)", "$4.00 (no change)"],
        ["`new.yaml` new", "$4.00 (+$4.00)", "$8.00 (+$8.00)"],
    ]
    assert "- options.local.rate: 1\n+ options.local.rate: 1.5\n" in comment
    assert "the price at the base: not valid YAML" in comment
    assert "5 jobs together: $17.00 (was unknown)" in comment


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_was_only_saved_another_way_is_unchanged(offline, encoding):
    Path("my jöb.yaml").write_text(AWS, encoding, newline="\r\n")
    commit({})
    write({"my jöb.yaml": AWS})
    assert row(offline("my jöb.yaml", "--base", "main"), "my jöb.yaml")[0].endswith(" unchanged")


def test_a_decorated_script_is_compared_and_never_run(offline, monkeypatch):
    script = (
        'import dayfly\nopen("ran", "w")\n@dayfly.training_job(gpu="%s", workdir="..")\ndef main(): ...\n'
    )
    commit({"jobs/train.py": script % "L4"})
    write({"jobs/train.py": script % "H100"})
    monkeypatch.chdir("jobs")
    comment = offline("train.py:main", "--base", "HEAD")
    assert (
        "```diff\n- gpu: L4:1\n+ gpu: H100:1\n```" in comment
        and "(+$" in row(comment, "jobs/train.py:main")[3]
    )
    assert not Path("ran").exists()


def test_a_base_that_cannot_be_had_fails_after_the_comment(offline, workdir, monkeypatch):
    commit({"job.yaml": LOCAL % 1})
    commit({"job.yaml": LOCAL % 2})
    for ref in ("nope", "--output=x", ""):
        comment = offline("job.yaml", f"--base={ref}", expect=2)
        assert "git branch --all" in comment and row(comment, "job.yaml")[3] == "$4.00"
    git("clone", "--depth", "1", workdir.as_uri(), "../shallow")
    monkeypatch.chdir("../shallow")
    assert "fetch-depth: 0" in offline("job.yaml", "--base", "HEAD~1", expect=2)


def test_a_breach_and_an_invalid_job_are_in_the_comment_and_exit_2(offline):
    eu = AWS + "storage: {url: s3://b, region: us-east-1}"
    write({"ok.yaml": AWS, "big.yaml": AWS.replace("2h", "9h"), "bad.yaml": "run: x\nimag: a", "us.yaml": eu})
    write({"dayfly-policy.yaml": "max_duration: 3h\nregions: [eu-north-1]"})
    comment = offline("ok.yaml", "big.yaml", "bad.yaml", "us.yaml", "lost.yaml", expect=2)
    assert "**4 of 5 jobs did not pass.**" in comment
    assert "eu-north-1" in row(comment, "ok.yaml")[1] and row(comment, "ok.yaml")[4] == "passes so far"
    assert row(comment, "big.yaml")[3].startswith("$") and "against `max_duration: 3h`" in comment
    assert row(comment, "us.yaml")[4] == "**breaches the policy**"
    assert row(comment, "bad.yaml")[4] == "**invalid**" and "`image`?" in comment
    assert "no such file" in comment


def test_a_job_that_no_workflow_names_yet_is_found_in_its_folder_and_judged(offline):
    commit({"job.yaml": LOCAL % 1, "dayfly-policy.yaml": "max_duration: 3h", "tasks.yaml": "run: a tool's"})
    write({"more/new.yaml": AWS.replace("2h", "9h").replace("provider", "Provider").replace("gpu", "GPU")})
    write({"more/typo.yaml": AWS + "imag: a"})
    comment = offline("job.yaml", "./", "--base", "main", expect=2)
    assert "**1 of 2 jobs did not pass.**" in comment and "tasks.yaml" not in comment
    assert row(comment, "more/new.yaml")[4] == "**breaches the policy**"
    assert "says why): `more/typo.yaml`." in comment
    assert [one["file"] for one in offline("more", form="--json", expect=2)] == ["more/new.yaml"]
    write({"more/new.yaml": None})
    assert offline("more", form=None, expect=2) == ""


def test_the_policy_prices_all_nodes_and_no_note_places_a_store_that_is_supposed(offline):
    write({"one.yaml": AWS, "two.yaml": AWS + "nodes: 2"})
    write({"dayfly-policy.yaml": "max_price: 1\nregions: [eu-north-1]"})
    comment = offline("one.yaml", "two.yaml", expect=2)
    assert row(comment, "one.yaml")[4] == "passes so far" and "storage is outside" not in comment
    assert row(comment, "two.yaml")[1].startswith("`2 nodes of") and "against `max_price: 1`" in comment


@pytest.mark.parametrize("gpu", ["auto", "24GB+"])
def test_a_recipe_whose_size_is_not_known_passes_only_so_far(offline, gpu):
    write({"job.yaml": f"provider: aws\ngpu: {gpu}\nrecipe: {{kind: sft, model: a/b, dataset: c/d}}"})
    write({"dayfly-policy.yaml": "gpus: [L4]"})
    comment = offline("job.yaml")
    assert row(comment, "job.yaml")[4] == "passes so far" and "storage is outside" not in comment
    assert ("whether the recipe fits this GPU" in comment) == (gpu != "auto")


def test_auto_gets_a_gpu_that_both_the_recipe_and_the_policy_allow(offline):
    write({"job.yaml": "provider: aws\ngpu: auto\nrecipe: {kind: sft, model: a/b, dataset: c/d, vram: 40GB}"})
    write({"dayfly-policy.yaml": "gpus: [L4, H100]", "small.yaml": "gpus: [L4]"})
    assert offline("job.yaml", form="--json")["offer"]["gpu"] == "H100"
    assert "against `gpus: [L4]`" in offline("job.yaml", "--policy", "small.yaml", expect=2)


def test_a_gated_model_without_its_token_is_unpriced_but_not_invalid(cli, hub, monkeypatch):
    hub.model("a/b", configs.TINY, "gated")
    monkeypatch.delenv("HF_TOKEN")
    job = "provider: aws\ngpu: auto\nsecrets: [HF_TOKEN]\nstorage: {url: s3://b, region: us-east-1}\n"
    write({"job.yaml": job + "recipe: {kind: sft, model: a/b, dataset: d.jsonl}"})
    write({"d.jsonl": '{"prompt": "a", "completion": "b"}\n' * 3})
    comment = cli("preview", "job.yaml", "--markdown").out
    assert row(comment, "job.yaml")[2] == "unknown" and "`HF_TOKEN` is not set here" in comment
    assert "Name a GPU" in cli("preview", "job.yaml", expect=2).err


def test_what_a_fork_lacks_is_no_breach(offline):
    write(
        {
            "job.yaml": "provider: [aws, digitalocean]\ngpu: H100\nrun: x",
            "p.yaml": "require_self_teardown: true",
        }
    )
    comment = offline("job.yaml", "--policy", "p.yaml")
    assert "only a launch can check `require_self_teardown`" in comment
    assert row(comment, "job.yaml")[3:] == ["**unbounded**", "passes so far"]
    assert "| bill ends on digitalocean | the Droplet can only power off" in comment


@pytest.mark.parametrize("provider", [*registry.NAMES, "any"])
def test_offline_asks_nobody_even_with_credentials_and_says_what_it_cannot_know(
    offline, provider, monkeypatch
):
    for name in (
        "DIGITALOCEAN_TOKEN",
        "RUNPOD_API_KEY",
        "VAST_API_KEY",
        "VERDA_CLIENT_ID",
        "VERDA_CLIENT_SECRET",
    ):
        monkeypatch.setenv(name, "made-up-value")
    bucket = "gs" if provider == "gcp" else "s3"
    job = {"provider": provider, "gpu": "H100", "market": "on-demand", "run": "x", "secrets": ["HF_TOKEN"]}
    job |= {"inputs": {"rows": f"{bucket}://data/rows"}, "options": {"ssh": {"host": "localhost", "rate": 1}}}
    write({"job.json": json.dumps(job | {"limits": {"budget": 50}} | {"gpu": ["H100", "L4"]})})
    shown, text = offline("job.json", form="--json"), offline("job.json", form=None)
    unknown = " ".join(shown["unknown"])
    assert "the size of the input `rows`" in unknown and "HF_TOKEN" in shown["credentials"]
    assert (shown["storage"] is None) == ("the storage: none is set" in unknown) == (provider != "local")
    assert ("Vast's prices are live" in unknown) == (provider in ("vast", "any"))
    if provider == "vast":
        assert shown["cost"] is None and "at most $50.00 by the job's limits" in text
    else:
        assert Decimal(shown["cost"]["hourly_usd"]) > 0 or provider == "local"
    assert shown["ends_bill"] in text and all(line in text for line in shown["unknown"])
    assert "| bill ends | the " in offline("job.json")


def test_offline_prices_equal_those_of_a_plain_preview(offline, cli):
    write({"job.yaml": AWS + "storage: {url: s3://bucket, region: us-west-2}"})
    assert cli("preview", "job.yaml", "--json").json.items() <= offline("job.yaml", form="--json").items()


def test_several_jobs_as_text_or_json_go_on_past_a_bad_one(cli):
    write({"a.yaml": LOCAL % 1, "b.yaml": "run: [", "c.yaml": LOCAL % 2})
    a, b, c = cli("preview", "a.yaml", "b.yaml", "c.yaml", "--json", expect=2).json
    assert a == {"file": "a.yaml"} | cli("preview", "a.yaml", "--json").json
    assert b["error"]["where"].startswith("b.yaml") and c["cost"]["hourly_usd"] == "2.0000"
    text = cli("preview", "a.yaml", "c.yaml").out
    assert text.startswith("Job a\n") and "\n\nJob c\n" in text


def test_no_secret_reaches_the_comment(offline, monkeypatch):
    monkeypatch.setenv("NOTHING_SPECIAL", "zebra-one-two")
    monkeypatch.setenv("CLOUD_TOKEN", "zebra-three-four")
    job = {
        "gpu": "L4",
        "secrets": ["NOTHING_SPECIAL"],
        "env": {"A": "zebra-one-two", "DB_PASSWORD": "zebra-five", "URL": "https://me:zebra@host/x"},
        "storage": "s3://bucket/zebra-three-four",
        "options": {"ssh": {"host": "h", "folder": "zebra-three-four"}},
        "hooks": {"before_launch": f"{'x' * 290} zebra-three-four"},
        "run": "mysql -pzebra-five",
    }
    commit({"old.json": json.dumps(job)})
    write({"old.json": None, "new.json": json.dumps(job), "bad.yaml": "run: x\nmarket: zebra-three-four"})
    comment = offline("old.json", "new.json", "bad.yaml", "--base", "main", expect=2)
    assert "zebra" not in comment and "+ env.A: ***" in comment and "- run: mysql -p***" in comment


@pytest.mark.parametrize("target", ["../private", ".git/private", "untracked"])
@pytest.mark.parametrize("link", ["job.yaml", "dayfly-policy.yaml"])
def test_a_link_to_a_file_that_is_not_the_repositorys_is_not_read(offline, link, target):
    write({"job.yaml": LOCAL % 1})
    Path(link).unlink(missing_ok=True)
    Path(link).symlink_to(target)
    commit({})
    write({target: "zebra: 1\n"})
    comment = offline("job.yaml", "--base", "main", expect=2)
    assert "zebra" not in comment and row(comment, "job.yaml")[4] == "**invalid**" and "is a link" in comment


@pytest.mark.parametrize("dataset", ["rows.csv", "$DAYFLY_INPUT_DIR/all/private.csv"])
def test_a_dataset_that_is_not_the_repositorys_is_not_quoted(offline, cli, dataset):
    Path("rows.csv").symlink_to("../elsewhere/private.csv")
    recipe = {"kind": "sft", "model": "a/b", "dataset": dataset}
    commit({"job.json": json.dumps({"gpu": "L4", "inputs": {"all": "../elsewhere"}, "recipe": recipe})})
    write({"../elsewhere/private.csv": "zebra,b\n1,2\n3,4\n"})
    assert "zebra" in cli("validate", "job.json", expect=2).err
    assert "zebra" not in offline("job.json", "--base", "main", expect=2)


@pytest.mark.parametrize("provider", ["digitalocean", "runpod"])
def test_a_gpu_that_goes_by_the_hub_has_terms_and_no_price(offline, provider):
    write({"job.yaml": f"provider: {provider}\ngpu: auto\nrecipe: {{kind: sft, model: a/b, dataset: c/d}}"})
    comment = offline("job.yaml")
    assert row(comment, "job.yaml")[2] == "unknown" and "| bill ends | the " in comment


def test_a_link_within_the_repository_is_followed_on_both_sides(offline):
    Path("job.yaml").symlink_to("real/job.yaml")
    commit({"real/job.yaml": LOCAL % 1})
    write({"real/job.yaml": LOCAL % 2})
    assert row(offline("job.yaml", "--base", "main"), "job.yaml")[2] == "$2.00 (+$1.00)"


@pytest.mark.slow
def test_offline_needs_no_extra_and_imports_neither_pulumi_nor_torch():
    commit({"job.yaml": AWS.replace("aws", "any") + "hooks: {before_launch: x}"})
    script = """
import sys
sys.modules.update(dict.fromkeys("pulumi torch boto3 botocore google requests pulumi_aws".split()))
from dayfly.cli.main import main
main(["preview", "job.yaml", "--markdown", "--offline", "--base", "main"])"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, env=os.environ | {"LC_ALL": "C"}
    )
    assert done.returncode == 0 and b"(no change)" in done.stdout, done.stderr


@pytest.mark.engine
@pytest.mark.slow
def test_the_engine_lists_the_resources_and_nothing_is_left_or_run(home, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("PULUMI_BACKEND_URL", (tmp_path / "backend").as_uri())
    python = f"python3.{sys.version_info.minor + 1}"
    (tmp_path / python).symlink_to(sys.executable)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')"
    files = dict.fromkeys(["ensurepip.py", "pulumi.py", "__main__.py"], trap)
    write(files | {"job.yaml": LOCAL % 1 + f"secrets: [NOT_SET]\npython: {python.removeprefix('python')}"})

    comment = dayfly("preview", "job.yaml", "--markdown").stdout

    for kind in (
        "dayfly:Run",
        "dayfly/local:OsVolume",
        "dayfly/local:StartupScript",
        "dayfly/local:Instance",
    ):
        assert f"\n  {kind}\n" in comment
    assert str(tmp_path.parent) not in comment
    assert not home.exists() and not list(scratch.glob("dayfly*"))
    assert {path.name for path in tmp_path.iterdir()} == {"scratch", "workdir", python}
