import pytest

from dayfly.plan.policy import PolicyError
from dayfly.spec.load import load
from dayfly.spec.policy import NAME
from dayfly.stacks.commands.setup import Setup
from dayfly.stacks.prepare import plan
from tests.clouds.gcp.jobs import KMS_KEY, job


def test_googles_word_on_the_store_beats_the_specs_and_an_input_may_be_anywhere(cloud, workdir):
    (workdir / NAME).write_text("regions: [us-central1]")
    cloud.storage.add_bucket("far", {"data/a": b"a"}, location="EU")
    with pytest.raises(PolicyError, match="gs://far .* eu,"):
        plan.make_plan(load(job(storage={"url": "gs://far", "region": "us-central1"})))
    assert plan.make_plan(load(job(inputs={"data": "gs://far/data"}))).notes == ()


def test_the_bucket_that_setup_makes_with_a_key_passes(cloud, workdir):
    (workdir / NAME).write_text("require_customer_key: true")
    with pytest.raises(PolicyError, match="--kms-key"):
        Setup("gcp", None, None, None)
    assert Setup("gcp", None, None, KMS_KEY).location.kms_key == KMS_KEY
