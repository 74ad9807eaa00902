"""`dayfly gpus`, offline and against providers that this file makes up. None of them reaches a network."""

import csv
import functools
import io
import json
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace
from decimal import Decimal
from types import SimpleNamespace

import pytest

from dayfly.components import registry
from dayfly.errors import ProviderError, UsageError
from dayfly.market import catalog, live_cache
from dayfly.market.listing import Answer, Listing, today
from tests.market.shop import gpus

SELLERS = ("aws", "digitalocean", "gcp", "runpod", "vast", "verda")


def listing(provider, price="2", **changes):
    row = Listing(provider, "big", "H100", 1, 8, 64, "north", "on-demand", Decimal(price), today(), "test")
    return replace(row, **{"status": "AVAILABLE"} | changes)


class Sellers:
    """Answers in place of every provider: with listings, an error, or what a function returns."""

    def __init__(self):
        self.answers, self.asked = {}, []

    def answer(self, name, wanted):
        self.asked.append(name)
        answer = self.answers.get(name, UsageError("no key is set", "Set one."))
        if isinstance(answer, Exception):
            raise answer
        return answer(wanted) if callable(answer) else Answer(tuple(answer))


@pytest.fixture(autouse=True)
def sellers(monkeypatch):
    sellers = Sellers()

    def live_prices(provider):
        answer = functools.partial(sellers.answer, provider.traits.name)
        return SimpleNamespace(stock=answer, prices=answer)

    for name in SELLERS:
        monkeypatch.setattr(type(registry.provider(name)), "live_prices", live_prices)
    return sellers


def test_with_no_filter_it_shows_the_dated_catalog_and_asks_nobody(sellers):
    printed = gpus()
    lines = [line.split() for line in printed.out.splitlines()]
    assert " ".join(lines[0]) == "PROVIDER TYPE GPU COUNT VRAM REGION MARKET $/HOUR $/GPU-HOUR PRICED"
    row = "aws p5.48xlarge H100 8 80GB us-east-1 on-demand 55.04 6.88 2026-07-20 stale"
    assert row.split() in lines
    assert "Catalog prices: 2025-11-30 to 2026-11-14; " in printed.out and "--refresh" in printed.out
    assert "vast has live prices only" in printed.err and not sellers.asked


def test_the_offline_view_imports_no_engine():
    script = "import sys; from dayfly.cli.commands.gpus import gpus; gpus([], standalone_mode=False); "
    script += "sys.exit('pulumi' in sys.modules)"
    assert b"H100" in subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout


def test_json_is_a_list_cheapest_first_and_csv_holds_the_same():
    rows = gpus("--json").json
    prices = [Decimal(row["hourly_usd"]) for row in rows]
    assert prices == sorted(prices) and {row["provider"] for row in rows} == set(SELLERS) - {"vast"}
    table = list(csv.DictReader(io.StringIO(gpus("--csv").out)))
    assert list(table[0]) == list(rows[0])
    assert [Decimal(row["hourly_usd"]) for row in table] == prices


@pytest.mark.parametrize(
    ("provider", "gpu", "instance_type", "machine", "each"),
    [
        ("aws", "H100:8", "p5.48xlarge", "55.0400", "6.8800"),
        ("gcp", "A100:8", "a2-highgpu-8g", "29.3871", "3.6734"),
        ("digitalocean", "H100:8", "gpu-h100x8-640gb", "35.2800", "4.4100"),
        ("verda", "H200:8", "8H200.141S.176V", "53.6100", "6.7012"),
        ("runpod", "H100:8", "NVIDIA H100 80GB HBM3", "35.1200", "4.3900"),
    ],
)
def test_eight_gpus_cost_what_the_provider_charges(provider, gpu, instance_type, machine, each):
    first = gpus("--offline", "--json", "--provider", provider, "--gpu", gpu, "--market", "on-demand").json[0]
    assert (first["instance_type"], first["hourly_usd"]) == (instance_type, machine)
    assert abs(Decimal(first["gpu_hourly_usd"]) - Decimal(each)) <= Decimal("0.0001")


def test_filters_combine_in_any_case(sellers):
    def found(*filters):
        return gpus("--offline", "--json", *filters).json

    rows = found("--provider", "AWS,gcp", "--gpu", "24gb+", "--region", "US-EAST-1", "--max-price", "0.8048")
    assert ("g6.xlarge", "L4", "on-demand") in {(r["instance_type"], r["gpu"], r["market"]) for r in rows}
    assert {(r["provider"], r["region"], r["vram_gb"]) for r in rows} == {("aws", "us-east-1", 24)}
    assert max(row["hourly_usd"] for row in rows) == "0.8048"
    assert {row["gpu_count"] for row in found("--gpu", "h100")} == {1, 2, 4, 8}
    shapes = {(row["gpu"], row["gpu_count"]) for row in found("--gpu", "h100:4", "--gpu", "L4:1")}
    assert shapes == {("H100", 4), ("L4", 1)}
    assert not sellers.asked


@pytest.mark.parametrize(
    ("filters", "said"),
    [
        (["--region", "us-eats-1", "--provider", "aws"], "`us-east-1`?"),
        (["--gpu", "H100:8", "--provider", "digitalocean", "--max-price", "5"], "$35.28 an hour"),
        (["--region", "EU-RO-1", "--provider", "runpod"], "left out: runpod"),
        (["--gpu", "H100:3", "--provider", "aws"], "H100 PCIe and H100 NVL"),
    ],
)
def test_an_empty_list_says_why(filters, said):
    printed = gpus("--offline", "--json", *filters)
    assert printed.json == [] and "nothing matches" in printed.err and said in printed.err


@pytest.mark.parametrize(
    ("arguments", "where", "named"),
    [
        (["--gpu", "H10"], "--gpu", "`H100`?"),
        (["--gpu", "H100:0"], "--gpu", "H100:0"),
        (["--provider", "awz"], None, "`aws`?"),
        (["--provider", "local"], None, "`local`"),
        (["--market", "spto"], "--market", "`spot`?"),
        *((["--max-price", price], "--max-price", price) for price in ("-1", "nan", "1e99", "")),
        (["--offline", "--live"], None, "--offline and --live"),
        (["--offline", "--refresh"], None, "--offline and --refresh"),
        (["--offline", "--provider", "vast"], None, "`dayfly gpus --live`"),
        (["--models", "--live"], None, "--models"),
    ],
)
def test_bad_input_is_refused_before_anyone_is_asked(sellers, arguments, where, named):
    printed = gpus(*arguments, "--json", expect=2)
    assert printed.json["error"]["where"] == where and named in printed.err and not sellers.asked


@pytest.mark.parametrize("arguments", [["--live"], ["--gpu", "L4"], ["--region", "x"], ["--max-price", "9"]])
def test_a_filter_asks_every_provider_at_once(sellers, arguments):
    everyone = threading.Barrier(len(SELLERS), timeout=15)
    sellers.answers = dict.fromkeys(SELLERS, lambda _: Answer((), (f"met {everyone.wait()}",)))
    assert gpus(*arguments).err.count(": met ") == len(SELLERS)


def test_a_provider_that_fails_is_a_note_beside_its_catalog_prices(sellers):
    zones = (("a", Decimal(1)), ("b", Decimal(2)))
    sellers.answers = {
        "aws": [listing("aws", market="spot", status="OFFERED", signal="spot 7/10", zones=zones)],
        "gcp": ProviderError("it answered 500"),
        "runpod": RuntimeError("Bearer secret"),
    }
    printed = gpus("--gpu", "H100", "--json")
    statuses = {row["provider"]: row["status"] for row in printed.json}
    assert statuses == {"aws": "OFFERED", **dict.fromkeys(("gcp", "runpod", "verda", "digitalocean"))}
    assert printed.json[0]["zones"] == {"a": "1.0000", "b": "2.0000"} and not printed.json[0]["stale"]
    assert "gcp is shown from the catalog: it answered 500." in printed.err
    assert "vast is left out: no key is set. Set one." in printed.err
    assert "RuntimeError" in printed.err and "secret" not in printed.err
    row = f"aws big H100 1 80GB north spot 2.00 2.00 OFFERED spot 7/10 2, 1.00 to 2.00 {today()}"
    assert gpus("--gpu", "H100").out.splitlines()[1].split() == row.split()


def test_the_only_provider_failing_without_a_catalog_is_an_error_and_no_list():
    assert gpus("--provider", "vast", "--json", expect=2).json["error"]["what"] == "no key is set"


def test_a_provider_that_hangs_is_given_up(sellers, monkeypatch):
    monkeypatch.setattr("dayfly.stacks.commands.gpus.STOCK_SECONDS", 0.05)
    done = threading.Event()
    sellers.answers = {"vast": lambda _: done.wait(60) and Answer(())}
    try:
        printed = gpus("--provider", "vast,verda", "--json")
    finally:
        done.set()
    assert "vast is left out: no answer in 0.05 seconds" in printed.err and printed.json


def test_a_price_that_makes_no_sense_is_left_out(sellers):
    odd = [listing("aws", "0"), listing("aws", "NaN"), listing("aws", gpu="Z9"), listing("aws", gpu_count=0)]
    sellers.answers = {"aws": [*odd, listing("aws")]}
    printed = gpus("--provider", "aws", "--json")
    assert len(printed.json) == 1 and "4 of its prices made no sense" in printed.err


def test_a_providers_text_stays_text(sellers):
    sellers.answers = {"aws": lambda _: Answer((listing("aws", instance_type="=A1\x1b[2J"),), ("\x1b[2Jhi",))}
    printed = gpus("--provider", "aws")
    assert "=A1 " in printed.out and "\x1b" not in printed.out + printed.err
    assert "aws,'=A1," in gpus("--provider", "aws", "--csv").out


def test_an_answer_is_kept_for_a_minute_for_the_same_question_and_account(sellers, home, monkeypatch):
    sellers.answers = {"aws": [listing("aws", zones=(("a", Decimal(2)),))]}
    first, again = (gpus("--provider", "aws", "--json") for _ in range(2))
    assert again.json == first.json and "s ago" in again.err and len(sellers.asked) == 1
    (file,) = (home / "stock").iterdir()
    os.utime(file, (0, time.time() - live_cache.SECONDS - 1))
    gpus("--provider", "aws")
    file.write_text("{")
    gpus("--provider", "aws")
    gpus("--provider", "aws", "--gpu", "L4")
    monkeypatch.setenv("AWS_PROFILE", "other")
    gpus("--provider", "aws")
    assert len(sellers.asked) == 5


def test_a_refresh_stores_what_came_and_notes_what_did_not(sellers):
    dearer = replace(catalog.shipped("aws")[0], usd_hour=Decimal(99), as_of=today())
    sellers.answers = {"aws": lambda wanted: Answer(tuple(filter(wanted.accepts, [dearer]))), "gcp": []}
    printed = gpus("--refresh", "--max-price", "1")
    assert "aws: refreshed 1 of its prices" in printed.err and "vast" not in sellers.asked
    assert "gcp is not refreshed: it gave no price" in printed.err
    (fresh,) = (row for row in gpus("--json").json if not row["stale"] and row["price_date"] == today())
    assert (fresh["hourly_usd"], fresh["status"]) == ("99.0000", None)


def test_a_refresh_that_stores_nothing_fails(sellers, home):
    assert "no price was refreshed" in gpus("--refresh", expect=2).err
    sellers.answers = {"aws": ProviderError("it answered 500")}
    assert "it answered 500" in gpus("--refresh", expect=1).err and not home.exists()


def test_a_damaged_catalog_is_named_and_a_refresh_mends_it(sellers):
    catalog.update("aws", [listing("aws")])
    catalog.path("aws").write_text(json.dumps({"format": 1, "listings": [{}]}))
    assert gpus("--json", expect=2).json["error"]["where"] == str(catalog.path("aws"))
    sellers.answers = {"aws": lambda _: Answer(catalog.listings("aws")[:1])}
    assert "aws.damaged" in gpus("--refresh", "--provider", "aws").err
    assert gpus("--json").json


def test_the_gpu_table_tells_unknown_from_none():
    lines = [line.split() for line in gpus("--models").out.splitlines()]
    assert ["T4", "16GB", "nvidia", "Turing", "no", "BF16"] in lines
    assert ["RTX", "A4000", "16GB", "nvidia", "Ampere", "unknown"] in lines
    assert gpus("--models", "--gpu", "nvidia-l4:2", "--json").json == [
        {"gpu": "L4", "vram_gb": 24, "vendor": "nvidia", "architecture": "Ada", "bf16_tflops": 121}
    ]


def test_no_list_is_empty_for_lack_of_an_answer(sellers):
    asked = "--provider", "aws,vast", "--gpu", "RTX 3090", "--json"
    error = gpus(*asked, expect=2).json["error"]
    assert "no answer from aws, vast" in error["what"] and "aws is left out: no key" in error["hint"]
    sellers.answers = {"aws": [listing("aws")]}
    assert gpus(*asked).json == []
    sellers.answers["vast"] = ProviderError("it answered 500")
    assert "vast is left out: it answered 500" in gpus(*asked, expect=1).json["error"]["hint"]
