"""The smoke test's report, which users publish."""

import pytest

from tests.clouds import smoke

PRIVATE = {
    "arn:aws:iam::210987654321:user/trainer is not authorized": "210987654321 trainer",
    "cannot read s3://acme-models/runs/smoke-1": "acme-models",
    "the bucket acme-data does not exist": "acme-data",
    "dayfly-1@acme-ml.iam.gserviceaccount.com lacks a right in projects/acme-ml/zones/a": "acme-ml",
    "no route to 203.0.113.7 for account 4711": "203.0.113.7 4711",
    "the key plain-words-only was refused": "plain-words-only",
    "Authorization: Bearer abcdefgh12345678": "abcdefgh12345678",
}


@pytest.mark.parametrize("evidence", PRIVATE)
def test_it_names_no_secret_and_no_account(evidence, monkeypatch):
    monkeypatch.setenv("VAST_API_KEY", "plain-words-only")
    report = smoke.module("report").Report("title")
    report.private.add("acme-data")
    report.add("it launches", False, evidence)
    assert "FAIL it launches: " in report.text()
    assert not [word for word in PRIVATE[evidence].split() if word in report.text()]


def test_it_leaves_out_what_the_flags_name_but_not_the_region(tmp_path):
    subnet, image = "projects/acme-host/regions/r/subnetworks/acme-net", "registry.example/acme-prod/train:1"
    flags = ["--storage", "s3://acme-data/runs", "--set", "storage.region=us-east-2"]
    flags += ["--set", "storage.endpoint=https://acme.store.example"]
    run = smoke.module("smoke").Smoke("aws", [*flags, f"--set=options.gcp.subnet={subnet}"], image, tmp_path)
    run.report.private |= run._names()
    run.report.add("it launches", False, f"no {subnet} or {image} for acme-data in us-east-2")
    run.report.add("it stores", False, "cannot resolve acme.store.example")
    assert "acme" not in run.report.text() and "us-east-2" in run.report.text()


def test_an_answer_of_an_unexpected_form_is_a_failure_and_evidence_stays_in_its_block():
    report = smoke.module("report").Report("title")
    report.add("the driver", True, "NVIDIA L4, 580.95.05\n~~~\n# heading")
    assert not report.has_failed
    report.check("the list", lambda: {}["pagination"])
    assert report.has_failed and "KeyError: 'pagination'" in report.text()
    assert report.text().count("~~~") == 2 and "580.95.05" in report.text()


def test_the_manual_lists_each_assumption_that_it_checks():
    vendors = smoke.module("vendors")
    for provider, assumptions in vendors.ASSUMPTIONS.items():
        listed = set.union(*smoke.documented(provider))
        assert {one.claim for one in assumptions} <= listed
        assert len(listed) == len(assumptions) + (provider in vendors.FUNDS)
