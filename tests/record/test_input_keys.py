"""An input with an endpoint and a key of its own."""

import json

import pytest

from dayfly.errors import StoreError, UsageError
from dayfly.record import inputs, job_secrets
from dayfly.record.run_record import SECRETS
from dayfly.record.store import Store
from dayfly.spec.load import load
from dayfly.spec.model import Location
from dayfly.stacks.prepare import plan
from tests.harness import Rehearsal

NAMES = {"access_key_id_env": "DATA_ID", "secret_access_key_env": "DATA_SECRET"}
pytestmark = pytest.mark.usefixtures("workdir")


@pytest.fixture
def job(minio, monkeypatch):
    """The launcher's own login opens nothing on the input's service."""
    bucket = minio.new_bucket()
    minio.client().put_object(Bucket=bucket, Key="set/rows", Body=b"private rows\n")
    key_id, secret = minio.new_user(bucket, actions=["s3:GetObject", "s3:ListBucket"])
    for name, value in {"DATA_ID": key_id, "DATA_SECRET": secret, "AWS_ACCESS_KEY_ID": "elsewhere"}.items():
        monkeypatch.setenv(name, value)
    source = {"url": f"s3://{bucket}/set", "endpoint": minio.endpoint, "credentials": NAMES}
    return {"provider": "local", "run": "true", "inputs": {"data": source}}


@pytest.mark.slow
def test_the_key_stages_the_input_and_is_hidden_from_the_job_its_logs_and_the_record(job, home, workdir):
    values = job_secrets.from_environment(NAMES.values())
    (workdir.parent / "leak").write_text(values["DATA_SECRET"])
    job["run"] = f"cat $DAYFLY_INPUT_DIR/data/rows {workdir.parent}/leak; env >$DAYFLY_OUTPUT_DIR/env"
    run = Rehearsal(job)
    assert "DATA_ID and DATA_SECRET" in inputs.describe_keys(run.plan.spec)[0]
    run.launch()
    assert run.record.has(SECRETS)
    everything = json.dumps([(each.inputs, each.outputs) for each in run.stack.resources]).encode()
    assert run.watch().status == "succeeded"
    assert "private rows" in run.log() and not run.record.has(SECRETS)
    everything += b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())
    assert b"DAYFLY_RUN_ID=" in everything
    assert not any(value.encode() in everything for value in values.values())


def test_a_key_that_is_wrong_or_not_set_stops_the_plan(job, monkeypatch):
    monkeypatch.setenv("DATA_SECRET", "mistyped")
    with pytest.raises(StoreError):
        plan.make_plan(load(job))
    monkeypatch.delenv("DATA_SECRET")
    with pytest.raises(UsageError, match="`data`.*DATA_SECRET"):
        plan.make_plan(load(job))


@pytest.mark.parametrize("pasted", ["AKIA" + "A1" * 8, "wJal/K7MDENG+bPx", "f00dfeedf00dfeed", "$DATA_ID"])
def test_a_key_in_place_of_its_variables_name_is_refused_and_not_repeated(pasted):
    source = {"url": "s3://bucket", "credentials": NAMES | {"access_key_id_env": pasted}}
    with pytest.raises(UsageError, match=r"inputs\.data\.credentials\.access_key_id_env") as raised:
        load({"run": "true", "inputs": {"data": source}})
    assert pasted not in str(raised.value)


@pytest.mark.parametrize(
    ("part", "field"),
    [
        ({"storage": {"url": "s3://bucket", "credentials": NAMES}}, "storage"),
        ({"inputs": {"data": {"url": "gs://bucket", "credentials": NAMES}}}, "inputs.data"),
    ],
)
def test_credentials_where_they_would_be_ignored_are_refused(part, field):
    with pytest.raises(UsageError, match=rf"(?s){field}\b.*credentials"):
        load({"run": "true", **part})


def test_a_file_that_has_a_folders_name_is_not_dropped_in_silence(monkeypatch):
    """Amazon's S3 can hold both; MinIO cannot."""
    listed = [{"path": "set/a", "size": 5}, {"path": "set/a/b", "size": 5}]
    monkeypatch.setattr(Store, "objects", lambda *_: listed)
    monkeypatch.setattr(Store, "head", lambda *_: None)
    with pytest.raises(UsageError, match="`data`.*`a`"):
        inputs.list_files("data", Location(url="s3://bucket/set"))
    listed[0]["size"] = 0
    assert [file.path for file in inputs.list_files("data", Location(url="s3://bucket/set")).files] == ["a/b"]
