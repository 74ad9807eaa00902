"""Reading a policy file, and which ones bind."""

from decimal import Decimal

import pytest

from dayfly.errors import UsageError
from dayfly.spec.load import load, policies
from dayfly.spec.policy import NAME, Policy
from dayfly.stacks.prepare import plan

pytestmark = pytest.mark.usefixtures("workdir")
JOB = {"provider": "local", "run": "true"}
EVERY_RULE = """\
Providers: [AWS, local]
regions: eu-west-1
gpus: [nvidia l4, "h100:4", 40 GiB+]
max-price: $4.00
max_budget: 50 USD
max_duration: 6 hours
require_tags: [Team]
require_customer_key: Yes
require_self_teardown: TRUE
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_rule_is_read_as_people_type_it_and_survives_the_record(workdir, encoding):
    (workdir / NAME).write_text(EVERY_RULE, encoding, newline="\r\n")
    (policy,) = policies()
    assert dict(policy.rules) == {
        "providers": ("aws", "local"),
        "regions": ("eu-west-1",),
        "gpus": ("L4", "H100:4", "40GB+"),
        "max_price": Decimal(4),
        "max_budget": Decimal(50),
        "max_duration": 6 * 3600,
        "require_tags": ("Team",),
        "require_customer_key": True,
        "require_self_teardown": True,
    }
    assert policy.where("max_price") == f"{NAME}:4"
    assert Policy.model_validate_json(policy.model_dump_json()) == policy


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("max_price: 1\nmax_budgt: 5", ":2: max_budgt: unknown key\nDid you mean `max_budget`?"),
        ("policy:\n  max_price: 1", ":1: policy: unknown key"),
        ("providers: []", ":1: providers: the list is empty"),
        ("require_tags: []", ":1: require_tags: the list is empty"),
        ("max_price: 1\nregions:\n# - eu-west-1", ":2: regions: the value is missing"),
        ("require_customer_key:", ":1: require_customer_key: the value is missing"),
        ("require_self_teardown: ture", ":1: require_self_teardown:"),
        ("regions: ''", ":1: regions: the value is empty"),
        ("regions: [eu-*]", "with no patterns"),
        ("regions: eu-west-1, eu-west-2", "is not one name"),
        ("require_tags: team, project", "is not one tag's name"),
        ("gpus:\n  - L4\n  - H1000", ":3: gpus.1: `H1000` is not a known GPU"),
        ("providers: [aws, gpc]", ":1: providers: `gpc` is not a provider\nDid you mean `gcp`?"),
        ("max_price: 1\nmax_price: 9", "twice"),
        ("max_price: 1\nMax-Price: 9", "twice"),
        ("max_budget: 0", ":1: max_budget:"),
        ("max_duration: 6", ":1: max_duration:"),
        ("# nothing yet", "delete"),
        ("x-note: hello", "no rules"),
    ],
)
def test_a_slip_is_an_error_and_never_a_rule_that_is_gone(workdir, text, said):
    (workdir / NAME).write_text(text)
    with pytest.raises(UsageError) as caught:
        plan.check_policy(load(JOB))
    assert said in str(caught.value) and str(caught.value).startswith(NAME)


def test_all_above_the_spec_and_the_current_folder_bind_unless_one_is_named(workdir, tmp_path, monkeypatch):
    job = tmp_path / "repo/jobs/job.yaml"
    job.parent.mkdir(parents=True)
    job.write_text("run: x")
    names = (f"repo/jobs/{NAME}", "repo/dayfly-policy.yml", NAME, f"workdir/{NAME}", "named", "always")
    for price, name in enumerate(names, 1):
        (tmp_path / name).write_text(f"max_price: {price}")

    def prices(named=None):
        return [one.rules.max_price for one in load(job, policy=named).policies]

    assert (prices(), prices("../named")) == ([1, 2, 3, 4], [5])
    monkeypatch.setenv("DAYFLY_POLICY", str(tmp_path / "always"))
    assert (prices(), prices("../named")) == ([1, 2, 3, 4, 6], [5, 6])


def test_a_policy_that_cannot_be_found_or_read_stops_the_job(workdir):
    for named, said in (("missing.yaml", "no such file"), ("", "path is empty"), (".", "cannot read")):
        with pytest.raises(UsageError, match=said):
            load(JOB, policy=named)
    (workdir / "dayfly_policy.yaml").write_text("max_price: 1")
    with pytest.raises(UsageError, match=f"dayfly_policy.yaml: .*\n.*{NAME}"):
        load(JOB)
    (workdir / NAME).symlink_to("moved.yaml")
    with pytest.raises(UsageError, match="no such file"):
        load(JOB)
