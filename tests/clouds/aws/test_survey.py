"""What `dayfly reap` finds with no record."""

import math

import pytest

from dayfly.components.aws.provider import PROVIDER
from dayfly.errors import ProviderError, UsageError
from tests.clouds.aws.wire import Call, Refusal


def close(aws, *regions):
    answer = Refusal("UnauthorizedOperation", "explicit deny in a service control policy", 403).response(
        "ec2"
    )

    def there(request):
        call = Call.parse(request)
        return call.service == "ec2" and (not regions or call.region in regions)

    aws.server.fault("POST", "", answer.status, answer.body, times=math.inf, when=there)


def test_machines_and_lone_volumes_are_found_in_any_region_at_the_meters_price(aws, rehearse):
    far, lone = rehearse(regions=["eu-north-1"], market="spot"), rehearse(disk="500GB")
    far.launch()
    lone.launch()
    aws.vms[1].instance.block_device_mapping["/dev/sda1"].delete_on_termination = False
    aws.vms[1].guest.poweroff()
    aws.ec2.forget(aws.vms[1])
    found = PROVIDER.inventory().find_all(far.record.store.installation, [])
    assert [one.run_id for one in found] == [far.record.run_id, lone.record.run_id]
    billing = sum(item.hourly for item in aws.meter.items if item.stopped is None)
    assert round(sum(one.offer.hourly_usd for one in found), 6) == round(billing, 6)


def test_a_closed_region_is_passed_over_unless_a_run_used_it_or_all_are_closed(aws, rehearse):
    offer, inventory = rehearse(regions=["eu-north-1"]).plan.offers[0], PROVIDER.inventory()
    close(aws, "eu-north-1")
    assert inventory.find_all("0" * 12, []) == []
    with pytest.raises(ProviderError, match="eu-north-1"):
        inventory.find_all("0" * 12, [offer])
    close(aws)
    with pytest.raises(ProviderError):
        inventory.find_all("0" * 12, [])


def test_wrong_credentials_are_the_users_to_mend(aws, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with pytest.raises(UsageError, match="get_caller_identity"):
        PROVIDER.inventory().find_all("0" * 12, [])
