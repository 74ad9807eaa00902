"""The forms that Pulumi's state takes in a folder or a bucket, and the addresses that name it."""

import os
import subprocess
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from dayfly.record import stores
from dayfly.record.store import Store
from dayfly.spec.model import Location
from dayfly.stacks.engine import backend, driver
from dayfly.stacks.reporter import Reporter
from tests.clouds.kit.server import Server


@pytest.mark.parametrize("forms", [[".json"], [".json.gz"], [".json.zst"], [".json", ".json.zst"]])
def test_a_stack_in_a_folder_is_found_once_however_it_is_compressed(home, forms):
    owner = backend.new_owner("project", "night", "night")
    (folder := home / "state/.pulumi/stacks/project").mkdir(parents=True)
    for form in forms:
        for name in (
            "night{}",
            "night{}.attrs",
            "night{}.bak",
            "gone{}.bak",
            "gone{}.bak.attrs",
            "gone{}.17",
        ):
            (folder / name.format(form)).touch()
    assert backend.stacks_in_folder(owner) == ["night"] and not backend.is_elsewhere(owner, must_exist=True)


@pytest.mark.engine
@pytest.mark.slow
def test_compressed_state_is_read_and_removed_by_a_command_that_does_not_compress(
    home, tmp_path, monkeypatch
):
    made = driver.Engine(backend.new_owner("project", "night", "night"), {}, False, Reporter())
    with monkeypatch.context() as patch:
        patch.setenv("PULUMI_DIY_BACKEND_GZIP", "true")
        made.output_of(tmp_path, "stack", "init", "night")
    assert list(home.glob("state/.pulumi/stacks/project/night.json.gz"))
    (stack,) = driver.stacks_of("project", Store(Location(url=str(tmp_path))), Reporter())
    assert stack.requests() == []
    stack.destroy()
    assert backend.stacks_in_folder(stack.owner) == []


@pytest.mark.engine
@pytest.mark.slow
def test_in_a_bucket_of_the_layout_without_projects_no_stack_is_taken_for_ours(minio, tmp_path, monkeypatch):
    """`reap` destroys those that have no record."""
    query = f"endpoint={minio.endpoint}&s3ForcePathStyle=true&region=us-east-1"
    monkeypatch.setenv("PULUMI_BACKEND_URL", f"s3://{minio.new_bucket()}?{query}")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "the team's")
    (tmp_path / "Pulumi.yaml").write_text("name: theirs\nruntime: nodejs\n")
    legacy = os.environ | {"PULUMI_DIY_BACKEND_LEGACY_LAYOUT": "true"}
    subprocess.run(["pulumi", "stack", "init", "prod"], cwd=tmp_path, env=legacy, check=True)
    assert driver.stacks_of("ours", Store(Location(url=str(tmp_path))), Reporter()) == []


@pytest.mark.engine
@pytest.mark.slow
@pytest.mark.parametrize("query", ["", "?endpoint={host}&disableSSL=true&s3ForcePathStyle=true"])
def test_the_engine_opens_a_bucket_whose_address_has_no_region(minio, tmp_path, monkeypatch, query):
    query, bucket = query.format(host=urlsplit(minio.endpoint).netloc), minio.new_bucket()
    if not query:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", minio.endpoint)
    monkeypatch.setenv("PULUMI_BACKEND_URL", f"s3://{bucket}/state{query}")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "the team's")
    made = driver.Engine(backend.new_owner("project", "night", "night"), {}, False, Reporter())
    made.output_of(tmp_path, "stack", "init", "night")
    assert minio.client().head_object(Bucket=bucket, Key="state/.pulumi/stacks/project/night.json")


def options_of(url):
    return dict(parse_qsl(urlsplit(backend.for_engine(url)).query))


def test_the_region_is_the_buckets_own_and_else_the_users(monkeypatch):
    with Server() as s3:
        s3.route("HEAD", "/state", lambda _: (403, b"", {"x-amz-bucket-region": "eu-north-1"}))
        s3.route("HEAD", "/silent", lambda _: (403, b""))
        monkeypatch.setenv("AWS_ENDPOINT_URL", s3.url)
        assert options_of("s3://silent")["region"] == "us-east-1"
        Path(os.environ["AWS_CONFIG_FILE"]).write_text("[default]\nregion = one\n[profile b]\nregion = two\n")
        assert [options_of(f"s3://silent{query}")["region"] for query in ("", "?profile=b")] == ["one", "two"]
        monkeypatch.setenv("AWS_REGION", "us-west-2")
        assert options_of("s3://silent")["region"] == "us-west-2"
        found = {"region": "eu-north-1", "endpoint": s3.url, "s3ForcePathStyle": "true"}
        assert options_of("s3://state/a/b") == found
        # That SDK reads the variable itself, and some engines then refuse `s3ForcePathStyle`.
        assert options_of("s3://state?awssdk=v2") == {"awssdk": "v2", "region": "eu-north-1"}
        with s3.refusing():
            assert options_of("s3://state")["region"] == "us-west-2"


def test_the_region_of_the_records_bucket_is_not_asked_for_again():
    stores.remember(Store(Location(url="s3://team/records", region="eu-west-3")))
    assert backend.for_engine("s3://team/state") == "s3://team/state?region=eu-west-3"


@pytest.mark.parametrize("url", ["s3://b/state?region=eu-west-1", "gs://b/state", "file:///state", "s3://"])
def test_any_other_address_is_passed_on_as_it_is(url):
    assert backend.for_engine(url) == url
