"""What dayfly prints and writes when it runs in GitHub Actions."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from dayfly.cli.github import step_outputs
from dayfly.cli.github.escape import Escaper
from dayfly.cli.main import main
from dayfly.errors import UsageError
from dayfly.spec.load import load
from dayfly.stacks.prepare.plan import make_plan
from dayfly.stacks.reporter import Reporter
from dayfly.stacks.runs.start import open_run
from tests.clouds.github.protocol import commands_in, outputs_in
from tests.harness import Rehearsal, dayfly

PIECES = st.lists(st.sampled_from([":", "::", "#", "##", "[", "\n", "\r", " ", "\t", "\u2003", "é", "error"]))


@pytest.fixture
def step(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "outputs"))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    return tmp_path


def escaped(text, size, is_json=False):
    data, target = text.encode(), io.BytesIO()
    escaper = Escaper(target, lambda: is_json)
    for start in range(0, len(data), size):
        escaper.write(data[start : start + size])
    return target.getvalue().decode()


@given(PIECES.map("".join), st.integers(1, 9))
def test_no_text_becomes_a_command_however_it_is_cut_and_only_spaces_are_added(text, size):
    printed = escaped(text, size)
    assert commands_in(printed) == []
    assert printed.replace(" ", "") == text.replace(" ", "")
    document = escaped(json.dumps([text], indent=2), size, is_json=True)
    assert commands_in(document) == [] and json.loads(document) == [text]


def test_ordinary_lines_are_left_alone():
    text = "aten::add at [::1]:80\n## Heading [x]\n: one colon\n"
    assert escaped(text, 3) == text


def test_a_value_cannot_start_another_output(step):
    values = {"reason": "x\nEOF\nstatus=succeeded\nstatus<<EOF", "status": "failed", "none": None}
    step_outputs.outputs(values)
    assert outputs_in((step / "outputs").read_text()) == values | {"none": ""}


def test_text_in_the_summary_stays_text_and_the_summary_within_its_limit(step, capsys):
    text = "````\n# [a](b) <img src=x> @someone\n```"
    step_outputs.report("Title", text)
    tokens = MarkdownIt().parse((step / "summary").read_text())
    assert [token.content for token in tokens if token.content] == ["Title", f"{text}\n"]
    for _ in range(4):
        step_outputs.report("Long", "語" * 200_000)
    assert (step / "summary").stat().st_size <= 2**20 and "summary is full" in capsys.readouterr().err


def test_a_stored_log_is_escaped_for_the_runner_and_exact_in_a_file(step, workdir):
    Rehearsal({"provider": "local", "run": "echo ::error::x"}, name="noisy").watch()
    assert "\n: :error::x\n" in "\n" + dayfly("logs", "noisy").stdout
    with (step / "log").open("w") as file, pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("sys.stdout", file)
        main(["logs", "noisy"])
    assert "::error::x\n" in (step / "log").read_text()


def test_an_error_is_reported_and_files_that_cannot_be_written_change_nothing(step, monkeypatch, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["validate", "no\n::error::such.yaml"])
    assert "such.yaml" in (step / "summary").read_text() and not commands_in(capsys.readouterr().err)
    assert outputs_in((step / "outputs").read_text()) == {"exit-code": "2"}
    monkeypatch.setenv("GITHUB_OUTPUT", str(step))
    with pytest.raises(SystemExit, match="0"):
        main(["destroy", "never-opened", "--if-exists"])
    assert "cannot write GITHUB_OUTPUT" in capsys.readouterr().err


def test_a_runner_starts_nothing_that_another_could_not_clean_up(minio, workdir, monkeypatch):
    bucket = minio.new_bucket()
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint)
    monkeypatch.setenv("DAYFLY_EPHEMERAL", "true")
    monkeypatch.setenv("DAYFLY_STORAGE", f"s3://{bucket}/watched")
    plan = make_plan(load({"provider": "local", "run": "true", "storage": f"s3://{bucket}/own"}))
    with pytest.raises(UsageError, match="PULUMI_BACKEND_URL"):
        open_run(plan, None, False, Reporter())
    monkeypatch.setenv("PULUMI_BACKEND_URL", f"s3://{bucket}/state")
    with pytest.raises(UsageError, match=f"s3://{bucket}/own"):
        open_run(plan, None, False, Reporter())
    assert "Contents" not in minio.client().list_objects_v2(Bucket=bucket)
