"""The commands that start no engine, called in this process."""

import json
from dataclasses import dataclass

import jsonschema
import pytest
from ruamel.yaml import YAML

from dayfly.cli.main import main
from dayfly.cli.options import flags
from dayfly.cli.views.progress import Live
from dayfly.record.formats import Heartbeat, now
from tests.harness import Rehearsal, start_dayfly, wait_for
from tests.tools import ROOT

pytestmark = pytest.mark.usefixtures("workdir")


@dataclass
class Printed:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    def cli(*arguments, expect=0):
        with pytest.raises(SystemExit) as exited:
            main([str(argument) for argument in arguments])
        printed = Printed(*capsys.readouterr())
        assert exited.value.code == expect, printed
        return printed

    return cli


@pytest.fixture
def finished():
    run = r"printf 'hello \033[2Jworld\n'; cd $DAYFLY_OUTPUT_DIR; mkdir d; echo 1 >d/a; echo 2 >'[red]b'"
    job = Rehearsal({"provider": "local", "run": run}, name="done")
    job.watch()
    return job


def test_init_writes_a_valid_job_and_never_overwrites(cli, workdir):
    cli("init", "new/job")
    assert cli("validate", "new/job/job.yaml", "--json").json["provider"] == ["local"]
    (workdir / "new/job/train.py").write_text("mine")
    assert "Nothing is missing" in cli("init", "new/job").out
    assert (workdir / "new/job/train.py").read_text() == "mine"


def test_the_schema_takes_real_specs_and_refuses_a_misspelt_key(cli):
    validator = jsonschema.Draft202012Validator(cli("schema").json)
    validator.check_schema(validator.schema)
    spec = YAML(typ="safe").load(ROOT / "examples" / "quickstart" / "job.yaml")
    validator.validate(spec | {"storage": "s3://b", "gpu": ["L4"], "env": {"A": 1}, "python": 3.12})
    assert not validator.is_valid(spec | {"limts": {}})


def test_flags_change_the_resolved_spec(cli):
    cli("init")
    flags = ["--provider", "gcp,aws", "--gpu", "l4", "--set", "env.A=b=c", "--set", "limits.budget=$5"]
    spec = cli("validate", "job.yaml", "--json", "--storage", "s3://b/p/", *flags).json
    assert (spec["provider"], spec["gpu"], spec["storage"]["url"]) == (["gcp", "aws"], ["L4:1"], "s3://b/p")
    assert (spec["env"], spec["limits"]["budget"]) == ({"LR": "0.1", "A": "b=c"}, "5")


def test_preview_gives_the_price_and_the_upload_and_writes_nothing(cli, workdir, home):
    (workdir / "job.yaml").write_text(
        "provider: local\nrun: x\nlimits: {duration: 6h}\noptions: {local: {rate: 2.50}}"
    )
    (workdir / ".env").write_text("KEY=1")
    shown = cli("preview", "job.yaml", "--json").json
    assert (shown["cost"]["hourly_usd"], shown["cost"]["worst_case_usd"]) == ("2.5000", "15.0000")
    assert shown["upload"] == {"files": 1, "bytes": (workdir / "job.yaml").stat().st_size}
    assert "$4.00 (duration 6h, budget $4)" in cli("preview", "job.yaml", "--set", "limits.budget=4").out
    assert not home.exists()


@pytest.mark.parametrize(
    ("arguments", "code", "named"),
    [
        ([], 2, "--yes"),
        (["--yes", "--set", "secrets=NOT_SET"], 2, "NOT_SET"),
        (["--yes", "--stack", "a/b"], 2, "`a/b`"),
        (["--yes", "--set", "limits"], 2, "`--set limits`"),
        (["--yes", "--set", "python=3.99"], 2, "python3.99"),
        (["--yes", "--provider", "aws", "--gpu", "L4"], 2, "dayfly setup aws"),
        (["--yes", "--set", "options.local.rate=2", "--set", "limits.price=1"], 3, "limits.price"),
        (["--yes", "--frob"], 2, "--frob"),
    ],
)
def test_a_refused_run_creates_nothing_and_still_prints_one_json_document(cli, home, arguments, code, named):
    cli("init")
    printed = cli("run", "job.yaml", "--json", *arguments, expect=code)
    assert named in printed.err and "Traceback" not in printed.err
    assert printed.json["error"]["what"] and not home.exists()


def test_storage_that_cannot_be_written_is_refused_before_a_launch(cli, workdir):
    cli("init")
    folder = workdir / "job.yaml" / "x"
    assert str(folder) in cli("run", "job.yaml", "--yes", "--storage", folder, expect=2).err


def test_a_traceback_is_shown_only_with_debug(cli):
    assert "Traceback" not in cli("validate", "no.yaml", expect=2).err
    assert "Traceback" in cli("validate", "no.yaml", "--debug", expect=2).err
    assert "Traceback" in cli("--debug", "validate", "no.yaml", expect=2).err


def test_a_finished_run_can_be_read_fetched_and_removed(cli, finished, workdir, home):
    receipt = cli("status", "done", "--json").json
    assert receipt == json.loads((home / "storage/runs/done/receipt.json").read_text())
    assert cli("ls", "--json").json == [receipt] == [cli("status", receipt["record"], "--json").json]
    assert cli("watch", "done", "--json").json == receipt == cli("destroy", "done", "--json").json
    assert "[red]b, 2 B" in cli("status", "done").out and "succeeded" in cli("ls").out
    assert cli("logs", "done", "-f").out == "hello world\n"
    assert cli("logs", "done", "--raw").out == "hello \x1b[2Jworld\n"
    assert len(cli("fetch", "done", "out", "--json").json["files"]) == 2
    assert (workdir / "out" / "d" / "a").read_text() == "1\n"
    cli("rm", "done")
    assert cli("ls", "--json").json == [] and not any(path.is_file() for path in home.glob("storage/**/*"))


@pytest.mark.slow
def test_a_reader_that_has_gone_does_not_change_the_exit_code(finished):
    for command in (["watch", "done"], ["status", "done", "--json"], ["logs", "done"]):
        with start_dayfly(*command) as process:
            process.stdout.close()
            assert (process.stderr.read(), process.wait()) == ("", 0)


@pytest.mark.slow
def test_an_open_run_is_not_removed_and_has_nothing_to_fetch(cli):
    job = Rehearsal({"provider": "local", "run": "sleep 600"}, name="open")
    job.launch()
    wait_for(lambda: cli("status", "open", "--json").json["status"] == "running")
    assert "dayfly destroy open" in cli("rm", "open", "--force", expect=2).err
    assert "dayfly watch open" in cli("fetch", "open", "out", expect=1).err
    job.destroy()


@pytest.mark.slow
def test_a_forged_result_cannot_make_fetch_write_outside_its_folder(cli, finished, home, workdir):
    path = home / "storage/runs/done/attempts/1/result.json"
    result = json.loads(path.read_text())
    good = result["artifacts"][0]
    result["artifacts"] += [good | {"path": "../escaped"}, good | {"path": str(workdir / "absolute")}]
    path.write_text(json.dumps(result))
    assert "2 of 4" in cli("fetch", "done", "out", expect=1).err
    assert [path.name for path in workdir.iterdir()] == ["out"]
    assert (workdir / "out" / "d" / "a").exists()


@pytest.mark.slow
def test_a_damaged_or_newer_record_is_a_note_in_ls_and_an_error_alone(cli, finished, home):
    for run_id, text in (("torn", '{"form'), ("newer", '{"format": 99}')):
        (home / "storage/runs" / run_id).mkdir()
        (home / "storage/runs" / run_id / "run.json").write_text(text)
    listed = cli("ls", "--json")
    assert [run["run_id"] for run in listed.json] == ["done"] and "skipped torn" in listed.err
    assert "format 99" in cli("status", "newer", expect=1).err


@pytest.mark.slow
def test_check_proves_the_storage_and_names_what_is_missing(cli, minio, monkeypatch):
    cli("init")
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint)
    bucket = minio.new_bucket()
    assert all(
        found["ok"] for found in cli("check", "job.yaml", "--storage", f"s3://{bucket}", "--json").json
    )
    assert minio.client().list_objects_v2(Bucket=bucket)["KeyCount"] == 0
    findings = cli(
        "check", "job.yaml", "--storage", "s3://absent", "--set", "secrets=NO", "--json", expect=2
    ).json
    assert {found["topic"] for found in findings if found["ok"] is False} == {"storage", "secrets"}
    assert "`aws`?" in cli("check", "asw", expect=2).err


def test_live_output_is_plain_lines_with_a_bar_and_no_escapes(capsys, monkeypatch):
    monkeypatch.setattr(flags, "json", False)
    with Live() as live:
        for piece in (
            b"caf\xc3",
            b"\xa9 \x1b]0;title\x07[bold]\r",
            b"\n 1%\r 50%\r",
            b"100%\n",
            b"unfinished",
        ):
            live.log(piece)
        live.heartbeat(Heartbeat(at=now(), phase="running", metrics={"step": 5, "total_steps": 10}))
    assert capsys.readouterr().out.splitlines() == [
        "café [bold]",
        "100%",
        "dayfly: running",
        "dayfly: [##########..........] step 5/10",
        "unfinished",
    ]
