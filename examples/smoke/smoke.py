"""Proves the whole path on a real account, under a budget of $0.60: `python smoke.py PROVIDER [FLAGS]`.

FLAGS go to `dayfly check` and `dayfly up`, like `--storage s3://bucket`. Only the machine itself is there to
end its bill until that is seen to work.
"""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dayfly.record import formats, stores
from dayfly.stacks.attempts import status

JOB = str(Path(__file__).with_name("job.yaml"))
END_SECONDS = 900  # GPU machines take minutes to go after their bill has ended


def dayfly(*arguments: str) -> str:
    done = subprocess.run([sys.executable, "-m", "dayfly.cli", *arguments], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}FAILED: `dayfly {arguments[0]}` exited with {done.returncode}")
    return done.stdout


def expect(holds: bool, claim: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {claim}")
    print(f"ok: {claim}")


def wait_unattended(run: str) -> None:
    record = stores.find(run)
    request, finished = record.requests()[-1], None
    while True:
        state, observed = status.observe(record)
        finished = finished or (state.attempts[-1].result and time.monotonic())
        gone = observed is None or observed.state == "gone"
        if (
            gone
            or formats.now() > request.deadline
            or (finished and time.monotonic() > finished + END_SECONDS)
        ):
            return expect(gone, "the machine ended its own bill")
        time.sleep(5)


def main(provider: str, *flags: str) -> None:
    os.environ["SMOKE_SECRET"] = secrets.token_hex(8)
    job = [JOB, "--provider", provider, *flags]
    print(dayfly("check", *job), end="")
    run = f"smoke-{secrets.token_hex(3)}"
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit("FAILED: interrupted"))
    try:
        dayfly("up", *job, "--stack", run, "--yes")
        wait_unattended(run)
    finally:
        print(dayfly("destroy", run), end="")
    expect(json.loads(dayfly("status", run, "--json"))["status"] == "succeeded", "the job succeeded")
    expect("the secret is ***" in dayfly("logs", run), "the secret arrived and is hidden in the log")
    with tempfile.TemporaryDirectory() as folder:
        dayfly("fetch", run, folder)
        expect(
            "GPU 0" in Path(folder, "gpus.txt").read_text(), "the job saw a GPU, and its artifact came back"
        )


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
