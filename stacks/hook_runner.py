"""The command of a hook's resource. Pulumi keeps what it prints, so it prints only how a hook failed."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from dayfly.errors import DayflyError
from dayfly.record.redact import Redactor
from dayfly.record.run_record import CANCEL, RunRecord
from dayfly.record.store import Store
from dayfly.spec.token_patterns import is_credential
from dayfly.spec.units import format_duration
from dayfly.stacks import hooks
from dayfly.stacks.hooks import Call, HookResult

_GRACE_SECONDS, _TAIL_BYTES, _TAIL_LINES = 3, 8192, 10
_CREDENTIAL = re.compile("KEY|TOKEN|SECRET|PASS|WEBHOOK", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def main() -> str | None:
    """What went wrong, if anything."""
    call, stop = Call.model_validate_json(sys.stdin.buffer.read()), threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # the hook's own session gets none of them
        signal.signal(number, lambda *_: stop.set())
    try:
        return perform(call, stop)
    except DayflyError as error:
        return f"the {call.name} hook did not run: {error}"


def perform(call: Call, stop: threading.Event) -> str | None:
    record, receipt = RunRecord(Store(call.storage), call.run_id), None
    if call.name == "after_teardown":
        if (receipt := record.final_receipt()) is None:
            return "the after_teardown hook did not run: the run has no receipt"
    elif earlier := record.read(hooks.result_key(call.name), HookResult):
        # Pulumi repeats a create that failed, or that it was killed before it could record.
        again = "It runs once a run. Change the job, or name its `Run` in `pulumi up --replace`."
        return f"{hooks.failure_text(call.name, earlier)}\n{again}" if earlier.problem else None
    else:
        threading.Thread(target=_stop_on_cancel, args=(record, stop), daemon=True).start()
    try:
        result = _run(call, receipt.model_dump_json() if receipt else None, stop)
    except (DayflyError, OSError) as error:
        result = HookResult(problem="could not start", last_lines=tuple(str(error).splitlines()))
    if result is None:
        return f"the {call.name} hook was interrupted"
    with contextlib.suppress(DayflyError):  # a hook that worked must not be reported as one that did not
        record.write(hooks.result_key(call.name), result)
    return hooks.failure_text(call.name, result) if result.problem else None


def _stop_on_cancel(record: RunRecord, stop: threading.Event) -> None:
    """A teardown waits for the stack's lock, which the update holds for as long as the hook runs."""
    while not stop.wait(1):
        with contextlib.suppress(DayflyError):
            if record.has(CANCEL):
                stop.set()


def _run(call: Call, receipt: str | None, stop: threading.Event) -> HookResult | None:
    """None if `stop` cut it short."""
    if call.script is None:
        return HookResult(problem="did not run: this computer did not open the run with that hook")
    limit, env = hooks.time_limit(), os.environ | {"DAYFLY_RUN_ID": call.run_id}
    env.pop("DAYFLY_RECEIPT", None)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        script, given, empty = (Path(scratch, name) for name in (call.name, "receipt.json", "workdir"))
        script.write_text(call.script, "utf-8")
        given.write_text(f"{receipt}\n" if receipt else "", "utf-8")
        empty.mkdir()
        if receipt:
            env["DAYFLY_RECEIPT"] = str(given)
        with given.open("rb") as stdin:
            process = subprocess.Popen(
                ["bash", "-e", "-o", "pipefail", script],
                cwd=call.workdir if Path(call.workdir).is_dir() else empty,
                env=env,
                bufsize=0,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that all that it starts can be stopped with it
            )
        tail, give_up = _Tail(process, _redactor(call)), time.monotonic() + limit
        while (code := process.poll()) is None and time.monotonic() < give_up and not stop.is_set():
            time.sleep(0.05)
        if code is None:
            _end(process)
    if code == 0:
        return HookResult()
    if code is not None:
        problem = f"exited with code {code}" if code > 0 else f"was killed by signal {-code}"
    elif stop.is_set():
        return None
    else:
        problem = f"was stopped after {format_duration(limit)} ({hooks.TIMEOUT} sets the limit)"
    return HookResult(problem=problem, last_lines=tail.lines())


def _end(process: subprocess.Popen[bytes]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(OSError):
            os.killpg(process.pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)


def _redactor(call: Call) -> Redactor:
    """Unlike the job, a hook also sees the launcher's own credentials."""
    return Redactor(
        value
        for name, value in os.environ.items()
        if name in call.secrets
        or re.match(r"DAYFLY_\w+_SECRET_", name)  # from an env file, or typed in `env`
        or ((_CREDENTIAL.search(name) or is_credential(name, value)) and len(value) >= 8)
    )


class _Tail:
    """The end of a process's output, masked before it is cut."""

    def __init__(self, process: subprocess.Popen[bytes], redactor: Redactor) -> None:
        self.data, self.redactor = b"", redactor
        self.reader = threading.Thread(target=self._read, args=(process, redactor), daemon=True)
        self.reader.start()

    def _read(self, process: subprocess.Popen[bytes], redactor: Redactor) -> None:
        assert process.stdout
        with process.stdout as pipe:
            while piece := pipe.read(2**16):
                self.data = (self.data + redactor.feed(piece))[-_TAIL_BYTES:]
        self.data += redactor.flush()

    def lines(self) -> tuple[str, ...]:
        self.reader.join(_GRACE_SECONDS)  # something that it left in the background may hold the pipe
        text = self.redactor.text(_COLOUR.sub("", self.data.decode(errors="replace")))  # it may rejoin one
        return tuple(line for line in text.splitlines() if line.strip())[-_TAIL_LINES:]


if __name__ == "__main__":
    sys.exit(main())
