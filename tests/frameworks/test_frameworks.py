"""Unedited training scripts lose their machines, and end with the weights of an undisturbed run.

Each script saves after every tenth step. A script takes seconds to start, so each run is interrupted twice:
in the default layout by a kill between saves and a notice inside one, and in a subfolder the other way round.
"""

import pytest

from tests.frameworks.training import Training

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workdir")]


def kept(receipt, folder):
    paths = [artifact.path for artifact in receipt.artifacts]
    return {path.removeprefix(folder).split("/")[0] for path in paths if path.startswith(folder)}


def test_a_loop_that_overwrites_one_file_goes_on_from_its_last_whole_version():
    training = Training("plain_loop.py")
    training.run_until("step 25$")
    training.wait_for_snapshot()
    training.kill()
    training.run_until("finish torch.save")
    training.give_notice()
    training.finish(first_steps=[1, 21, 21])


def test_a_loop_that_overwrites_one_file_in_a_subfolder():
    training = Training("plain_loop.py", folder="$DAYFLY_OUTPUT_DIR/runs/first")
    training.run_until("step 25$")
    training.give_notice()
    training.run_until("finish torch.save")
    training.kill()
    training.finish(first_steps=[1, 21, 21])


def test_the_trainer_ends_on_its_best_checkpoint_when_that_is_the_oldest():
    training = Training("hugging_face.py", "--best")
    training.run_until("step 45$")
    training.wait_for_snapshot()
    training.kill()
    training.run_until("open .*checkpoint-50/trainer_state.json")
    training.give_notice()
    receipt = training.finish([1, 41, 41], weights=("final", "trainer_output/checkpoint-60/model"))
    assert kept(receipt, "workdir/trainer_output/") == {"checkpoint-10", "checkpoint-60"}


def test_the_trainer_in_a_subfolder_killed_inside_a_save_goes_on_from_the_save_before():
    training = Training("hugging_face.py", folder="$DAYFLY_CHECKPOINT_DIR/runs/first")
    training.run_until("step 25$")
    training.give_notice()
    training.run_until("open .*checkpoint-30/trainer_state.json")
    training.wait_for_snapshot()
    training.kill()
    training.finish(first_steps=[1, 21, 21])
    assert "falling back" in training.job.log()


def test_lightning_keeps_its_three_best_checkpoints_when_they_are_the_oldest():
    training = Training("lightning_fit.py", "--best")
    training.run_until("step 45$")
    training.wait_for_snapshot()
    training.kill()
    training.run_until("rename .*step=50.ckpt")
    training.give_notice()  # on which Lightning finishes the save, and exits with 0
    receipt = training.finish(first_steps=[1, 41, 51], weights=("final", "best"))
    assert kept(receipt, "workdir/best/") == {f"epoch={n}-step={n + 1}0.ckpt" for n in range(3)}


def test_lightning_with_a_default_root_dir_goes_on_from_its_last_checkpoint():
    training = Training("lightning_fit.py", folder="$DAYFLY_CHECKPOINT_DIR/runs/first")
    training.run_until("step 25$")
    training.give_notice()
    training.run_until("remove .*step=30.ckpt")  # three are there, and the script picks by their times
    training.wait_for_snapshot()
    training.kill()
    training.finish(first_steps=[1, 21, 41])


def test_a_distributed_checkpoint_without_its_metadata_is_passed_over():
    training = Training("distributed_checkpoint.py")
    training.run_until("step 25$")
    training.wait_for_snapshot()
    training.kill()
    training.run_until("open .*step-30/.metadata")
    training.give_notice()
    training.finish(first_steps=[1, 21, 21])


def test_a_first_async_save_killed_before_its_metadata_falls_back_to_the_start():
    training = Training("distributed_checkpoint.py", "--async-save")
    training.run_until("open .*step-10/.metadata")
    training.wait_for_snapshot()
    training.kill()
    training.run_until("mkdir .*step-30")  # only now is the save before sure to be over
    training.give_notice()
    receipt = training.finish(first_steps=[1, 1, 21])
    assert "started again from nothing" in receipt.detail


def test_async_saves_in_a_subfolder():
    training = Training("distributed_checkpoint.py", "--async-save", folder="runs/first/checkpoint")
    training.run_until("mkdir .*step-30")
    training.give_notice()
    training.run_until("open .*step-30/.metadata")
    training.give_notice()
    training.finish(first_steps=[1, 21, 21])


def test_a_sharded_save_in_the_workdir_survives_a_node_killed_inside_the_next():
    training = Training("distributed_checkpoint.py", folder="runs/first/checkpoint", nodes=2)
    training.run_until("step 25$")
    training.wait_for_snapshot()
    training.run_until("open .*step-30/__1_0.distcp")
    training.kill()
    training.finish(first_steps=[1, 21])


def test_orbax_goes_on_from_its_last_finished_step():
    training = Training("orbax_manager.py")
    training.run_until("step 25$")
    training.wait_for_snapshot()
    training.kill()
    training.run_until("rename .*/40$")
    training.give_notice()
    training.finish(first_steps=[1, 21, 31])


def test_orbax_in_a_subfolder():
    training = Training("orbax_manager.py", folder="$DAYFLY_CHECKPOINT_DIR/runs/first")
    training.run_until("step 25$")
    training.give_notice()
    training.run_until("rename .*/30$")
    training.kill()
    training.finish(first_steps=[1, 21, 21])
