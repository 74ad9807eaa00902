"""Every provider declares its machine with no network, credentials or store."""

import json
import re

import pulumi
import pytest

from dayfly.components import registry
from dayfly.errors import UnpricedError
from dayfly.market.offer import Offer
from dayfly.record.formats import AttemptRequest, now
from dayfly.record.run_record import RunRecord
from dayfly.record.store import Store
from dayfly.spec.model import JobSpec
from dayfly.stacks import machines
from dayfly.stacks.attempts.begin import machine_name
from dayfly.stacks.prepare.providers import job_request
from tests.programs import declared_by


def declare(name, options, stand_ins=()):
    bucket = f"{registry.provider(name).traits.bucket_scheme}://made-up-bucket"
    given = {"options": {name: options}, "storage": bucket}
    given |= {"regions": ["us-east-1"]} if name == "aws" else {}
    spec = JobSpec(name="job", provider=name, gpu=["H100", "H100:8"], run="true", **given)
    try:
        offer = registry.provider(name).offers(job_request(spec, name, offline=True))[0]
    except UnpricedError:
        offer = Offer(provider=name, region="", instance_type="", rates={})
    record = RunRecord(Store(spec.storage), "dev-train")
    times = {"created_at": now(), "start_by": now(), "work_seconds": 60, "life_seconds": 90}
    request = AttemptRequest(
        attempt_id=1, number=1, offer=offer, name=machine_name(record, 1), limit="budget_exceeded", **times
    )
    machines.machine_and_outcome(
        record,
        spec,
        1,
        offer,
        request_json=pulumi.Output.from_input(request.model_dump_json()),
        agent_sha256="",
        secrets_key="",
        opts=pulumi.ResourceOptions(),
        offline=True,
        stand_ins=stand_ins,
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", registry.NAMES)
def test_under_mocks_it_has_an_instance_and_writes_nothing(name, home):
    declared = declared_by(lambda: declare(name, {"host": "box"} if name == "ssh" else {}))
    assert any(re.search("Instance$|Droplet$", one.typ) and one.name == "dev-train-1" for one in declared)
    assert not home.exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", registry.NAMES)
def test_a_preview_shows_no_made_up_value(name):
    options = {k: v.format(region="us-east-1") for k, v in registry.provider(name).traits.stand_ins.items()}
    options = {key: value for key, value in options.items() if "us-east-1" not in value or name == "aws"}
    stand_ins = ("made-up-bucket", *options.values())
    declared = declared_by(lambda: declare(name, options, stand_ins), preview=True)
    children = [one for one in declared if not one.typ.endswith(":Outcome")]
    shown = json.dumps([one.inputs for one in children], default=repr)
    assert "dayfly-" in shown
    assert [text for text in (*stand_ins, "not-known-yet") if text in shown] == []
