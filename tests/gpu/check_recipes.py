"""Every recipe and tuning mode in bf16, on tiny random models."""

import functools
import itertools
import signal

import pytest

from dayfly.trainer.agent.outputs import check_adapter
from tests.gpu import models, runs

MODELS = {
    "llama": models.tiny("llama"),  # its rows are packed
    "gemma3": models.tiny("gemma3_text", sliding_window=16),  # attention needs a mask
    "mixtral": models.tiny("mixtral", num_local_experts=4),  # experts, on padded rows
}
TEXTS = runs.texts(20, 12)
PROMPTS = [text[: 2 + n % 9] for n, text in enumerate(TEXTS)]
SHORT = {"max_steps": 4, "learning_rate": 0.003, "batch_size": 3, "micro_batch_size": 8}
# `dpo` and `grpo` add little to what their tuning does in `sft`, so one tuning of each is enough for most.
MAIN_MODES = ("sft lora", "sft qlora", "sft full", "dpo qlora", "grpo lora")


def chats(settings):
    return runs.chats(settings.kind, PROMPTS, TEXTS)


@pytest.fixture(scope="module")
def saved(tmp_path_factory, scale, _torch):
    @functools.cache
    def save(name, **changes):
        return models.save(tmp_path_factory.mktemp(name), MODELS[name] | changes, scale.device)

    return save


@pytest.mark.parametrize(
    ("mode", "name", "checkpointing"),
    [
        *((mode, "llama", True) for mode in runs.MODES),
        *((mode, name, False) for mode in MAIN_MODES for name in ("gemma3", "mixtral")),
    ],
)
def test_it_trains_on_the_gpu_in_bf16(torch, scale, folder, saved, mode, name, checkpointing):
    settings = runs.recipe(
        runs.MODES[mode], scale, saved(name), **SHORT, gradient_checkpointing=checkpointing
    )
    devices, dtypes = set(), set()

    def note(module, _, output):
        if isinstance(getattr(module, "base_layer", module), torch.nn.Linear):
            devices.add(output.device.type)
            dtypes.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(note):
        run = runs.train(folder, settings, chats(settings), scale)
    assert devices == {scale.device} and torch.bfloat16 in dtypes
    passed, verdict = check_adapter.check(run.output, settings)
    assert passed, verdict
    norms = run.history("grad_norm")
    assert list(norms) == [1, 2, 3, 4] and all(norms.values())
    assert all(weight.isfinite().all() for weight in run.weights().values())


@pytest.mark.parametrize("mode", [name for name, mode in runs.MODES.items() if mode["kind"] == "sft"])
@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_sft_learns_and_stock_transformers_gets_the_same_loss_from_its_result(
    torch, scale, folder, saved, mode, name
):
    from tests.gpu import stock

    texts, words = [f"{text} is the same as ever" for text in runs.texts(20, 3)], models.tokenizer()
    settings = runs.recipe(runs.MODES[mode], scale, saved(name), max_steps=12, learning_rate=0.01)
    run = runs.train(folder, settings, [{"text": text} for text in texts], scale)
    before, after = run.history("eval_loss_before")[0], run.history("eval_loss")[12]
    assert after < 0.8 * before
    held_out, _ = runs.split(len(texts), settings)
    rows = [words(texts[number] + words.eos_token)["input_ids"] for number in held_out]
    assert stock.loss(stock.tuned_model(settings, run.output), rows) == pytest.approx(after, rel=0.05)


@pytest.fixture
def repeatable(torch):
    """Some of CUDA's kernels add in an order that varies, which would hide a small fault of a resume."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    torch.use_deterministic_algorithms(True, warn_only=True)
    with sdpa_kernel(SDPBackend.MATH):
        yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("mode", MAIN_MODES)
@pytest.mark.usefixtures("repeatable")
def test_a_run_that_is_stopped_and_resumed_ends_with_the_same_weights(torch, scale, folder, saved, mode):
    from torch.optim.optimizer import register_optimizer_step_post_hook

    # Dropout makes the GPU's random state matter.
    settings, steps = (
        runs.recipe(runs.MODES[mode], scale, saved("llama", attention_dropout=0.2), **SHORT),
        itertools.count(1),
    )

    def stop(*_):
        if next(steps) == 2:
            signal.raise_signal(signal.SIGTERM)

    with register_optimizer_step_post_hook(stop):
        runs.train(folder / "stopped", settings, chats(settings), scale, expect=128 + signal.SIGTERM)
    resumed, whole = (
        runs.train(folder / name, settings, chats(settings), scale) for name in ("stopped", "whole")
    )
    assert "resuming after step 2" in resumed.log
    assert resumed.history("grad_norm") == whole.history("grad_norm")
    torch.testing.assert_close(resumed.weights(), whole.weights(), atol=0, rtol=0)
