"""A hold, a command and a retry on a booted machine, which has only its own rights to the store."""

from tests.harness import executed, retried, until_held, wait_for

JOB = {"run": "echo 10 >step; exit 3", "limits": {"hold": "1h"}}


def check(run, billing):
    run.launch()
    assert until_held(run.record).exit_code == 3
    assert executed(run.record, run.key, "cat", "step") == (b"10\n", b"", 0)
    retried(run.record, run.key, {"run": 'cp step "$DAYFLY_OUTPUT_DIR/model"'})
    wait_for(lambda: not billing())
    receipt = run.watch()
    assert (receipt.status, len(receipt.attempts), receipt.leftovers) == ("succeeded", 1, ())
    assert [artifact.path for artifact in receipt.artifacts] == ["model", "workdir/step"]
