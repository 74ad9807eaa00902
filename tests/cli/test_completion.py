import contextlib
import os
import pty
import subprocess
import sys

import pytest

from dayfly.cli import completer
from dayfly.cli.main import dayfly, main
from dayfly.components import registry
from dayfly.market.gpus import GPUS, named
from dayfly.record import recent_runs


@pytest.fixture(autouse=True)
def files(workdir, home):
    (workdir / "my jobs").mkdir()
    (home / "storage/runs/tune-1a").mkdir(parents=True)
    (home / "storage/runs/tune-1a/run.json").touch()
    for name in ("job.yaml", "Pulumi.yaml", "helper.py", "keys.txt", "my jobs/a b.toml"):
        (workdir / name).touch()
    (workdir / "two.py").write_text("import dayfly\n@dayfly.training_job\ndef score(): pass")


@pytest.fixture
def offered(monkeypatch, capsys):
    for command in dayfly.commands.values():  # completing changes them, which a process may do
        for parameter in command.params:
            monkeypatch.setattr(parameter, "type", parameter.type)

    def offered(line):
        monkeypatch.setenv("_DAYFLY_COMPLETE", "line_complete")
        monkeypatch.setenv("_DAYFLY_LINE", f"dayfly {line}")
        with pytest.raises(SystemExit):
            main([])
        return capsys.readouterr().out.strip().splitlines()

    return offered


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("pre", ["preview"]),
        ("run job.yaml --tr", ["--trial"]),
        ("run ", ["job.yaml", "my jobs/", "two.py"]),
        ("run two.py:", ["two.py:score"]),
        ("run 'my jobs/", ["my jobs/a b.toml"]),
        ("run job.yaml --provider aws,di", ["aws,digitalocean"]),
        ("run job.yaml --provider a", ["aws", "any"]),
        ("setup a", ["aws"]),
        ("run job.yaml --gpu=h2", ["--gpu=H200", "--gpu=H200-NVL"]),
        ("run job.yaml --set limits.b", ["limits.budget="]),
        ("run job.yaml --env-file k", ["keys.txt"]),
        ("logs ", ["tune-1a"]),
        ("fetch tune-1a ", ["my jobs/"]),
        ("logs --storage s3://unreachable ", ["in-a-bucket"]),
    ],
)
def test_what_is_offered(offered, line, words):
    recent_runs.remember("in-a-bucket")
    assert offered(line) == words


def test_every_provider_and_gpu_is_offered_in_a_spelling_that_is_taken(offered):
    assert tuple(completer.providers()) == registry.NAMES
    assert [named(word) for word in offered("gpus --gpu ")] == list(GPUS)


def test_it_loads_no_model_and_no_network_client():
    command = [sys.executable, "-X", "importtime", "-m", "dayfly.cli"]
    env = os.environ | {"_DAYFLY_COMPLETE": "line_complete", "_DAYFLY_LINE": "dayfly logs "}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.stdout == "tune-1a\n"
    assert [name for name in ("pydantic", "obstore", "httpx", "pulumi") if name in done.stderr] == []


@pytest.mark.slow
def test_tab_in_a_real_bash(workdir):
    """`dayfly` is then a function that notes its arguments; completion has to reach the program."""
    keys = [
        'eval "$(dayfly completion bash)"; dayfly() { printf "%s|" "$@" >>typed; }',
        "dayfly ru\tmy\ta\t--gpu=h200-\t--set limits.bu\t5",
        "dayfly run two.py:s\t",
        "dayfly logs tu\t",
        "exit",
    ]
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "dumb", "INPUTRC": os.devnull, "HISTFILE": os.devnull}
    ends = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(["bash", "--norc", "-i"], env=env, start_new_session=True, **ends):
        os.close(theirs)
        os.write(ours, "\n".join([*keys, ""]).encode())
        with contextlib.suppress(OSError):
            while os.read(ours, 1024):
                pass
    os.close(ours)
    assert (workdir / "typed").read_text() == (
        "run|my jobs/a b.toml|--gpu=H200-NVL|--set|limits.budget=5|run|two.py:score|logs|tune-1a|"
    )
