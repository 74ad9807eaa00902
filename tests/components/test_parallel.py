import subprocess
import sys
import threading

import pytest

from dayfly.components.parallel import ParallelReads, failure_note
from dayfly.errors import UsageError


def test_reads_run_at_once():
    reads, meeting = ParallelReads(60), threading.Barrier(8, timeout=50)
    learnt, failed = reads.results({region: reads.start(meeting.wait) for region in range(8)})
    assert (sorted(learnt.values()), failed) == (list(range(8)), {})


def test_an_answer_of_the_wrong_shape_is_a_note():
    reads = ParallelReads(60)
    answers = {"east": {"price": 1}, "west": {}, "north": None}
    learnt, failed = reads.results({k: reads.start(lambda a: a["price"], a) for k, a in answers.items()})
    assert learnt == {"east": 1}
    assert next(failure_note("no price for", failed)).startswith(
        "no price for west, north: the answer could not"
    )


def test_a_wrong_login_is_not_passed_over():
    def log_in():
        raise UsageError("wrong key")

    reads = ParallelReads(60)
    with pytest.raises(UsageError):
        reads.results({"east": reads.start(log_in)})


def test_a_read_that_hangs_holds_up_neither_the_answer_nor_the_exit():
    program = """
import time
from dayfly.components.parallel import ParallelReads
reads = ParallelReads(0.1)
print(reads.results({"east": reads.start(time.sleep, 3600)})[1]["east"].what)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert done.stdout == "no answer in 0.1 seconds\n"
