"""What a user sees before anything is paid: offers, previews and `check`."""

from decimal import Decimal

import pytest

from dayfly.components.vast import search
from dayfly.components.vast.provider import PROVIDER
from dayfly.errors import NoOfferError, ProviderError, UsageError
from dayfly.market.gpus import GPUS
from dayfly.spec.load import load
from dayfly.stacks.commands import check
from dayfly.stacks.prepare.plan import make_plan
from tests.clouds.vast.emulator import Instance


@pytest.fixture
def plan(job):
    return lambda options=None, **changes: make_plan(
        load(job | changes | {"options": {"vast": options or {}}})
    )


def test_an_offer_is_a_country_at_a_price_that_covers_the_asks_just_behind_the_cheapest(cloud, plan):
    cloud.add(dph_base=3.0)
    assert [(offer.region, offer.rates) for offer in plan().offers] == [
        ("US", {"compute": Decimal("2.1"), "volume": Decimal("0.01")}),
        ("DE", {"compute": Decimal("2.4"), "volume": Decimal("0.01")}),
    ]
    assert [offer.hourly_usd for offer in plan(limits={"price": "2.05"}).offers] == [Decimal("2.01")]


def test_a_large_disk_and_the_traffic_are_in_the_price(plan):
    (offer,) = plan(disk="2000GB", regions=["de", "us-east-1"]).offers
    assert (offer.region, offer.hourly_usd, offer.egress_usd_gb) == ("DE", Decimal("2.9"), Decimal("0.004"))


@pytest.mark.parametrize(
    ("gpu", "chosen", "compute"),
    [("A100-40GB", "A100-40GB", "0.7"), ("A100-80GB", "A100-80GB", "1.1"), ("24GB+", "RTX 4090", "0.4")],
)
def test_gpus_are_told_apart_by_name_and_memory(plan, gpu, chosen, compute):
    assert [(offer.gpu, offer.rates["compute"]) for offer in plan(gpu=gpu).offers] == [
        (chosen, Decimal(compute))
    ]


def test_every_nvidia_gpu_has_a_name_on_vast():
    assert set(search.NAMES) == {gpu.name for gpu in GPUS.values() if gpu.vendor == "nvidia"}


@pytest.mark.parametrize(
    ("host", "asked", "said"),
    [
        ({"reliability": 0.9}, {}, "reliability of 0.98.*\n.*options.vast.reliability"),
        ({"cuda_max_good": 12.4}, {}, "CUDA 13.0\n.*options.vast.cuda"),
        ({"disk_space": 30}, {}, "40GB of disk"),
        ({"inet_up_cost": 0.5}, {}, "for traffic\n.*bandwidth_price"),
        ({"inet_down_cost": 0.5}, {}, "for traffic"),
        ({"inet_down": 20}, {}, "200 Mbit/s"),
        ({"duration": 3600}, {}, "limits.duration"),
        ({}, {"options": {"datacenter": True}}, "data centre"),
        ({}, {"regions": ["SE"]}, "is in SE"),
        ({}, {"regions": ["us-east-1"]}, "two-letter country codes"),
        ({"verified": False}, {}, "no verified host"),
        ({"cpu_arch": "arm64"}, {}, "no verified host"),
        ({"rented": True}, {}, "free right now"),
    ],
)
def test_an_empty_list_names_the_filter_that_emptied_it(cloud, plan, host, asked, said):
    cloud.add(gpu_name="L40S", gpu_ram=46068, **host)
    with pytest.raises(NoOfferError, match=said):
        plan(gpu="L40S", **asked)


@pytest.mark.parametrize(
    ("changes", "driver"),
    [
        ({}, 13.0),
        ({"image": "nvidia/cuda:13.2.0-base-ubuntu24.04"}, 13.2),
        ({"image": "pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime"}, 12.4),
        ({"health": {"cuda": "12.4"}}, 12.8),  # or the default container would not start
        ({"options": {"vast": {"host_image": "nvidia/cuda:13.2.0-base-ubuntu24.04"}}}, 13.2),
    ],
)
def test_the_cheapest_host_whose_driver_runs_the_job_is_rented(cloud, rehearse, changes, driver):
    for version in (12.2, 12.4, 12.8, 13.0, 13.2):
        cloud.add(gpu_name="L4", gpu_ram=23034, cuda_max_good=version, dph_base=version / 10)
    rehearse(gpu="L4", **changes).launch()
    assert cloud.only().ask["cuda_max_good"] == driver


def test_a_size_takes_in_a_v100_only_for_a_cuda_that_has_code_for_it(cloud, plan):
    cloud.add(gpu_name="Tesla V100", gpu_ram=16384, dph_base=0.1)
    assert plan(gpu="16GB+").offers[0].gpu == "RTX 4090"
    assert plan(gpu="16GB+", health={"cuda": "12.6"}).offers[0].gpu == "V100"
    assert plan(gpu="V100").offers[0].gpu == "V100"
    with pytest.raises(NoOfferError, match="CUDA 13.1.*V100"):
        plan(gpu="V100", image="me/train:cuda13.1")


def test_the_filters_can_be_loosened(cloud, plan):
    cloud.add(gpu_name="L4", gpu_ram=23034, reliability=0.9, cuda_max_good=12.4, inet_up_cost=0.5)
    assert plan({"reliability": "0.9", "cuda": "12.4", "bandwidth_price": "0.5"}, gpu="L4").offers


@pytest.mark.parametrize("options", [{"cuda": "12"}, {"reliability": "98"}, {"bid_margin": "nan"}])
def test_a_bad_option_is_named(plan, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        plan(options)


@pytest.mark.parametrize(
    ("key", "said"), [("", "is not set"), ("hush", "rejected"), ("'hush'", "characters")]
)
def test_a_missing_or_wrong_key_is_not_taken_for_an_empty_market(plan, monkeypatch, key, said):
    monkeypatch.setenv("VAST_API_KEY", key)
    with pytest.raises(UsageError, match=said) as refused:
        plan()
    assert "hush" not in str(refused.value)


def test_the_key_that_vasts_client_saved_is_used(cloud, plan, monkeypatch, tmp_path):
    monkeypatch.delenv("VAST_API_KEY")
    (tmp_path / "config/vastai").mkdir(parents=True)
    (tmp_path / "config/vastai/vast_api_key").write_text(f"{cloud.key}\n")
    assert plan().offers


def test_the_daily_search_quota_is_explained_and_not_asked_again(cloud, plan):
    cloud.search_rows_left = 0
    with pytest.raises(ProviderError, match="(?s)search_quota_exceeded.*UTC"):
        plan()
    assert len(cloud.server.requests) == 1


def test_a_preview_names_each_credential_and_what_cannot_be_promised(plan):
    terms = plan(market="spot", image="ghcr.io/me/private", secrets=["DOCKER_AUTH_CONFIG"]).terms
    names = ("DAYFLY_MACHINE_S3_*", "CONTAINER_API_KEY", "DOCKER_AUTH_CONFIG")
    assert all(name in text for name, text in zip(names, terms.credentials, strict=True))
    assert "ghcr.io/me/private" in terms.resources["instance"]
    assert all(words in " ".join(terms.notes) for words in ("outbid", "never starts"))


def failures(findings):
    return [finding.topic for finding in findings if finding.ok is False]


def test_check_passes_with_nothing_rented_and_warns_of_a_balance_under_the_worst_case(cloud, job):
    assert failures(PROVIDER.check(None, None)) == []
    cloud.credit = 5
    findings = {finding.topic: finding for finding in check.check_job(load(job), None)}
    assert failures(findings.values()) == []
    assert "less than the job's worst case of $58.57" in findings["vast balance"].detail
    assert cloud.ever == []


def test_check_tries_the_right_to_destroy_on_no_instance_of_the_account(cloud):
    cloud.live = {id: Instance(id, 1, cloud.add(), {"image": "theirs"}, 0) for id in (1, 2)}
    assert (failures(PROVIDER.check(None, None)), list(cloud.live)) == ([], [1, 2])


def test_check_finds_no_credit_a_key_that_cannot_destroy_and_a_wrong_key(cloud, monkeypatch):
    cloud.credit = 0
    monkeypatch.setenv("VAST_API_KEY", cloud.new_key(account=1, writes=False))
    assert failures(PROVIDER.check(None, None)) == ["rights", "balance"]
    monkeypatch.setenv("VAST_API_KEY", "wrong")
    assert failures(PROVIDER.check(None, None)) == ["credentials"]
