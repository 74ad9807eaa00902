import os
import select
import subprocess
import sys

import pytest

from dayfly.trainer.agent.job import processes, supervisor

THREADED = """
import os, signal, threading, time
signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"S"))
for _ in range(30):
    threading.Thread(target=time.sleep, args=(600,)).start()
os.write(1, b"R")
time.sleep(600)
"""
BLOCKING = """
import os, signal, threading, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
def serve():
    while signal.sigwait([signal.SIGTERM]):
        os.write(1, b"S")
threading.Thread(target=serve).start()
os.write(1, b"R")
time.sleep(600)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can signal one thread of another process")
@pytest.mark.parametrize("script", [THREADED, BLOCKING], ids=["handler", "sigwait"])
def test_a_job_with_threads_hears_the_sigterm_that_came_while_it_was_held(tmp_path, script):
    command = [sys.executable, supervisor.__file__, sys.executable, "-c", script]
    env = os.environ | {"DAYFLY_CHECKPOINT_DIR": str(tmp_path)}
    with subprocess.Popen(command, env=env, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.read(1) == b"R"
        for _ in range(8):
            with processes.frozen(str(tmp_path)) as held:
                job.stdin.write(b"T")
                processes.await_sigterm(held)
            assert held and select.select([job.stdout], [], [], 20)[0] and job.stdout.read(1) == b"S"
