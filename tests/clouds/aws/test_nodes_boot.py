"""Two instances that boot their real user data, and meet through a bucket."""

import pytest

from tests.trainer.test_snapshots import stored


@pytest.mark.slow
def test_two_nodes_learn_their_addresses_store_one_snapshot_and_end_their_own_bills(aws, booter, rehearse):
    aws.booter = booter
    script = "r=$DAYFLY_NODE_RANK; echo rank $r of $DAYFLY_NODE_ADDRS | tee $DAYFLY_CHECKPOINT_DIR/step-1.r$r"
    (run := rehearse(nodes=2, run=script)).launch()
    for vm in aws.vms:
        vm.guest.wait()
    assert (aws.meter.billing(), aws.seen("TerminateInstances")) == ([], [])
    assert "[node 1] rank 1 of 127.0.1.1 127.0.1.2\n" in run.log() and "WARNING" not in run.log()
    assert sorted(stored(run)) == ["checkpoints/step-1.r0", "checkpoints/step-1.r1"]
    assert (run.watch().status, aws.contents()) == ("succeeded", [])
