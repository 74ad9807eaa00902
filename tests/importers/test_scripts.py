"""Imported scripts do under the agent's bash what they did under the other tool's."""

import json
import subprocess
from pathlib import Path

import pytest

from dayfly.trainer.agent.machine import Machine

CLUSTER = {"DAYFLY_NODE_RANK": "1", "DAYFLY_NUM_NODES": "2", "DAYFLY_MASTER_ADDR": "10.0.0.1"} | {
    "DAYFLY_NODE_ADDRS": "10.0.0.1 10.0.0.2"
}


def dstack(*commands, **rest):
    return json.dumps({"type": "task", "commands": commands, **rest})


@pytest.mark.parametrize(
    ("task", "code", "out"),
    [
        ({"run": "false\necho on"}, 0, "on\n"),
        ({"run": "false | cat"}, 0, ""),
        ({"run": "echo a\n(exit 7)"}, 7, "a\n"),
        ({"run": "set -e\nfalse\necho on"}, 1, ""),
        ({"setup": "false\necho a", "run": "echo b"}, 0, "a\nb\n"),
        ({"setup": "(exit 3)", "run": "echo b"}, 3, ""),
        ({"setup": "echo a"}, 0, "a\n"),
        ({"run": "cat <<END\n  a: #b\n\nEND\n"}, 0, "  a: #b\n\n"),
    ],
)
def test_in_skypilot_only_the_last_command_counts(perform, task, code, out):
    done = perform(json.dumps(task))
    assert (done.code, done.out) == (code, out)


@pytest.mark.parametrize(
    "commands",
    [
        ["echo a", "(exit 4)", "echo b"],
        ["false | cat", "echo a"],
        ["cd /", "X=1", "echo $PWD $X"],
        ["false\necho a\n", "echo b"],
        ["false", "echo a\necho b"],
        ["false", "echo a || echo b", "echo c"],
        ["false && echo a", "echo b"],
        ["echo a # why", "echo b", "echo c"],
        ["echo '#' ${#HOME}", "echo b"],
        ["for n in 1 2; do\n  echo $n\ndone", "echo b"],
    ],
)
def test_dstacks_commands_are_one_chain(perform, commands):
    theirs = subprocess.run(
        ["bash", "-c", " && ".join(line.strip() for line in commands)], capture_output=True, text=True
    )
    ours = perform(dstack(*commands))
    assert (ours.code, ours.out) == (theirs.returncode, theirs.stdout)


def test_a_background_command_does_not_take_the_chain_with_it(perform):
    assert perform(dstack("X=1", "true &", "echo $X")).out == "1\n"


def test_an_entrypoint_gets_the_commands_as_arguments_and_a_shell_is_kept(perform):
    assert perform(dstack("a b", "$HOME", entrypoint="printf '[%s]'")).out == "[a b][$HOME]"
    assert perform(dstack("echo 'in' $0", shell="sh")).out == "in sh\n"


def test_the_tools_variables_reach_the_programs_that_scripts_start(perform):
    sky = "printenv SKYPILOT_NODE_RANK SKYPILOT_NUM_NODES SKYPILOT_NUM_GPUS_PER_NODE SKYPILOT_NODE_IPS"
    task = json.dumps({"num_nodes": 2, "setup": "printenv SKYPILOT_SETUP_NODE_RANK", "run": sky})
    assert perform(task, **CLUSTER).out == "1\n1\n2\n4\n10.0.0.1\n10.0.0.2\n"
    assert perform("run: printenv SKYPILOT_NODE_IPS SKYPILOT_TASK_ID").out == "127.0.0.1\nrun-1\n"
    names = "NODE_RANK NODES_NUM GPUS_PER_NODE GPUS_NUM MASTER_NODE_IP NODES_IPS RUN_NAME".split()  # noqa: SIM905
    task = dstack(*(f"printenv DSTACK_{name}" for name in names), name="tune", nodes=2)
    assert perform(task, **CLUSTER).out == "1\n2\n4\n8\n10.0.0.1\n10.0.0.1\n10.0.0.2\ntune\n"


def test_dstack_fills_only_its_secrets_into_values(perform):
    env = {"A": "${HOME} `id`", "B": "$HOME-${{ secrets.word }}", "PATH": "/my tools:$PATH"}
    done = perform(dstack("printenv A B PATH", env=env), word="it's", PATH="/usr/bin:/bin")
    assert done.out == "${HOME} `id`\n$HOME-it's\n/my tools:/usr/bin:/bin\n"


def test_mounts_appear_at_their_paths_whatever_their_names(perform, project):
    (project / "code/rows").write_text("old")
    mounts = {
        "~/my 'data' `id`": "data",
        "~/sky_workdir/rows": "data/rows.txt",
        "~/both": {"source": ["data", "code/train.sh"], "mode": "COPY"},
        "~/ckpt": {"name": "saves"},
        "~/out": {"source": "s3://bucket/out"},
    }
    run = "cat ~/my*/rows.txt rows ~/both/data/rows.txt; ls ~/both; touch ~/ckpt/a ~/out/b"
    done = perform(json.dumps({"workdir": "code", "file_mounts": mounts, "run": run}))
    assert done.out == "rows\nrows\nrows\ndata\ntrain.sh\n"
    assert (done.root / "checkpoints/a").exists() and (done.root / "output/out/b").exists()
    assert (project / "code/rows").read_text() == "old"


def test_a_mount_replaces_a_dead_link_but_never_someones_files(perform):
    task = "file_mounts: {~/data: data}\nrun: cat ~/data/rows.txt"
    (mine := Path.home() / "data").symlink_to("/gone")
    assert perform(task).out == "rows\n"
    mine.unlink()
    mine.mkdir()
    (mine / "thesis").write_text("mine")
    done = perform(task)
    assert done.code == 1 and f"{mine} is in the way" in done.err
    assert perform(dstack("true", files=["code:."], working_dir="~/data")).code == 1
    assert [file.name for file in mine.iterdir()] == ["thesis"]


@pytest.mark.parametrize(
    ("keys", "command"),
    [
        ({"repos": ["code"], "files": ["data"]}, "ls train.sh data/rows.txt"),
        ({"repos": ["code:src"]}, "ls src/train.sh $DSTACK_REPO_DIR/train.sh && [ $(ls) = src ]"),
        ({"repos": [{"local_path": ".", "path": "~/r"}], "working_dir": "~/r/code"}, "ls train.sh"),
        ({"repos": [".:.."]}, "ls ../code/train.sh"),
        ({"files": [".:all"]}, "ls all/code/train.sh"),
        ({"files": ["code:.", "data/rows.txt:~/rows"], "working_dir": "~/w"}, "ls ~/w/train.sh ~/rows"),
    ],
)
def test_dstacks_code_and_files_lie_where_they_did(perform, keys, command):
    done = perform(dstack(command, **keys))
    assert done.code == 0, done.err


def test_a_git_workdir_is_cloned_at_its_ref(perform, project):
    git = "git -c user.name=test -c user.email=test@example.com"
    history = (
        f"git init -q && git add . && {git} commit -qm a && git tag v1 && git rm -q * && {git} commit -qm b"
    )
    subprocess.run(history, shell=True, check=True, cwd=project / "code")
    url = f"file://{project}/code"
    assert perform(json.dumps({"workdir": {"url": url, "ref": "v1"}, "run": "ls"})).out == "train.sh\n"
    assert perform(dstack("ls src", repos=[{"url": url, "hash": "v1", "path": "src"}])).out == "train.sh\n"


def test_a_second_run_is_refused_while_the_first_has_the_path_and_finds_it_free_after(perform, project):
    subprocess.run(["git", "init", "-q", project / "code"], check=True)
    task = dstack("ls -d ~/r/.git ~/data/*", files=["data:~/data"], repos=[f"file://{project}/code:~/r"])
    first, second = perform(task), perform(task)
    assert (first.code, second.code) == (0, 1) and "another run or node" in second.err
    Machine(second.root).remove_links()
    assert (Path.home() / "data/rows.txt").exists()
    Machine(first.root).remove_links()
    assert not [*Path.home().iterdir()]
    assert perform(task).code == 0
    Machine(first.root).remove_links()  # they now lead to another run's volume
    assert (Path.home() / "data/rows.txt").exists()
