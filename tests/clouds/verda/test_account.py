"""Logging in, and `dayfly check`."""

import math
from decimal import Decimal

import pytest

from dayfly.components.verda.api import Api
from dayfly.components.verda.provider import PROVIDER
from dayfly.components.verda.wire import Balance, Named
from dayfly.errors import ProviderError, UsageError
from dayfly.spec.model import JobSpec
from dayfly.stacks.prepare.providers import job_request
from dayfly.stacks.reporter import Clock

pytestmark = pytest.mark.usefixtures("skipping_clock")


def check():
    return {finding.topic: finding for finding in PROVIDER.check(None, None)}


def balance():
    return Api.launcher().one("balance", Balance).amount


def grants(cloud):
    return [request.json()["grant_type"] for request in cloud.server.seen("POST", "token")]


def test_a_token_is_reused_then_refreshed_and_then_replaced_by_a_new_login(cloud):
    assert (balance(), balance(), grants(cloud)) == (1000, 1000, ["client_credentials"])
    Clock().sleep(3601)
    assert (balance(), grants(cloud)[1:]) == (1000, ["refresh_token"])
    Clock().sleep(3601)
    cloud.front.refresh_tokens.clear()
    assert (balance(), grants(cloud)[2:]) == (1000, ["refresh_token", "client_credentials"])


def test_a_rate_limit_is_waited_out_but_not_for_ever(cloud):
    cloud.front.limits["project"] = 1
    assert (balance(), balance()) == (1000, 1000)
    assert [request.status for request in cloud.server.seen("GET")] == [200, 429, 200]
    cloud.fault("GET", "balance", 429, headers={"Retry-After": 86400}, times=math.inf)
    started = Clock().now()
    with pytest.raises(ProviderError, match="429"):
        balance()
    assert (Clock().now() - started).total_seconds() < 600


def test_a_paged_list_is_read_to_its_end_unless_it_changes_meanwhile(cloud):
    cloud.scripts |= {str(n): {"id": str(n), "name": "old"} for n in range(250)}
    assert len({script.id for script in Api.launcher().every("scripts", Named)}) == 250
    cloud.server.fault(
        "GET", "scripts", 200, [], headers={"X-Total-Count": 249}, when=lambda r: r.query.get("page") == "3"
    )
    with pytest.raises(ProviderError, match="changed while it was read"):
        Api.launcher().every("scripts", Named)


def test_check_proves_login_key_stock_price_and_balance_and_changes_nothing(cloud, monkeypatch):
    monkeypatch.setenv("VERDA_SSH_KEY_ID", cloud.add_key("laptop", "ssh-ed25519 AAAA"))
    found = check()
    assert all(
        found[topic].ok for topic in ("credentials", "ssh key", "stock", "balance", "machine credentials")
    )
    assert "H100:8 ($20.97 spot)" in found["stock"].detail and "B300" not in found["stock"].detail
    assert {request.path for request in cloud.server.requests if request.method != "GET"} == {
        "/v1/oauth2/token"
    }


@pytest.mark.parametrize(
    ("variable", "value", "topic", "said"),
    [
        ("VERDA_CLIENT_SECRET", "wrong-secret", "credentials", "Verda rejected VERDA_CLIENT_ID"),
        ("VERDA_CLIENT_SECRET", "dc_0123456789abcdef", "credentials", "holds an inference key"),
        ("VERDA_CLIENT_SECRET", " ", "credentials", "only one of"),
        (
            "DAYFLY_MACHINE_VERDA_CLIENT_SECRET",
            "wrong-secret",
            "machine credentials",
            "rejected DAYFLY_MACHINE",
        ),
        ("DAYFLY_MACHINE_VERDA_CLIENT_SECRET", None, "machine credentials", "is the launcher's credential"),
        ("VERDA_SSH_KEY_ID", "laptop", "ssh key", "a key's name, not its id"),
        ("VERDA_SSH_KEY_ID", "desktop", "ssh key", "not the id of an ssh key"),
    ],
)
def test_a_wrong_setting_fails_check_and_stops_a_launch(
    cloud, rehearse, monkeypatch, variable, value, topic, said
):
    key_id = cloud.add_key("laptop", "ssh-ed25519 AAAA")
    monkeypatch.setenv(variable, value or cloud.launcher[1])
    finding = check()[topic]
    assert finding.ok is False and said in finding.detail
    assert (key_id in finding.remedy) == (topic == "ssh key")
    with pytest.raises(UsageError, match=said) as raised:
        rehearse()
    assert not any(secret in str(raised.value) for secret in ("wrong-secret", "dc_0", cloud.launcher[1]))


def test_a_balance_under_the_prepaid_step_stops_a_launch(cloud, rehearse):
    cloud.balance, cloud.currency = Decimal("0.50"), "eur"
    with pytest.raises(UsageError, match="0.50 EUR"):
        rehearse()


def test_a_change_in_the_journals_form_stops_no_launch(cloud, rehearse):
    cloud.server.fault("GET", "journal", 200, {"events": []}, times=math.inf)
    assert len(rehearse().launch().attempts) == 1


def test_a_machine_credential_of_another_project_rents_nothing(cloud, rehearse, monkeypatch):
    earlier = rehearse()
    for part, value in zip(("ID", "SECRET"), cloud.front.new_credential(foreign=True), strict=True):
        monkeypatch.setenv(f"DAYFLY_MACHINE_VERDA_CLIENT_{part}", value)
    assert (earlier.watch().reason, cloud.instances.ever, cloud.contents()) == (
        "credentials_rejected",
        {},
        {},
    )


def test_no_preview_counts_on_a_machine_credential_that_is_wrong(cloud, job, monkeypatch):
    request = job_request(JobSpec.model_validate(job), "verda")
    assert all(offer.ends_itself for offer in PROVIDER.offers(request))
    monkeypatch.setenv("DAYFLY_MACHINE_VERDA_CLIENT_SECRET", "wrong-secret")
    with pytest.raises(UsageError, match="rejected DAYFLY_MACHINE_VERDA"):
        PROVIDER.offers(request)


@pytest.mark.slow
def test_another_projects_credential_cannot_declare_a_run_clean(cloud, rehearse, monkeypatch):
    def log_in(foreign):
        for part, value in zip(("ID", "SECRET"), cloud.front.new_credential(foreign), strict=True):
            monkeypatch.setenv(f"VERDA_CLIENT_{part}", value)

    run = rehearse()
    run.launch()
    log_in(foreign=True)
    (leftover,) = run.destroy().leftovers
    assert "another Verda project" in leftover.why
    log_in(foreign=False)
    assert (run.destroy().leftovers, cloud.contents()) == ((), {})
