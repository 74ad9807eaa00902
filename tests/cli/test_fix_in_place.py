"""`--hold`, `exec` and `retry` as a user types them, with the run's key in real Pulumi state."""

import subprocess

import pytest

from dayfly.record import stores
from tests.harness import dayfly, log_of, start_dayfly, until_held, wait_for
from tests.stacks.test_plain_pulumi import DESTROY, UP, outputs, pulumi

pytestmark = [pytest.mark.engine, pytest.mark.slow]


def test_a_command_is_held_looked_into_and_retried_until_it_works(workdir, home, tmp_path, monkeypatch):
    (workdir / "train.py").write_text("import sys\nprint('first try')\nopen('rate', 'w').write(sys.argv[1])")
    flags = ("--yes", "--provider", "local", "--hold", "1h", "--stack", "fix")
    failed = dayfly("run", *flags, "--json", "--", "python", "train.py", expect=1)
    assert (failed.json["status"], failed.json["reason"], failed.json["exit_code"]) == (
        "held",
        "job_failed",
        1,
    )
    assert "IndexError" in failed.stderr and "dayfly retry fix" in failed.stderr

    done = dayfly("exec", "fix", "--", "bash", "-c", "ls; echo --json >&2; exit 7", expect=7)
    assert (done.stdout, done.stderr) == ("rate\ntrain.py\n", "--json\n")
    endless = start_dayfly("exec", "fix", "--", "bash", "-c", "echo begun; sleep 600")
    assert endless.stdout.readline() == "begun\n"
    endless.terminate()
    endless.communicate()
    assert endless.returncode == 130
    wait_for(lambda: "exec 2 was ended" in log_of(stores.find("fix")))
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("DAYFLY_STORAGE", str(home / "storage"))
        (home / "state").rename(tmp_path / "state")
        assert "you do not have the key" in dayfly("exec", "fix", "--", "true", expect=2).stderr
        (tmp_path / "state").rename(home / "state")

    (workdir / "train.py").write_text((workdir / "train.py").read_text().replace("first", "second"))
    assert "`dayfly retry fix`" in dayfly("run", *flags, "--", "python", "train.py", expect=2).stderr
    again = dayfly("retry", "fix", expect=1).stdout
    assert "sending 1 file" in again and "second try" in again and "first try" not in again
    receipt = dayfly(
        "retry", "fix", "--json", "-o", tmp_path / "out", "--", "python", "train.py", "3e-4"
    ).json
    assert (receipt["status"], len(receipt["attempts"])) == ("succeeded", 1)
    assert (tmp_path / "out/workdir/rate").read_text() == "3e-4" and not list(home.glob("machines/*"))
    assert "has no machine" in dayfly("exec", "fix", "--", "true", expect=2).stderr


def test_a_retry_reads_the_env_file_again_which_beats_the_shell_but_not_a_flag(workdir, monkeypatch):
    monkeypatch.setenv("TOKEN", "the-shells-own")
    (workdir / "job.yaml").write_text(
        "provider: local\nsecrets: TOKEN\nrun: echo $LR $SIZE ${#TOKEN}; [ $LR = 2 ]"
    )
    (workdir / "vars").write_text("TOKEN=the-files\nLR=1\nSIZE=file")
    dayfly(
        "run",
        "job.yaml",
        "-y",
        "--hold",
        "1h",
        "--env-file",
        "vars",
        "--set",
        "env.SIZE=flag",
        "--stack",
        "a",
        expect=1,
    )
    (workdir / "vars").write_text("TOKEN=the-files\nLR=2\nSIZE=file")
    assert "\n2 flag 9\n" in dayfly("retry", "a").stdout


def test_a_waiting_pulumi_up_sits_out_a_hold_and_ends_with_the_retry(workdir, home, tmp_path, monkeypatch):
    monkeypatch.setenv("PULUMI_BACKEND_URL", f"file://{tmp_path}")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "test")
    dayfly("init")
    (workdir / "train.py").write_text("raise SystemExit(3)")
    pulumi("stack", "init", "demo")
    pulumi("config", "set", "--path", 'set["limits.hold"]', "1h")
    with subprocess.Popen(["pulumi", *UP], stdout=subprocess.DEVNULL) as waiting:
        try:
            wait_for((home / "storage/runs/demo/attempts/1/declared.json").exists)
            until_held(stores.find("demo"))
            with monkeypatch.context() as wrong:
                wrong.setenv("PULUMI_CONFIG_PASSPHRASE", "another")
                assert "you do not have the key" in dayfly("retry", "demo", expect=2).stderr
            (workdir / "train.py").write_text("")
            assert dayfly("retry", "demo", "--json").json["status"] == "succeeded"
        except BaseException:
            waiting.terminate()
            raise
    assert (waiting.returncode, outputs()["status"]) == (0, "succeeded")
    pulumi(*DESTROY)
