"""What `init` writes, the action and the GitLab example, as outside checkers see them."""

import itertools
import json
import os
import re
import shlex
import subprocess
from importlib import metadata

import jsonschema
import pytest

from dayfly.cli.github import action_ref, workflows
from dayfly.cli.main import dayfly, main
from dayfly.components import registry
from dayfly.record import bundle
from tests.clouds.github import tools
from tests.clouds.github.protocol import outputs_in
from tests.clouds.github.runner import read
from tests.tools import ROOT, shellcheck

ACTION = ("--action", "team/tools@v1")
JOB = "provider: local\nrun: 'true'\n"


@pytest.fixture
def init(workdir, capsys):
    (workdir / ".git").mkdir()

    def init(*arguments, expect=0):
        with pytest.raises(SystemExit) as exited:
            main(["init", "--ci", "github", *map(str, arguments)])
        printed = "".join(capsys.readouterr())
        assert exited.value.code == expect, printed
        return printed

    return init


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def previewed(workdir):
    steps = read(workdir / workflows.FOLDER / "dayfly-preview.yml")["jobs"]["fork"]["steps"]
    return steps[-1]["with"]["job"].splitlines()


def passes(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_workflows_pass_actionlint_and_ask_for_little(init, workdir):
    job = "provider: any\ngpu: L4\nrun: x\nsecrets: [HF_TOKEN]\nhooks: {before_launch: x}"
    write(workdir, {"no: #ü'.yaml": job})
    init()
    passes(tools.actionlint(), "-shellcheck", shellcheck())
    for file in (workdir / workflows.FOLDER).iterdir():
        workflow, text = read(file), file.read_text()
        assert workflow["permissions"] == {} and "pull_request_target" not in text
        for job in workflow["jobs"].values():
            assert job["permissions"]["contents"] == "read" and job["timeout-minutes"]
            assert not [step for step in job["steps"] if "${{" in step.get("run", "")]
        assert ("secrets." in text) == (workflow["on"] != "pull_request")
    preview, run = (read(workdir / workflows.FOLDER / f"dayfly-{name}.yml") for name in ("preview", "run"))
    assert preview["jobs"]["fork"]["permissions"] == {"contents": "read"}
    assert run["on"]["workflow_dispatch"]["inputs"]["job"]["default"] == "no: #ü'.yaml"
    train = run["jobs"]["train"]["steps"][-1]
    assert list(train["env"]) == ["HF_TOKEN"] and train["with"]["extras"].endswith("digitalocean gcp hooks")
    assert {"DIGITALOCEAN_TOKEN", "VAST_API_KEY", "VERDA_CLIENT_SECRET", "RUNPOD_API_KEY"} < set(run["env"])
    assert "PULUMI_ACCESS_TOKEN" in run["env"]


def minutes_of_the_day(cron):
    def values(field, end):
        for part in field.split(","):
            span, _, step = part.partition("/")
            first, _, last = span.replace("*", f"0-{end - 1}").partition("-")
            yield from range(int(first), int(last or (end - 1 if step else first)) + 1, int(step or 1))

    minutes, hours, *days = cron.split()
    assert days == ["*", "*", "*"]
    return [60 * hour + minute for hour in values(hours, 24) for minute in values(minutes, 60)]


def test_the_schedules_take_under_half_of_the_free_minutes_and_upkeep_waits_at_most_an_hour(init, workdir):
    """GitHub rounds each job up to a minute. Under half, they also fit if every job takes two."""
    assert len(minutes_of_the_day("7,37 * * * *")) == 48 and minutes_of_the_day("5 */12 * * *") == [5, 725]
    init(*ACTION)
    billed, starts = 0, {}
    for file in (workdir / workflows.FOLDER).iterdir():
        workflow = read(file)
        schedule = workflow["on"].get("schedule", []) if isinstance(workflow["on"], dict) else []
        starts[file.stem] = sorted(minute for one in schedule for minute in minutes_of_the_day(one["cron"]))
        billed += 31 * len(starts[file.stem]) * len(workflow["jobs"])
    assert billed < 2000 / 2
    upkeep = starts["dayfly-upkeep"]
    assert max(later - earlier for earlier, later in itertools.pairwise([*upkeep, upkeep[0] + 24 * 60])) <= 60


def test_the_cache_key_follows_all_that_is_installed_and_nothing_else(tmp_path):
    (step,) = (step for step in read(ROOT / "action.yml")["runs"]["steps"] if step.get("id") == "find")
    env = {"INPUT_SOURCE": tmp_path, "INPUT_PYTHON": "/3.11.1/python", "INPUT_EXTRAS": "aws gcp"}
    env |= {"RUNNER_TEMP": tmp_path / "temp", "GITHUB_OUTPUT": tmp_path / "output", "PATH": os.defpath}

    def key(files=(), **changed):
        write(tmp_path, dict(files))
        passes("bash", "-eo", "pipefail", "-c", step["run"], env=env | changed)
        return outputs_in(env["GITHUB_OUTPUT"].read_text())["key"]

    sources = ["action.yml", "constraints.txt", "pyproject.toml", "cli/main.py"]
    write(tmp_path, dict.fromkeys([*sources, "src/dayfly/__init__.py"], ""))
    (tmp_path / "src/dayfly/cli").symlink_to("../../cli")
    built = dict.fromkeys(["build/lib/a.py", "src/dayfly.egg-info/PKG-INFO", "cli/__pycache__/main.pyc"], "")
    assert key() == key(built) == key(INPUT_EXTRAS=" aws,gcp")
    keys = [key(), key(INPUT_EXTRAS="aws"), key(INPUT_PYTHON="/3.11.2/python"), key(RUNNER_ARCH="ARM64")]
    keys += [key({name: "changed"}) for name in sources]
    keys += [key({"dayfly-0.1.0-py3-none-any.whl": text}) for text in ("one", "another")]
    assert len(set(keys)) == len(keys)


def test_both_forms_of_the_oidc_subject_are_printed_and_documented(init):
    for text in (init(*ACTION), (ROOT / "docs/guide/ci.md").read_text()):
        assert set(re.findall(r"repo:[\w@/]+", text)) == {"repo:OWNER/REPO", "repo:OWNER@ID/REPO@ID"}
        assert "actions/oidc/customization/sub --jq .sub_claim_prefix" in text


def test_the_secrets_of_a_provider_are_those_on_its_page():
    for name in registry.NAMES:
        for variable in registry.provider(name).traits.secrets:
            assert variable in (ROOT / "docs/providers" / f"{name}.md").read_text()


def test_the_action_passes_its_schema_and_actionlint(workdir):
    """actionlint reads only workflows, so the action's steps are put into one."""
    passes(tools.check_jsonschema(), "--builtin-schema", "vendor.github-actions", ROOT / "action.yml")
    action = read(ROOT / "action.yml")
    steps = action["runs"]["steps"]
    assert not [step for step in steps if "${{" in step.get("run", "")]
    inputs = {name: {"type": "string"} for name in action["inputs"]}
    outputs = {name: output["value"] for name, output in action["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": steps}
    workflow = json.dumps({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}})
    passes(tools.actionlint(), "-shellcheck", shellcheck(), "-", input=workflow)


def test_the_gitlab_example_passes_its_schema_and_its_commands_parse():
    example = ROOT / "examples" / "gitlab" / "gitlab-ci.yml"
    passes(tools.check_jsonschema(), "--builtin-schema", "vendor.gitlab-ci", example)
    parts = ("before_script", "script", "after_script")
    lines = [line for job in read(example).values() for part in parts for line in job.get(part, ())]
    passes(shellcheck(), "--shell=sh", "-", input="\n".join(lines))
    commands = [shlex.split(re.split(" [>|]", line)[0])[1:] for line in lines if line.startswith("dayfly")]
    assert [name for name, *_ in commands] == ["preview", "run", "destroy", "watch", "reap"]
    for name, *arguments in commands:
        dayfly.commands[name].make_context(name, arguments)


def test_a_repository_keeps_what_it_has_and_its_jobs_are_found(init, workdir):
    write(
        workdir,
        {
            "train.py": "print(1)",
            "jobs/a.yaml": JOB.replace("\n", "\r\n").encode("utf-16"),
            "jobs/b.toml": 'provider = "local"\nrun = "true"',
            "jobs/c.py": "import dayfly\n@dayfly.training_job(provider='local')\ndef train(): ...",
            "jobs/old-job.yaml": JOB + "limts: {}",
            "tasks.yaml": "run: another tool's",
            "env/pyvenv.cfg": "",
            "env/job.yaml": JOB,
            ".github/workflows/dayfly-run.yml": "mine",
        },
    )
    before = contents(workdir)
    printed = init("jobs/..", *ACTION)
    assert "kept  .github/workflows/dayfly-run.yml" in printed and "old-job.yaml:3" in printed
    assert previewed(workdir) == ["jobs/a.yaml", "jobs/b.toml", "jobs/c.py", "./"]
    after = contents(workdir)
    assert after == after | before and len(after) == len(before) + 3
    assert "Nothing was written" in init() and contents(workdir) == after


def test_only_the_jobs_that_are_named_are_previewed(init, workdir):
    write(workdir, {"a.yaml": JOB, "b.yaml": JOB})
    init("--job", "a.yaml", *ACTION)
    assert previewed(workdir) == ["a.yaml"]


@pytest.mark.parametrize(("folder", "job"), [(".", "first-job/job.yaml"), ("new", "new/job.yaml")])
def test_a_repository_without_a_job_gets_the_example_with_its_schema(init, workdir, folder, job):
    write(workdir, {"train.py": "mine"})
    init(folder, *ACTION)
    assert previewed(workdir) == [job, f"{folder}/"] and (workdir / "train.py").read_text() == "mine"
    named = re.match(r"# yaml-language-server: \$schema=(\S+)\n", (workdir / job).read_text())[1]
    validator = jsonschema.Draft202012Validator(json.loads(((workdir / job).parent / named).read_text()))
    validator.validate(read(workdir / job))
    assert not validator.is_valid(read(workdir / job) | {"limts": {}})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--action", "dayfly"], "OWNER/REPO@COMMIT"),
        (["--action", "a/b@c\nrun: x"], "error: --action: `a/b@c"),
        (["--action", "./vendor"], "action.yml"),
        (["--provider", "asw"], "`aws`?"),
        (["--job", "${{ secrets.A }}.yaml"], "'${{ secrets.A }}.yaml'"),
        (["--job", "../outside.yaml"], "/outside.yaml is outside"),
        (["--job", "missing.yaml"], "missing.yaml: "),
        (["--job", "job.yaml"], ".github/actions"),
    ],
)
def test_what_cannot_work_is_refused_and_nothing_is_written(init, workdir, arguments, message):
    write(workdir, dict.fromkeys(["job.yaml", "${{ secrets.A }}.yaml", "../outside.yaml"], JOB))
    write(workdir, {".github/actions": "in the way"})
    before = contents(workdir)
    assert message in init("--job", "job.yaml", *arguments, expect=2) and contents(workdir) == before


@pytest.mark.parametrize(
    ("url", "action"),
    [
        ("https://github.com/team/tools.git", "team/tools@c0ffee"),
        ("ssh://git@github.com/team/my.tools", "team/my.tools@c0ffee"),
        ("https://git.example.invalid/github.com/team/tools", None),
        ("file:///clone", None),
    ],
)
def test_the_action_is_where_pip_got_dayfly_if_that_is_github(monkeypatch, tmp_path, url, action):
    write(tmp_path, {"direct_url.json": json.dumps({"url": url, "vcs_info": {"commit_id": "c0ffee"}})})
    monkeypatch.setattr(metadata, "distribution", lambda _: metadata.Distribution.at(tmp_path))
    assert action_ref.installed_from() == action


def test_a_submodule_is_checked_out_with_the_repository(init, workdir):
    write(workdir, {"job.yaml": JOB, "vendor/dayfly/action.yml": "", "vendor/dayfly/.git": ""})
    init("--action", "./vendor/dayfly")
    checkout, *_, reap = read(workdir / workflows.FOLDER / "dayfly-upkeep.yml")["jobs"]["upkeep"]["steps"]
    assert checkout["with"]["submodules"] and reap["uses"] == "./vendor/dayfly"


def test_the_key_that_googles_login_leaves_in_the_checkout_is_not_uploaded(workdir):
    write(workdir, {"gha-creds-0a1b.json": "{}", "train.py": ""})
    assert list(bundle.of_workdir(workdir).files) == ["train.py"]
