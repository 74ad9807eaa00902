"""Real training, reclaimed, ends with the weights of a run that never was."""

import contextlib
import re
import shutil
import zipfile

import pytest

from dayfly.errors import RecordError
from tests.harness import Rehearsal, wait_for
from tests.tools import MODEL, ROOT
from tests.trainer.test_agent import processes
from tests.trainer.test_snapshots import reclaim, stored

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workdir")]
ENV = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
# Dropout makes the random state matter.
SIZES = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "attention_dropout": 0.2,
}
# The attempts that are to be reclaimed must not finish first, and each save rests until a notice comes.
SLOW_STEPS = """
cd $VIRTUAL_ENV/lib/*/site-packages
[ $DAYFLY_ATTEMPT = 4 ] || echo "import os, time, torch.optim.optimizer as o; \
o.register_optimizer_step_post_hook(lambda *_, t=time, exists=os.path.exists: \
[t.sleep(0.2) for n in range(55) if n < 3 or not exists('$VIRTUAL_ENV/../reclaimed')])" >slow.pth
"""


def newest_step(job):
    with contextlib.suppress(RecordError):  # it was pruned between two reads
        found = (re.fullmatch(r"checkpoints/step-(\d+)\.pt", path) for path in stored(job))
        return max((int(one[1]) for one in found if one), default=0)
    return 0


def weights(receipt):
    with zipfile.ZipFile(receipt.artifacts[0].url) as archive:
        return archive.read("adapter_model.safetensors")


def test_the_recipe_reclaimed_three_times_ends_with_the_same_weights(workdir, home):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, local_files_only=True)
    tokenizer.save_pretrained("tiny")
    transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=len(tokenizer), **SIZES)
    ).save_pretrained("tiny")
    shutil.copy(ROOT / "examples" / "quickstart" / "tickets.jsonl", workdir)
    recipe = {"kind": "sft", "model": "tiny", "dataset": "tickets.jsonl", "max_steps": 50, "batch_size": 9}
    spec = {
        "provider": "local",
        "env": ENV,
        "recipe": recipe | {"checkpoint_seconds": 2, "learning_rate": 0.01},
    }

    job, control, reached = Rehearsal(spec | {"setup": SLOW_STEPS}), Rehearsal(spec, name="control"), 0
    control.launch()
    for notice in (True, False, True):
        job.launch()
        wait_for(lambda: newest_step(job) > reached or job.record.state().attempts[-1].result)  # noqa: B023
        assert newest_step(job) > reached, job.log()
        reclaim(job, notice)
        wait_for(lambda: not processes(home))
        reached = newest_step(job)
        assert not notice or f"hold the weights after step {reached}\n" in job.log()
    receipt = job.watch()
    reasons = [attempt.reason for attempt in receipt.attempts]
    assert reasons == ["provider_reclaimed", "machine_lost", "provider_reclaimed", None], job.log()
    assert job.log().count("resuming after step") == 3 and f"resuming after step {reached}\n" in job.log()
    undisturbed = control.watch()
    assert weights(receipt) == weights(undisturbed)
    untimed = dict.fromkeys(("tokens_per_second", "usd_per_million_tokens"))
    assert receipt.metrics | untimed == undisturbed.metrics | untimed
    assert receipt.metrics["eval_loss"] < receipt.metrics["eval_loss_before"]
