"""What checkpoints cost in host memory and in time, and that any file of `torch.save` resumes."""

import json
import os
import subprocess
import sys
import types

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dayfly.trainer.recipes import save_timer
from dayfly.trainer.recipes.save_timer import SaveTimer
from tests.recipes import tiny
from tests.recipes.test_runs import ENV, free_port
from tests.tools import ROOT


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.floats(0.1, 3000), st.floats(0.8, 1.25), st.integers(1, 600), st.integers(20, 400))
def test_saving_takes_under_a_tenth_of_a_run_that_is_long_enough_for_one(seconds, error, least, steps):
    timer, now, saving = SaveTimer(least, seconds * error, 0), 0, seconds  # with the save at the end
    for left in range(steps, 0, -1):
        if timer.is_due(now, seconds, left):
            timer.saved(now, now := now + seconds)
            saving += seconds
        assert now - timer.saved_at < 2 * timer.interval + seconds
        now += seconds
    assert saving < (now + seconds) / 10


def saves(timer, steps, step=10):
    """When each began, but for the one after the last step."""
    now, began = 0, []
    for left in range(steps - 1, 0, -1):
        now += step
        if now < timer.stops_at and timer.is_due(now, step, left):
            began.append(now)
            timer.saved(now, now := now + timer.save_seconds)
    return began


def test_a_large_checkpoint_is_not_put_off_where_the_run_can_afford_it():
    assert saves(SaveTimer(300, 230, 0), steps=540) == [2760]
    assert len(saves(SaveTimer(300, 100, 0), steps=1210)) == 10


@pytest.mark.parametrize(
    ("least", "save", "limit", "steps", "began"),
    [
        pytest.param(300, 230, 5000, 9999, [2760, 4310], id="after timed ones"),
        pytest.param(300, 1, 500, 9999, [300, 491], id="a small one"),
        pytest.param(7200, 400, 7000, 9999, [5800], id="with none that is timed"),
        pytest.param(300, 400, 7000, 690, [5800], id="steps that end too late for their own"),
        pytest.param(300, 400, 7000, 580, [], id="steps that end in time"),
        pytest.param(300, 400, 1100, 9999, [230], id="too little time for an upload"),
        pytest.param(300, 400, 300, 9999, [10], id="too little time for the save"),
    ],
)
def test_a_checkpoint_is_written_once_before_the_time_limit(least, save, limit, steps, began):
    assert saves(SaveTimer(least, save, 0, stops_at=limit), steps) == began


@given(
    st.integers(1, 10**4),
    st.integers(1, 500),
    st.integers(20, 900),
    st.integers(2, 500),
    st.integers(0, 9999),
)
def test_the_time_limit_costs_at_most_a_step_and_three_saves_of_training(least, save, step, steps, more):
    limit = 4 * save + step + more
    began = saves(SaveTimer(least, save, 0, stops_at=limit), steps, step)
    last_step_ends = steps * step + len(began) * save
    uploaded = [at for at in (*began, last_step_ends) if at + 3 * save <= limit]
    assert last_step_ends in uploaded or limit - (uploaded[-1] + save) < step + 3 * save


def test_the_first_save_is_judged_by_a_sample_that_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(save_timer, "_BLOCK_BYTES", 2**10)
    monkeypatch.setattr(save_timer, "time", types.SimpleNamespace(monotonic=iter([0, 2]).__next__))
    assert save_timer.seconds_to_write(2**16, tmp_path) == 0
    assert save_timer.seconds_to_write(2**20, tmp_path) == 32 and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_loop_saves_less_often_on_a_slow_disk(tmp_path, monkeypatch, capsys):
    from dayfly.trainer.recipes import loop

    clock, saved = types.SimpleNamespace(now=0), []
    save, backward = loop.Checkpoints.save, loop.Loop.backward

    def slow_save(self, position, *rest):
        clock.now += 50
        saved.append(position.step)
        return save(self, position, *rest)

    def slow_backward(*arguments):
        clock.now += 100
        backward(*arguments)

    monkeypatch.setattr(loop, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(loop.Checkpoints, "save", slow_save)
    monkeypatch.setattr(loop.Loop, "backward", slow_backward)
    monkeypatch.setattr(save_timer, "seconds_to_write", lambda *_: 40)
    model = tiny.saved_model(tmp_path / "model")
    given = tiny.settings(model, tuning="full", max_steps=25, batch_size=1, max_rows=4)
    tiny.train(tmp_path, given, stop_after=13)
    tiny.train(tmp_path, given)
    assert saved == [5, 11, 13, 18, 25]  # the third for SIGTERM, and none at 24, just before the end
    assert "a checkpoint takes about 50.0 s, so they are at least 600 s apart" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_a_checkpoint_that_torch_save_wrote_whole_resumes_exactly(tmp_path, tuning):
    """As earlier releases wrote them. A gathered tensor could be a view of a padded one."""
    import torch

    given = tiny.settings(tiny.saved_model(tmp_path / "model", attention_dropout=0.3), tuning=tuning)
    tiny.train(tmp_path / "stopped", given, stop_after=2)
    state = torch.load(file := tmp_path / "stopped" / "checkpoints" / "step-2.pt")
    assert state.keys() == {"identity", "position", "history", "weights", "optimizer", "rng"}
    state["weights"] = {name: torch.cat([one, one])[len(one) :] for name, one in state["weights"].items()}
    torch.save(state, file)
    (killed := file.with_name("step-3.pt.tmp")).write_bytes(b"PK")
    resumed, wanted = tiny.train(tmp_path / "stopped", given), tiny.train(tmp_path / "whole", given)
    torch.testing.assert_close(tiny.weights(resumed), tiny.weights(wanted), atol=0, rtol=0)
    assert not killed.exists()


def peaks(folder, processes, width, layers, **changes):
    """For each process and stage, in bytes a weight. On the CPU that includes what a GPU would hold."""
    import torch
    import transformers

    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers}
    model = tiny.saved_model(folder / "model", initializer_range=0.02, **sizes)
    stored = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16)
    stored.save_pretrained(model)
    (rows := folder / "rows.jsonl").write_text('{"text": "abc"}\n' * 9)
    short = {"dataset": str(rows), "max_steps": 2, "batch_size": processes, "learning_rate": 1e-5}
    given = tiny.settings(model, tuning="full", **short, **changes)
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    command += [f"--master-port={free_port()}", "-m", "tests.recipes.peak_memory", folder]
    command += [tiny.saved_model(folder / "small"), json.dumps(given)]
    env = os.environ | ENV | {"MALLOC_MMAP_THRESHOLD_": "65536"}  # so that freed memory is given back
    done = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    by_rank = json.loads(done.stdout.splitlines()[-1])
    return [{stage: size / stored.num_parameters() for stage, size in one.items()} for one in by_rank]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_with_fsdp_only_the_leader_holds_the_model_and_nobody_the_checkpoint(tmp_path):
    leader, other = peaks(tmp_path, 2, 384, 12, parallel="fsdp")
    assert other["load"] < 3.5  # its half of the weights is 2
    assert leader["load"] < 7.5  # with the mapped file, which is 2
    assert max(leader["save"], other["save"]) < 1
    assert max(leader["resume"], other["resume"]) < 5.5  # its half of AdamW's state is 4
    assert leader["export"] < 5.5 and other["export"] < 1
