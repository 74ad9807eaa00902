"""Runs the program against mocks, with no engine, store, credentials or network. No job is run."""

import json
import runpy
from pathlib import Path
from typing import Any

import pulumi
import pytest
from pulumi.runtime import MockCallArgs, MockResourceArgs, rpc

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # importing pulumi_aws gives dozens
REGION, SEED = "eu-north-1", "seed-of-the-unit-test"
RUN, RESULT = "pulumi-python:dynamic/dayfly:Run", "pulumi-python:dynamic/dayfly:Result"
INSTANCE, COPY = "aws:ec2/instance:Instance", "aws:s3/objectCopy:ObjectCopy"


class Stack(pulumi.runtime.Mocks):
    """What the program declares, in order, and the values of its Outputs."""

    def __init__(self) -> None:
        self.inputs: dict[tuple[str, str], dict[str, Any]] = {}  # by type and name
        self.values: dict[str, Any] = {}

    def new_resource(self, args: MockResourceArgs) -> tuple[str, dict[str, Any]]:
        self.inputs[args.typ, args.name] = args.inputs
        if args.typ == "aws:s3/bucket:Bucket":
            return "circle-123", {"bucket": "circle-123", "region": REGION}
        return f"{args.name}-id", args.inputs

    def call(self, args: MockCallArgs) -> tuple[dict[str, Any], None]:
        raise AssertionError(f"the program calls {args.token}, which has no mock")

    def spec_of(self, job: str) -> dict[str, Any]:
        return json.loads(self.inputs[RUN, job]["request"])["spec"]


@pytest.fixture(scope="module")
def stack() -> Stack:
    stack = Stack()
    pulumi.runtime.set_mocks(stack, project="circle", stack="test")
    pulumi.runtime.set_all_config({"aws:region": REGION, "circle:test_seed": SEED}, ["circle:test_seed"])

    @pulumi.runtime.test  # waits until every resource is declared
    def run() -> pulumi.Output[None]:
        program = runpy.run_path(str(Path(__file__).with_name("__main__.py")))
        prices = {job: program[job].price for job in ("train", "evaluate")}
        return pulumi.Output.all(model=program["model"], **prices).apply(stack.values.update)

    run()
    return stack


def test_each_job_gets_one_small_gpu_machine(stack: Stack) -> None:
    machines = [inputs["instanceType"] for (type_, _), inputs in stack.inputs.items() if type_ == INSTANCE]
    assert machines == ["g6.xlarge", "g4dn.xlarge"]


@pytest.mark.parametrize("job", ["train", "evaluate"])
def test_the_budget_does_not_cut_a_job_short(stack: Stack, job: str) -> None:
    assert 0 < float(stack.values[job]["worst_case_usd"]) < float(stack.spec_of(job)["limits"]["budget"])


def test_an_update_costs_less_than_a_dollar(stack: Stack) -> None:
    assert sum(float(stack.values[job]["worst_case_usd"]) for job in ("train", "evaluate")) < 1


def test_the_trained_model_is_what_is_evaluated(stack: Stack) -> None:
    assert stack.values["model"].startswith("s3://circle-123/dayfly/runs/test-train/")
    assert stack.spec_of("evaluate")["inputs"]["model"]["url"] == stack.values["model"]


def test_only_the_evaluation_gets_the_seed_and_only_as_a_secret(stack: Stack) -> None:
    assert (stack.spec_of("train")["secrets"], stack.spec_of("evaluate")["secrets"]) == ([], ["TEST_SEED"])
    holders = [value for inputs in stack.inputs.values() for value in inputs.values() if SEED in str(value)]
    assert holders and all(rpc.is_rpc_secret(value) for value in holders)


def test_the_trained_model_is_published_after_its_evaluation(stack: Stack) -> None:
    source = stack.values["model"].removeprefix("s3://")
    expected = {"source": source, "bucket": "circle-123", "key": "models/test-train.json"}
    assert stack.inputs[COPY, "model"] == expected
    order = list(stack.inputs)
    assert order.index((RESULT, "evaluate")) < order.index((COPY, "model"))
