"""Several nodes on `local`, under the real bootstrap and agent."""

import json
import os
import signal
from pathlib import Path

import pytest

from dayfly.errors import UsageError
from dayfly.plan.receipt import exit_code
from dayfly.record.run_record import attempt_key
from dayfly.spec.load import load
from dayfly.stacks.attempts.begin import machine_name
from dayfly.stacks.attempts.inventory import inventory_of
from dayfly.stacks.engine.driver import PulumiFailure
from dayfly.stacks.prepare.providers import provider_names
from dayfly.stacks.prepare.validate import validate_job
from dayfly.trainer.agent.snapshots.multi_node import SHARE, Share
from tests.harness import Rehearsal, dayfly, wait_for
from tests.trainer.test_agent import artifacts, local
from tests.trainer.test_snapshots import stored, until_stored

pytestmark = pytest.mark.usefixtures("workdir")
# Each rank has its own part of the momentum, so a resume needs both nodes' shards.
TRAIN = """
import json, os, pathlib, time
import torch, torch.distributed as dist

env = os.environ
rank, size = int(env["DAYFLY_NODE_RANK"]), int(env["DAYFLY_NUM_NODES"])
master = f"tcp://{env['DAYFLY_MASTER_ADDR']}:{env['DAYFLY_MASTER_PORT']}"
dist.init_process_group("gloo", master, rank=rank, world_size=size)
torch.manual_seed(0)
rows, answers = torch.randn(20, 8, 4, dtype=torch.float64), torch.randn(20, 8, dtype=torch.float64)
weights, momentum, start = torch.zeros(4).double(), torch.zeros(4).double(), 0
folder = pathlib.Path(env["DAYFLY_CHECKPOINT_DIR"])
for saved in folder.glob("step-10"):
    (weights, momentum), start = torch.load(saved / f"rank-{rank}.pt"), 10
print("starts at", start, "with", sorted(path.name for path in folder.glob("*/*")))
for step in range(start, 20):
    x, y = rows[step, rank::size], answers[step, rank::size]
    momentum = 0.9 * momentum + x.T @ (x @ weights - y) / 8
    dist.all_reduce(whole := momentum.clone())
    weights = weights - 0.1 * whole
    if step == 9 and size > 1:
        (folder / "step-10").mkdir()
        torch.save((weights, momentum), folder / f"step-10/rank-{rank}.pt")
        while True:
            dist.barrier()
            time.sleep(0.1)
pathlib.Path(env["DAYFLY_OUTPUT_DIR"], "weights").write_text(json.dumps(weights.tolist()))
dist.destroy_process_group()  # or a late thread of gloo's aborts the exit
"""


def leader(job, node):
    return int(job.record.state().attempts[-1].nodes[node].machine.instance_id)


def all_have_ended(job):
    return all(one.state == "stopped" for one in inventory_of(job.request).status_of(job.request).nodes)


def test_a_provider_with_no_private_network_is_refused_and_any_passes_it_over():
    job = {"run": "true", "gpu": "H100", "nodes": 2}
    with pytest.raises(UsageError, match="nodes: .*runpod"):
        validate_job(load(job | {"provider": "runpod"}))
    assert provider_names(load(job | {"provider": "any"}).spec) == ["aws", "gcp"]


@pytest.mark.slow
def test_two_nodes_on_gloo_lose_one_and_end_with_the_weights_of_one_node(workdir, home):
    (workdir / "train.py").write_text(TRAIN)
    env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    wanted = json.loads(artifacts(local("python train.py", env=env).watch())["weights"])
    job = local("python train.py", env=env, nodes=2)
    job.launch()
    until_stored(job, "checkpoints/step-10/rank-1.pt")
    os.killpg(leader(job, 1), signal.SIGKILL)
    assert wait_for(lambda: job.record.state().attempts[0].nodes[0].result).reason == "job_failed"

    receipt = job.watch()
    assert [one.reason for one in receipt.attempts] == ["machine_lost", None], job.log()
    found = {path: json.loads(text) for path, text in artifacts(receipt).items()}
    assert found == dict.fromkeys(("weights", "node-1/weights"), pytest.approx(wanted, rel=1e-12))
    for label in ("", "[node 1] "):
        assert f"\n{label}starts at 10 with ['rank-0.pt', 'rank-1.pt']\n" in job.log()
    assert receipt.status == "succeeded" and not [*home.glob("machines/*")]


@pytest.mark.slow
@pytest.mark.engine
def test_a_failure_on_one_node_ends_all_with_its_exit_code_and_no_output_is_lost(workdir, home):
    script = """
        echo $DAYFLY_NODE_ADDRS $DAYFLY_HOURLY_USD >$DAYFLY_OUTPUT_DIR/node-1
        [ $DAYFLY_NODE_RANK = 2 ] || sleep 600
        echo weights >$DAYFLY_CHECKPOINT_DIR/model.pt; sleep 3; exit 7"""
    job = {"provider": "local", "nodes": 3, "run": script, "options": {"local": {"rate": 2}}}
    (workdir / "job.json").write_text(json.dumps(job))
    receipt = dayfly("run", "job.json", "--yes", "--json", expect=1).json
    assert (receipt["reason"], receipt["exit_code"]) == ("job_failed", 7)
    assert receipt["detail"] == "node 2: run exited with code 7"
    found = {one["path"]: Path(one["url"]).read_text() for one in receipt["artifacts"]}
    assert found == {f"node-{node}/node-1": "127.0.0.1 " * 3 + "6.0000\n" for node in range(3)}
    dayfly("fetch", receipt["run_id"], "saved", "--checkpoints")
    assert Path("saved/model.pt").read_text() == "weights\n"
    assert len(receipt["usage"]) == 3 and not [*home.glob("machines/*")]


@pytest.mark.slow
def test_with_no_launcher_a_notice_to_one_node_has_all_save_and_end(tmp_path):
    script = """
        cd $DAYFLY_CHECKPOINT_DIR; step=step-$DAYFLY_ATTEMPT
        trap 'mkdir $step; echo $DAYFLY_NODE_RANK | tee $step/seed >$step/rank-$DAYFLY_NODE_RANK; exit' TERM
        echo ready; while true; do sleep 0.1; done"""
    job = local(script, nodes=2)
    for attempt, node in ((1, 1), (2, 0)):  # a node's second save is less than what it restored
        job.launch()
        wait_for(lambda: job.log().count("ready") == 2 * attempt)  # noqa: B023
        os.kill(leader(job, node), signal.SIGTERM)
        wait_for(lambda: all_have_ended(job))
        assert (job.status().status, job.status().reason) == ("interrupted", "provider_reclaimed")
        dayfly("fetch", job.record.run_id, tmp_path, "--checkpoints")
        found = {path.name: path.read_text() for path in tmp_path.glob(f"step-{attempt}/*")}
        assert found == {"rank-0": "0\n", "rank-1": "1\n", "seed": "0\n"}, job.log()


@pytest.mark.slow
def test_with_no_launcher_a_node_outlives_its_peer_only_briefly_and_stores_no_half_step(agent_timeouts):
    script = """
        cd $DAYFLY_CHECKPOINT_DIR
        save() { mkdir step-$1; echo whole >step-$1/rank-$DAYFLY_NODE_RANK; }
        trap 'save 2; exit 0' TERM
        save 1; while true; do sleep 0.1; done"""
    agent_timeouts(peer_lost=2, peer_heartbeat=1)
    (job := local(script, nodes=2)).launch()
    until_stored(job, "checkpoints/step-1/rank-1")
    os.killpg(leader(job, 1), signal.SIGKILL)
    wait_for(lambda: all_have_ended(job))
    assert job.record.state().attempts[0].nodes[0].result.detail == "node 0: lost touch with node 1"
    assert not any("step-2" in path for path in stored(job))
    assert "half a save: node 1: it went without storing its part" in job.log()


@pytest.mark.slow
def test_each_node_gets_its_own_files_and_the_others_and_all_fall_back_together(tmp_path):
    script = f"""
        rank=$DAYFLY_NODE_RANK
        if [ $DAYFLY_ATTEMPT = 2 ]; then
            [ ! -e 2-1 ] || {{ [ $rank = 1 ] && exit 5; sleep 600; }}
            echo $(cat own) $(ls) >$DAYFLY_OUTPUT_DIR/found; exit
        fi
        echo $rank | tee own $DAYFLY_OUTPUT_DIR/part-$rank >1-$rank
        until [ -e {tmp_path}/go ]; do sleep 0.1; done
        echo $rank >2-$rank; echo ready; sleep 600"""
    (job := local(script, nodes=2)).launch()
    until_stored(job, "work/1-1")
    (tmp_path / "go").touch()
    wait_for(lambda: job.log().count("ready") == 2)
    os.kill(leader(job, 0), signal.SIGTERM)
    receipt = job.watch()
    assert (receipt.status, len(receipt.attempts)) == ("succeeded", 2), job.log()
    assert artifacts(receipt) == {
        f"{prefix}{path}": f"{text}\n"
        for rank, prefix in enumerate(("", "node-1/"))
        for path, text in (
            ("found", f"{rank} 1-0 1-1 own"),
            (f"part-{rank}", rank),
            ("workdir/own", rank),
            (f"workdir/1-{rank}", rank),
        )
    }


@pytest.mark.slow
def test_a_node_that_outlasts_the_first_goes_on_taking_snapshots(tmp_path):
    script = f"""
        [ $DAYFLY_NODE_RANK = 1 ] || {{ echo 0 >early; exit; }}
        until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo 1 >late; sleep 600"""
    (job := local(script, nodes=2)).launch()
    wait_for(lambda: job.record.state().attempts[0].nodes[0].result)
    (tmp_path / "go").touch()
    until_stored(job, "work/late")
    assert set(stored(job)) == {"work/early", "work/late"}
    assert artifacts(job.destroy()) == {"workdir/early": "0\n", "node-1/workdir/late": "1\n"}


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [2, 3])
def test_nodes_that_end_while_the_first_is_leaving_are_in_the_last_snapshot(tmp_path, nodes):
    script = f"""
        until [ -e {tmp_path}/go-$((DAYFLY_NODE_RANK > 0)) ]; do sleep 0.1; done
        echo saved >$DAYFLY_CHECKPOINT_DIR/rank-$DAYFLY_NODE_RANK"""
    (job := local(script, nodes=nodes)).launch()
    attempt = Path(job.record.store.url(job.record.key("attempts/1")).removeprefix("file://"))
    (attempt / "result.json").mkdir()  # so the first node cannot leave yet
    (tmp_path / "go-0").touch()
    until_stored(job, "checkpoints/rank-0")
    (tmp_path / "go-1").touch()
    for node in range(1, nodes):
        wait_for(lambda n=node: job.record.read(attempt_key(1, SHARE, n), Share).final_of is not None)
    (attempt / "result.json").rmdir()
    assert job.watch().status == "succeeded"
    assert set(stored(job)) == {f"checkpoints/rank-{node}" for node in range(nodes)}


@pytest.mark.slow
def test_a_node_whose_peer_never_comes_ends_by_itself_and_runs_nothing(agent_timeouts, home):
    agent_timeouts(peer_arrival=1)
    job = local("echo ran", nodes=2, setup="echo ran")
    (home / "machines" / f"{machine_name(job.record, 1)}n1").mkdir(parents=True)  # so its create fails
    with pytest.raises(PulumiFailure):
        job.engine.up()
    wait_for(lambda: all_have_ended(job))
    assert job.record.state().attempts[0].nodes[0].result.reason == "boot_timeout" and "ran" not in job.log()
    assert job.destroy().attempts == () and not [*home.glob("machines/*")]


@pytest.mark.slow
def test_the_volumes_of_two_nodes_are_kept_and_recovered(impatient_agent, home, tmp_path):
    script = (
        "echo $DAYFLY_NODE_RANK | tee $DAYFLY_OUTPUT_DIR/out >$DAYFLY_CHECKPOINT_DIR/state-$DAYFLY_NODE_RANK"
    )
    job = Rehearsal({"provider": "local", "nodes": 2, "run": script})
    job.record.store.put(obstacle := job.record.key("attempts/1/artifacts"), b"where the folder must go")
    before = job.watch()
    job.record.store.delete(obstacle)
    volumes = before.leftovers[0].id.split(", ")
    assert (before.reason, exit_code(before), len(set(volumes))) == ("upload_failed", 5, 2)
    assert job.recover(Path(volumes[0])).leftovers  # node 1's outputs are on its volume alone
    receipt = job.recover()
    assert (receipt.status, receipt.leftovers) == ("succeeded", ())
    assert artifacts(receipt) == {"out": "0\n", "node-1/out": "1\n"}
    dayfly("fetch", receipt.run_id, tmp_path / "saved", "--checkpoints")
    assert sorted(path.name for path in (tmp_path / "saved").iterdir()) == ["state-0", "state-1"]
    assert not [*home.glob("machines/*"), *home.glob("kept/*")]
