"""Memory and speed, on random models of real size."""

import functools
import gc
import shutil

import pytest

from dayfly.market.cost import GB
from dayfly.plan import architecture, vram
from tests.gpu import models, runs

USABLE = 0.93  # of a card's nominal size, which is what the estimate is given in
STOCK_NEEDS = 2.5  # times dayfly's estimate, at a guess: it keeps all logits, and LoRA's inputs in fp32
WARM_UP_STEPS = 3


def estimate_gb(sizes, settings):
    return vram.estimate(architecture.read(sizes), settings).gb


def card_gb(torch):
    return torch.cuda.mem_get_info()[1] / GB


def measured(torch, action):
    """Its result, and its peak in GB: of tensors, and of all that it took from the card."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    result = action()
    free, total = torch.cuda.mem_get_info()
    outside_torch = total - free - torch.cuda.memory_reserved()  # the context, and the libraries' own
    return (
        result,
        torch.cuda.max_memory_allocated() / GB,
        (torch.cuda.max_memory_reserved() + outside_torch) / GB,
    )


def assert_holds(estimate, peak):
    assert peak <= estimate * USABLE, "a card of the estimated size would be too small"
    assert estimate <= 2 * peak + 2, "the estimate would rent far too large a card"


@pytest.fixture(scope="module")
def small(tmp_path_factory, scale, _torch):
    folder = tmp_path_factory.mktemp("small")
    yield models.save(folder, scale.small[1], scale.device)
    shutil.rmtree(folder)


def test_dayfly_beside_stock_transformers_and_peft(torch, scale, folder, figure):
    """Plain text of one length is dayfly's worst case: there is no padding, and every token has a label."""
    from tests.gpu import stock

    steps, length = WARM_UP_STEPS + scale.timed_steps, scale.length
    given = {"max_steps": steps, "max_length": length}
    choices = [
        (
            name,
            sizes,
            runs.recipe(runs.MODES["sft lora"], scale, str(folder / "model"), **given, batch_size=rows),
        )
        for name, sizes in scale.large
        for rows in (4, 2)
    ]
    fitting = (one for one in choices if STOCK_NEEDS * estimate_gb(*one[1:]) <= card_gb(torch))
    name, sizes, settings = next(fitting, choices[-1])
    models.save(settings.model, sizes, scale.device)
    texts, rows, words = runs.texts(80, length - 1), settings.batch_size, models.tokenizer()
    _, order = runs.split(len(texts), settings)
    batches = [
        words([texts[n] + words.eos_token for n in order.batch(step * rows, rows)])["input_ids"]
        for step in range(steps)
    ]
    timed_tokens, case = scale.timed_steps * rows * length, f"{name}, LoRA, {rows} rows of {length:,} tokens"

    data = [{"text": text} for text in texts]
    run, _, peak = measured(torch, lambda: runs.train(folder, settings, data, scale))
    tokens, speeds, estimate = (
        run.history("tokens"),
        run.history("tokens_per_second"),
        estimate_gb(sizes, settings),
    )
    ours = timed_tokens / (tokens[steps] / speeds[steps] - tokens[WARM_UP_STEPS] / speeds[WARM_UP_STEPS])
    figure(f"{case}: dayfly", f"{ours:,.0f} tokens a second, {peak:.1f} GB against an estimate of {estimate}")

    (losses, times), _, stock_peak = measured(
        torch, lambda: stock.train_lora(settings, batches, scale.device)
    )
    theirs = timed_tokens / (times[-1] - times[WARM_UP_STEPS - 1])
    compared = f"dayfly is {ours / theirs:.2f} times as fast"
    figure(
        f"{case}: transformers and peft", f"{theirs:,.0f} tokens a second, {stock_peak:.1f} GB; {compared}"
    )

    assert tokens[steps] == sum(len(row) for batch in batches for row in batch)
    assert run.history("loss")[1] == pytest.approx(losses[0], rel=0.005)  # the adapter starts at zero
    assert_holds(estimate, peak)


@pytest.mark.parametrize(
    ("mode", "checkpointing"),
    [*((mode, False) for mode in runs.MODES), ("sft lora", True), ("sft full", True), ("grpo qlora", True)],
)
def test_the_memory_estimate_holds(torch, scale, folder, small, figure, mode, checkpointing):
    """The rows are all as long as they may be. The second step has the optimizer's state beside its own."""
    name, sizes = scale.small
    given = {"max_steps": 2, "max_length": scale.length, "gradient_checkpointing": checkpointing}
    choices = [runs.recipe(runs.MODES[mode], scale, small, **given, batch_size=rows) for rows in (4, 2, 1)]
    settings = next((one for one in choices if estimate_gb(sizes, one) <= card_gb(torch)), choices[-1])
    # A text gets an end token, and a prompt gets some tokens of the template.
    column, length = ("text", scale.length - 1) if settings.kind == "sft" else ("prompt", scale.length - 20)
    data = [{column: text} for text in runs.texts(100, length)]
    if settings.kind == "dpo":
        data = runs.chats("dpo", map(str, range(100)), runs.texts(100, scale.length))

    _, tensors, peak = measured(torch, lambda: runs.train(folder, settings, data, scale))
    estimate, kind = estimate_gb(sizes, settings), f"{mode}, checkpointing" if checkpointing else mode
    case = f"{name}, {kind}, {settings.batch_size} rows of {scale.length:,} tokens"
    figure(case, f"{peak:.1f} GB, of which {tensors:.1f} are tensors, against an estimate of {estimate}")
    assert_holds(estimate, peak)


def test_a_run_that_is_out_of_memory_goes_on_with_fewer_rows(torch, scale, folder, small, figure):
    """The limit is torch's own, which the recipe does not see when it chooses its micro batch."""
    given = {"max_steps": 2, "max_length": scale.length, "gradient_checkpointing": False}
    data, found, peaks = [{"text": text} for text in runs.texts(20, scale.length - 1)], {}, {}
    for rows in (1, 4):
        settings = runs.recipe(runs.MODES["sft lora"], scale, small, **given, micro_batch_size=rows)
        action = functools.partial(runs.train, folder / str(rows), settings, data, scale)
        found[rows], peaks[rows], _ = measured(torch, action)
    limit = (peaks[1] + peaks[4]) / 2
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(limit / card_gb(torch))
    try:
        limited = runs.train(folder / "limited", settings, data, scale)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    said = [line for line in limited.log.splitlines() if line.startswith("out of memory")]
    assert said and "out of memory" not in found[4].log
    figure(f"{scale.small[0]}, LoRA, limited to {limit:.1f} GB", said[-1])
    for name in ("loss", "grad_norm"):
        assert limited.history(name) == pytest.approx(found[4].history(name), rel=0.05)
