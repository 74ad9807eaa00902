"""Commands beside a job on `local`, under the real bootstrap and agent."""

import contextlib

import psutil
import pytest
from cryptography.fernet import Fernet

from dayfly.errors import DayflyError
from dayfly.record.mailbox import Exec, Mailbox, Request
from dayfly.stacks.commands.requests import replies
from tests.harness import Heard, executed, wait_for
from tests.trainer.test_agent import started

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workdir")]


@pytest.fixture
def job(monkeypatch):
    monkeypatch.setenv("TOKEN", "hush-hush")
    job = started("echo ready; until [ -e go ]; do sleep 0.1; done", secrets=["TOKEN"], env={"LR": "3e-4"})
    yield job
    job.destroy()


def sleeping(job):
    """A command that has begun, and its process."""
    action = Exec(argv=("bash", "-c", "echo $$; exec sleep 600"), node=0)
    answers = replies(job.record, job.request, job.key, action, Heard())
    return answers, psutil.Process(int(next(reply.stdout for reply in answers if reply.stdout)))


def test_a_command_has_the_jobs_environment_and_its_output_and_code_come_back_without_secrets(job):
    script = 'echo "$LR $TOKEN [$0] ${PWD##*/}"; printf "\\377\\0"; [[ $(which python) = $VIRTUAL_ENV/* ]]'
    script += " && printf $TOKEN | base64 >&2; exit 7"
    out, err, code = executed(job.record, job.key, "bash", "-c", script, "a $b")
    assert (out, code) == (b"3e-4 *** [a $b] work\n\xff\0", 7)
    assert err.startswith(b"***")
    assert executed(job.record, job.key, "no-such", "hush-hush")[1:] == (
        b"dayfly: line 1: exec: no-such: not found\n",
        127,
    )
    assert executed(job.record, job.key, "head", "-c", "20000000", "/dev/zero")[0] == bytes(20_000_000)
    wait_for(lambda: "exec 3 exited with code 0" in job.log())
    assert ": no-such '***'\n" in job.log() and "hush" not in job.log()
    assert not [one for one in job.record.store.objects("runs") if one["path"].endswith(".reply")]


def test_only_a_request_that_was_made_with_the_key_for_this_very_place_is_carried_out(job):
    store, action = job.record.store, Exec(argv=("bash", "-c", "echo >>count"), node=0)
    executed(job.record, job.key, *action.argv)
    first = job.record.key("attempts/1/requests/1.request")
    store.put(first.replace("1.request", "2.request"), store.get(first))
    forged = Mailbox(job.record, 1, Fernet.generate_key().decode())
    for number in (2, forged.send(Request(sender=None, action=action))):
        forged.renew(number)
    abandoned = Mailbox(job.record, 1, job.key)
    abandoned.send(Request(sender=None, action=action))
    assert executed(job.record, job.key, "cat", "count")[0] == b"\n"
    wait_for(lambda: job.log().count("it was not made with the run's key") == 2)


def test_a_command_ends_with_its_sender_and_holds_up_no_teardown(job):
    answers, process = sleeping(job)
    answers.close()
    wait_for(lambda: not process.is_running())
    answers, process = sleeping(job)
    with contextlib.suppress(DayflyError):  # the job may end before its reply is sent
        executed(job.record, job.key, "touch", "go")
    with pytest.raises(DayflyError, match="the job has ended"):
        list(answers)
    assert job.watch().status == "succeeded"
    assert not process.is_running()
