"""What reaches a webhook, and what a faulty one does to the sender."""

import json
import re

import pytest

from dayfly.notify import message, webhook
from dayfly.record.run_record import RunRecord
from dayfly.record.store import Store
from dayfly.spec.model import Location
from tests.notify.webhooks import TOKEN, Webhook, discord, slack
from tests.trainer.machine import OLD

HOSTILE = (
    "@everyone @here <!channel> <@U1> <@&1> <@12> <https://x.example|docs> [docs](https://x.example) "
    "` *bold* ```\n# Title\n> quote \u202e &lt;!here&gt;"
)
BODY = {"text": "hello"}


def body_of(record=OLD, /, **fields):
    return message.of_run(record, OLD.final_receipt().model_copy(update=fields))


@pytest.mark.parametrize("vendor", [slack, discord])
def test_users_text_pings_nobody_and_stays_inside_code_spans(vendor):
    body = body_of(name=HOSTILE, detail=HOSTILE, tags={HOSTILE: "x"}, metrics={HOSTILE: 1.0}, record=HOSTILE)
    with Webhook(vendor) as hook:
        assert webhook.post(hook.address, body) is None
    (shown,) = hook.shown
    assert hook.pings == [] and shown.count("x.example") == 10 and "\u202e" not in shown
    assert not re.search(r"bold|Title|quote|docs|@|<", re.sub(r"`[^`\n]+`", "", shown))
    assert not re.search(r"@everyone|@here|<!|<@|<https|\]\(", json.dumps(body))


@pytest.mark.parametrize("vendor", [slack, discord])
def test_a_long_message_keeps_its_outcome_cost_command_and_record(vendor):
    long = "\N{GRINNING FACE}" * 5000
    body = body_of(name=long, detail=long, tags={"a": long}, metrics={long: 1.0}, record="/" + "r" * 500)
    with Webhook(vendor) as hook:
        assert webhook.post(hook.address, body) is None
    assert len(body["content"].encode("utf-16-le")) <= 4000
    assert re.search(r"(?s)`stored` \w+.*about \$\d.*Next: `dayfly .*Record: `/r{500}`", hook.shown[0])


@pytest.mark.parametrize(
    ("storage", "link"),
    [
        ({"url": "s3://b/a b"}, "https://s3.console.aws.amazon.com/s3/buckets/b?prefix=a%20b/runs/stored/"),
        ({"url": "gs://b"}, "https://console.cloud.google.com/storage/browser/b/runs/stored"),
        ({"url": "s3://b", "endpoint": "http://127.0.0.1:1"}, "s3://b/runs/stored"),
    ],
)
def test_the_link_opens_the_record_in_its_clouds_console_if_it_has_one(storage, link):
    record = RunRecord(Store(Location(**storage)), "stored")
    record._run = OLD.run
    body = body_of(record, record=record.url)
    assert body["link"] == link and link in body["content"] and record.url in body["content"]


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        pytest.param("hang", "did not answer", marks=pytest.mark.slow),
        pytest.param("drip", "did not answer", marks=pytest.mark.slow),
        ("close", "connection failed"),
        ((404, {}), "404"),
        ((302, {"Location": "/elsewhere"}), "redirect"),
        ((429, {"Retry-After": "3600"}), "429"),
    ],
)
def test_a_faulty_webhook_gets_one_request_and_is_described_without_its_address(hook, fault, why):
    hook.first = [fault]
    failure = webhook.post(hook.address, BODY, seconds=1.5 if fault in ("hang", "drip") else 60)
    assert why in failure.why and TOKEN not in failure.why and len(hook.requests) == 1
    assert failure.may_have_arrived == (fault in ("hang", "drip"))


def test_a_closed_port_is_described_without_its_address():
    with Webhook() as hook:
        pass
    assert webhook.post(hook.address, BODY) == webhook.Failure("it refused the connection")


def test_a_rate_limit_and_a_server_error_are_waited_out(hook, monkeypatch):
    pauses, hook.first = [], [(429, {"Retry-After": "1.5"}), (503, {})]
    monkeypatch.setattr(webhook.time, "sleep", pauses.append)
    assert webhook.post(hook.address, BODY, seconds=60) is None
    assert (hook.shown, pauses) == (["hello"], [1.5, 0.5])


def test_a_login_in_the_address_is_sent_as_basic_authentication(hook):
    assert webhook.post(hook.address.replace("//", "//me:p%40ss@") + "\n", BODY) is None
    assert hook.requests[0]["Authorization"] == "Basic bWU6cEBzcw=="
