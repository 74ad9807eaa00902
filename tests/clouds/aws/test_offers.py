"""Prices and bad specs. None of this may need an account."""

import dataclasses
from decimal import Decimal

import pytest

from dayfly.components.aws import offers, volume
from dayfly.errors import NoOfferError, UsageError
from dayfly.market import catalog
from dayfly.record.formats import File, Input
from dayfly.spec.load import load
from dayfly.spec.model import Location
from dayfly.stacks.prepare.plan import make_plan
from dayfly.stacks.prepare.providers import job_request

pytestmark = pytest.mark.usefixtures("workdir")
KEY = "arn:aws:kms:us-east-1:111122223333:key/1234abcd"
STORAGE = {"url": "s3://bucket/team", "region": "us-west-2"}


def plan(options=None, **changes):
    job = {"provider": "aws", "gpu": "L4", "storage": STORAGE, "run": "true"}
    return make_plan(load(job | {"options": {"aws": options or {}}} | changes))


@pytest.mark.parametrize(
    ("gpu", "type", "usd"),
    [
        ("L4", "g6.xlarge", "0.8048"),
        ("A10G", "g5.xlarge", "1.006"),
        ("L40S", "g6e.xlarge", "1.861"),
        ("A100:8", "p4d.24xlarge", "21.9576"),
        ("H100", "p5.4xlarge", "6.88"),
        ("H100:8", "p5.48xlarge", "55.04"),
        ("H200:8", "p5en.48xlarge", "63.296"),
        ("B200:8", "p6-b200.48xlarge", "113.9328"),
    ],
)
def test_each_gpu_gets_its_cheapest_instance_type_at_the_whole_machines_price(gpu, type, usd):
    offer = plan(gpu=gpu).offers[0]
    assert (offer.instance_type, round(offer.rates["compute"], 4)) == (type, Decimal(usd))


def test_every_region_in_the_catalog_has_a_volume_price():
    assert {row.region for row in catalog.listings("aws")} == set(volume.USD_GB_MONTH)


def test_the_buckets_region_comes_first_and_others_pay_for_their_outputs():
    near, far = plan().offers[:2]
    assert (near.region, near.egress_usd_gb, far.egress_usd_gb) == ("us-west-2", 0, Decimal("0.02"))
    assert "each GB of outputs costs $0.02" in " ".join(plan(regions=["us-east-1"]).terms.notes)


def test_a_large_disk_counts_in_the_estimate_and_against_the_price_limit():
    assert plan(limits={"price": 1}).cost.hourly_usd == Decimal("0.8208")
    assert plan(disk="2000GB").cost.hourly_usd == Decimal("1.0440")
    with pytest.raises(NoOfferError, match=r"\$1.04.*limits.price"):
        plan(disk="2000GB", limits={"price": 1})


def test_a_private_subnet_has_no_address_to_pay_for():
    private = plan({"subnet": "subnet-12345678", "public_ip": "false"}, regions=["us-east-1"])
    assert set(private.offers[0].rates) == {"compute", "volume"}


@pytest.mark.parametrize(("gpu", "usd"), [("T4", "0.526"), ("H100", "6.88")])
def test_spot_with_no_known_price_is_offered_at_its_upper_bound_and_says_so(gpu, usd):
    priced = plan(gpu=gpu, market="spot")
    offer = priced.offers[0]
    assert (offer.region, offer.rates["compute"], offer.price_date) == ("us-west-2", Decimal(usd), None)
    assert "no spot price below the on-demand price" in " ".join(priced.terms.notes)


def test_an_instance_type_can_be_chosen_among_those_with_the_gpu():
    assert {offer.instance_type for offer in plan({"instance_type": "g6.2xlarge"}).offers} == {"g6.2xlarge"}
    with pytest.raises(NoOfferError, match="`g6.xlarge`"):
        plan({"instance_type": "g5.xlarge"})


@pytest.mark.parametrize(
    ("options", "changes", "message"),
    [
        ({"subnet": "my-subnet"}, {}, "subnet-0123456789abcdef0"),
        ({"subnet": "subnet-12345678"}, {}, "Name that region alone"),
        ({"host_image": "ami-12345678"}, {"regions": ["us-east-1", "us-east-2"]}, "Name that region alone"),
        ({"kms_key": "alias/mine"}, {}, "key's ARN"),
        ({"kms_key": KEY}, {"regions": ["us-east-2"]}, "kms_key is in us-east-1"),
        ({"public_ip": False}, {}, "NAT gateway"),
        ({"reservation": "cr-12345678"}, {}, "Name it in `instance_type`"),
        (
            {"reservation": "cr-12345678", "instance_type": "g6.xlarge"},
            {"regions": ["us-east-1"], "market": "spot"},
            "cannot use a reservation",
        ),
        ({"ssh_cidr": "10.0.0.0/8"}, {}, "needs both"),
        ({}, {"market": "flex-start"}, "no flex-start machines"),
        ({}, {"storage": "gs://bucket"}, "cannot log in to storage"),
        ({}, {"tags": {"team": "r&d"}}, "the tag `team`"),
        ({}, {"tags": {"AWS:owner": "me"}}, "the tag `AWS:owner`"),
        ({}, {"tags": {"team": "a", "Team": "b"}}, "the tag `Team`"),
        ({}, {"tags": {f"tag{n}": "" for n in range(44)}}, "room for 43 tags"),
    ],
)
def test_what_aws_would_refuse_is_refused_before_anything_is_made(options, changes, message):
    with pytest.raises(UsageError, match=message):
        plan(options, **changes)


def test_inputs_from_another_region_are_priced_by_the_sending_one():
    need = job_request(plan().spec, "aws")
    source = Location(url="s3://data/set", region="ap-northeast-1")
    large = Input(name="data", source=source, single=True, files=[File(path="data", bytes=100 * 2**30)])
    found = offers.offers(dataclasses.replace(need, inputs=(large,)))
    assert {(offer.region == source.region, offer.staging_usd) for offer in found} == {(True, 0), (False, 9)}
