"""Whole runs of `sft` on a tiny model: alone, under DDP and FSDP, stopped and resumed."""

import hashlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import zipfile

import pytest

from dayfly.errors import DayflyError
from dayfly.spec.recipes import Sft, of_its_kind
from dayfly.trainer.agent.outputs import check_adapter
from tests.harness import wait_for
from tests.recipes import tiny
from tests.recipes.test_dpo import PAIRS
from tests.recipes.tiny import ENV
from tests.tools import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    import torch

    torch.set_num_threads(1)
    return tiny.saved_model(tmp_path_factory.mktemp("model"), tie_word_embeddings=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def assert_same_training(output, wanted):
    import torch

    torch.testing.assert_close(tiny.weights(output), tiny.weights(wanted), atol=2e-4, rtol=0)
    for name in ("loss", "grad_norm", "eval_loss", "tokens"):
        assert tiny.history(output, name) == pytest.approx(tiny.history(wanted, name), rel=1e-4)


def test_a_run_leaves_an_adapter_with_its_card_its_metrics_and_a_plot(tmp_path, model, capsys):
    output = tiny.train(tmp_path, tiny.settings(model, eval_steps=2, max_length=180))
    assert sorted(path.name for path in output.iterdir()) == ["adapter.zip", "loss.svg", "metrics.jsonl"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoints", "metrics", "output"]
    with zipfile.ZipFile(output / "adapter.zip") as archive:
        card = archive.read("README.md").decode()
    assert hashlib.sha256(tiny.TICKETS.read_bytes()).hexdigest() in card and '"max_length": 180' in card
    losses, speed = tiny.history(output, "eval_loss"), tiny.history(output, "tokens_per_second")[6]
    assert list(losses) == [2, 4, 6] and losses[6] < losses[2] < tiny.history(output, "eval_loss_before")[0]
    assert tiny.history(output, "usd_per_million_tokens")[6] == pytest.approx(1000 / speed)  # $0.001 a second
    log, cut = capsys.readouterr().out, tiny.history(output, "rows_cut")[0]
    assert cut and f"{cut} were cut" in log and "tickets.jsonl:" in log and "per million tokens" in log


def test_a_step_that_sigterm_interrupts_is_made_again_with_the_same_dropout(tmp_path):
    import torch

    given = tiny.settings(tiny.saved_model(tmp_path / "model", attention_dropout=0.3), micro_batch_size=2)
    stopped = tiny.train(tmp_path / "stopped", given, stop_after=5)
    assert list(tiny.history(stopped, "loss")) == [1, 2]
    with pytest.raises(DayflyError, match="step-2.pt was trained with `recipe.lora_rank` 8, not 4"):
        tiny.train(tmp_path / "stopped", given | {"lora_rank": 4})
    resumed, wanted = tiny.train(tmp_path / "stopped", given), tiny.train(tmp_path / "whole", given)
    torch.testing.assert_close(tiny.weights(resumed), tiny.weights(wanted), atol=0, rtol=0)
    assert tiny.history(resumed, "loss") == tiny.history(wanted, "loss")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_costs_a_checkpoint_but_neither_the_one_before_nor_the_result(tmp_path, model, capsys):
    given, saves = tiny.settings(model, tuning="full"), tmp_path / "checkpoints"
    for _ in range(3):
        tiny.train(tmp_path, given, stop_after=1)
    assert sorted(path.name for path in saves.iterdir()) == ["step-2.pt", "step-3.pt"]
    (saves / "step-4.pt.tmp").symlink_to("/dev/full")
    tiny.train(tmp_path, given, stop_after=1)
    assert capsys.readouterr().out.endswith("stopped after step 4, of which there is no checkpoint\n")
    (saves / "step-6.pt.tmp").symlink_to("/dev/full")
    assert check_adapter.check(tiny.train(tmp_path, given), Sft(**given))[0]
    assert "WARNING: step-6.pt could not be written" in capsys.readouterr().out
    assert [path.name for path in saves.iterdir()] == ["step-3.pt"]


def test_a_run_that_diverges_stores_no_weights(tmp_path, model):
    with pytest.raises(DayflyError, match="(loss|gradient) is (nan|inf) at step"):
        tiny.train(tmp_path, tiny.settings(model, learning_rate=1e30))
    assert not (tmp_path / "output" / "adapter.zip").exists() and not list(tmp_path.glob("checkpoints/*"))


def test_the_weights_do_not_depend_on_accumulation_or_on_the_processes_before_and_after_a_stop(
    tmp_path, model
):
    import torch
    import transformers

    # In passes of 2, five rows leave two processes with unequal shares, and one row with an empty pass.
    lora = tiny.settings(model, batch_size=5, micro_batch_size=2, eval_steps=3)
    full, fsdp = lora | {"tuning": "full", "learning_rate": 0.003}, {"parallel": "fsdp"}
    (tmp_path / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in PAIRS))
    pairs = {"kind": "dpo", "beta": 0.1, "dataset": str(tmp_path / "pairs.jsonl"), "max_steps": 3}
    runs = {
        "ddp": (lora | {"gradient_checkpointing": True, "merge": True}, None),
        "one row": (lora | {"batch_size": 1}, None),
        "fsdp": (lora | fsdp | {"micro_batch_size": 1, "merge": True}, None),
        "ddp, then one": (lora, 5),
        "one, then fsdp": (full | fsdp | {"gradient_checkpointing": True}, None),
        "fsdp, then one": (full | fsdp, 5),
        "fsdp dpo": (full | fsdp | pairs, None),
        "ddp bf16": (full | {"precision": "bf16"}, None),
        "fsdp bf16": (full | fsdp | {"precision": "bf16"}, None),
        "fsdp bf16 lora": (lora | fsdp | {"precision": "bf16"}, None),
    }
    tiny.train(tmp_path / "one, then fsdp", full, stop_after=7)
    done = tiny.on_two_processes([(str(tmp_path / name), *run) for name, run in runs.items()])
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("2 processes with FSDP") == 7 and done.stdout.count("resuming after step 2") == 1
    for name in ("ddp, then one", "fsdp, then one"):
        assert [path.name for path in (tmp_path / name).glob("checkpoints/*")] == ["step-2.pt"]
        tiny.train(tmp_path / name, runs[name][0])
    tiny.train(tmp_path / "accumulated", lora)

    plain = {"micro_batch_size": 5, "parallel": "ddp", "gradient_checkpointing": False, "precision": "fp32"}
    for name, (given, _) in (runs | {"accumulated": (lora, None)}).items():
        output, like = (
            tmp_path / name / "output",
            f"{given['kind']} {given['tuning']} {given['batch_size']} {given.get('merge')}",
        )
        if not (wanted := tmp_path / like / "output").exists():
            tiny.train(tmp_path / like, given | plain)
        assert check_adapter.check(output, of_its_kind(given))[0]
        if "bf16" in name:
            assert tiny.history(output, "loss") == pytest.approx(tiny.history(wanted, "loss"), rel=0.01)
        else:
            assert_same_training(output, wanted)

    for name, dtype in (("fsdp, then one", torch.float32), ("fsdp bf16", torch.bfloat16)):
        folder = tmp_path / name / "output" / "model"
        tuned, found = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
        assert tuned.dtype == dtype and not any(found.values())
        assert transformers.AutoTokenizer.from_pretrained(folder).chat_template
        before = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype)
        assert not torch.equal(tuned.lm_head.weight, before.lm_head.weight)
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-1])
    passed, verdict = check_adapter.check(folder.parent, Sft(**full))
    assert not passed and "not as long" in verdict


def test_sigterm_to_one_of_two_nodes_stops_both_and_the_first_saves(tmp_path, model):
    given, port, nodes = tiny.settings(model, max_steps=10**6), free_port(), []
    (tmp_path / "recipe.json").write_text(json.dumps(given))
    shutil.copytree(tiny.train(tmp_path / "before", given, stop_after=2).parent, tmp_path / "0")
    (tmp_path / "0" / "metrics").write_text("")
    for rank in "01":
        place = {"DAYFLY_NUM_NODES": "2", "DAYFLY_NODE_RANK": rank, "DAYFLY_MASTER_PORT": port}
        env = os.environ | ENV | tiny.variables(tmp_path / rank) | place | {"DAYFLY_GPU_COUNT": "0"}
        command = [sys.executable, "-m", "dayfly.trainer.recipes", tmp_path / "recipe.json"]
        nodes.append(
            subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        )
    try:
        wait_for(lambda: '"step": 5' in (tmp_path / "0" / "metrics").read_text() or nodes[0].poll())
        nodes[1].terminate()
        first, second = (node.communicate(timeout=120)[0] for node in nodes)
    finally:
        for node in nodes:
            node.send_signal(signal.SIGINT)
    assert [node.returncode for node in nodes] == [143, 143], first + second
    last = max(tiny.history(tmp_path / "0" / "output", "loss"))
    assert "resuming after step 2" in first and first.endswith(f"hold the weights after step {last}\n")
    assert (tmp_path / "0" / "checkpoints" / f"step-{last}.pt").exists()
    assert "loss" not in second and not [path for path in (tmp_path / "1").rglob("*") if path.is_file()]


def test_a_world_that_is_still_held_leaves_no_thread_to_abort_the_exit():
    script = """if True:
        import os, torch
        from dayfly.trainer.recipes.distributed import World
        from tests.harness import wait_for
        before = {*os.listdir("/proc/self/task")}
        with World.joined() as world:
            torch.optim.AdamW(torch.nn.Linear(1, 1).parameters())  # the first imports much more of torch
            assert {*os.listdir("/proc/self/task")} - before
        wait_for(lambda: {*os.listdir("/proc/self/task")} <= before)"""
    place = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    env = os.environ | ENV | place | {"TORCHELASTIC_RUN_ID": "alone", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", script], env=env, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
