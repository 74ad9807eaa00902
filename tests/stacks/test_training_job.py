"""`TrainingJob` among other resources, on `local` and the in-process engine."""

import json
import os
import signal
import socket
import threading
from pathlib import Path

import pulumi
import pytest
from pulumi import ResourceOptions
from pulumi.runtime import mocks

from dayfly.components import registry
from dayfly.components.local import machine
from dayfly.errors import UsageError
from dayfly.record import stores
from dayfly.record.run_record import CLOSED
from dayfly.spec.load import load
from dayfly.stacks import TrainingJob, resources
from dayfly.stacks.attempts.follow import Follower
from dayfly.stacks.reporter import Reporter
from dayfly.stacks.runs.loop import Lifecycle
from tests.clouds.kit.inprocess import Stack, StepFailed
from tests.harness import log_of, wait_for
from tests.programs import Made, declared_by

pytestmark = pytest.mark.usefixtures("workdir")
PRICED = {"provider": "local", "options": {"local": {"rate": 2}}, "limits": {"duration": "1h"}}
QUICK, ENDLESS = PRICED | {"run": "true"}, PRICED | {"run": "echo ready; sleep 600"}
RUN = "pulumi-python:dynamic/dayfly:Run"


@pytest.fixture(autouse=True)
def said(monkeypatch):
    """The messages that the program has sent to the engine."""
    messages = []
    monkeypatch.setattr(mocks.MockEngine, "Log", lambda _, request: messages.append(request.message))
    return messages


def program(job, ignored=None, **arguments):
    def declare():
        opts = ResourceOptions(ignore_changes=ignored)
        pulumi.export("receipt", TrainingJob("train", job, opts=opts, **arguments).receipt)

    return declare


def instances(declared):
    return [one.name for one in declared if one.type.endswith(":Instance")]


def in_clear(stack):
    parts = ((one, values) for one in stack.resources for values in (one.inputs, one.outputs))
    return json.dumps([{k: v for k, v in values.items() if k not in one.secrets} for one, values in parts])


def chain(tmp_path, seen):
    def declare():
        bucket, secret = Made("bucket", str(tmp_path / "bucket")), pulumi.Output.secret
        shared = PRICED | {"storage": bucket.value, "tags": {"bucket": bucket.value}}
        env = {"STEPS": Made("steps", 3).value, "HIDDEN": secret(Made("key", "hidden-value").value)}
        run = "echo $STEPS ${#TOKEN} ${#HIDDEN} >$DAYFLY_OUTPUT_DIR/m; mkdir out; echo w >out/w; echo $TOKEN"
        job = shared | {"env": env, "run": run, "secrets": ["TOKEN"]}
        train = TrainingJob("train", job, secrets={"TOKEN": secret("the-secret-value")})
        inputs = {"model": train.artifact("m"), "out": train.artifact("workdir/out")}
        run = "cat $DAYFLY_INPUT_DIR/model $DAYFLY_INPUT_DIR/out/w >$DAYFLY_OUTPUT_DIR/score"
        evaluate = TrainingJob("evaluate", shared | {"run": run}, overrides={"inputs": inputs})
        for output in (train.run_id, train.status, train.cost, train.artifacts, train.artifact("m")):
            output.apply(seen.append)
        pulumi.export("score", evaluate.artifact("score"))
        pulumi.export("price", evaluate.price)

    return declare


def test_a_preview_shows_both_machines_and_their_total_but_no_outputs(tmp_path, home, said):
    seen = []
    declared = Stack().preview(chain(tmp_path, seen))
    assert sorted(instances(declared)) == ["test-evaluate-1", "test-train-1"]
    assert {"OsVolume", "StartupScript"} < {one.type.rpartition(":")[2] for one in declared}
    assert [one.inputs["worst_case_usd"] for one in declared if one.type == RUN] == ["2.0000"] * 2
    assert "total of 2 launches: worst case $4.00" in said
    assert not (seen or home.exists() or (tmp_path / "bucket").exists())
    assert "not-known-yet" not in json.dumps([one.inputs for one in declared])


@pytest.mark.slow
def test_one_update_makes_the_storage_trains_into_it_and_feeds_the_next_job(tmp_path):
    stack, seen = Stack(), []
    outputs = stack.up(chain(tmp_path, seen))
    assert Path(outputs["score"]).read_text() == "3 16 12\nw\n"
    assert outputs["price"] == {"hourly_usd": "2.0000", "worst_case_usd": "2.0000"}
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("bucket/**/*") if file.is_file())
    assert b"the-secret-value" not in stored and b"hidden-value" not in stored
    assert "the-secret-value" not in in_clear(stack) and in_clear(stack).count("hidden-value") == 2  # `Made`

    stack.up(chain(tmp_path, seen))  # which drops the machines
    steps = len(stack.steps)
    assert stack.up(chain(tmp_path, seen)) == outputs and len(stack.steps) == steps
    stack.destroy()
    deleted = [one.name for _, one in stack.steps[steps:] if one.type == RUN or one.name == "bucket"]
    assert deleted == ["evaluate", "train", "bucket"]


def test_what_uses_a_jobs_outputs_is_not_deleted_ahead_of_a_replacement():
    """The engine does that to a resource with a property that depends on the `Run`."""

    def declare():
        job = TrainingJob("train", QUICK)
        Made("published", [job.artifact("model"), job.run_id, job.price])

    (published,) = (one for one in Stack().preview(declare) if one.name == "published")
    assert [urn.rpartition(":dynamic/")[2] for urn in published.dependencies] == ["dayfly:Result::train"]


def test_each_job_of_a_loop_keeps_the_values_and_the_folder_that_it_was_given(workdir):
    def declare():
        job = QUICK | {"env": {}}
        for name in "ab":
            (workdir / name).mkdir()
            os.chdir(workdir / name)
            job["env"]["NAME"] = name
            TrainingJob(name, job)

    runs = [one for one in Stack().preview(declare) if one.type == RUN]
    specs = [json.loads(run.inputs["request"])["spec"] for run in runs]
    assert sorted(spec["env"]["NAME"] + Path(spec["workdir"]).name for spec in specs) == ["aa", "bb"]


def test_an_input_that_a_dependency_will_write_does_not_fail_the_preview(tmp_path, said):
    job = QUICK | {"inputs": {"data": str(tmp_path / "data")}}

    def declare():
        TrainingJob("train", job, opts=ResourceOptions(depends_on=[Made("data")]))

    assert instances(Stack().preview(declare)) and any("does not exist" in line for line in said)
    for fails in (lambda: Stack().up(declare), lambda: Stack().preview(program(job))):
        with pytest.raises(StepFailed, match="does not exist"):
            fails()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: {"overrides": {"gpu": Made("a").value}}, "gpu must be known in the preview"),
        (lambda: {"overrides": {"limits": {"Budget": Made("a").value}}}, "limits.budget must be known"),
        (lambda: {"overrides": {"options.local.rate": Made("a").value}}, "options.local.rate must be known"),
        (lambda: {"overrides": {"env.A": f"{Made('a').value}/x"}}, "env.A: an Output was put into a string"),
        (lambda: {"overrides": {"env.A": Made("a")}}, "env.A: a value of type `Made` is not plain data"),
        (lambda: {"overrides": {"env.A": pulumi.Output.from_input(1).apply(lambda _: {2})}}, "type `set`"),
        (lambda: {"overrides": {"tags.a": pulumi.Output.secret("x")}}, "tags.a is a secret"),
        (lambda: {"overrides": {"run": pulumi.Output.secret("x")}}, "run is a secret"),
        (lambda: {"secrets": ["TOKEN"]}, "names with their values"),
        (lambda: {"secrets": {"TOKEN": ""}}, "secrets.TOKEN: the value is empty"),
        (lambda: {"secrets": {"my token": "x"}}, "letters, digits"),
        (lambda: {"run_name": Made("a").value}, "takes no Output"),
        (lambda: {"allow_unattended": pulumi.Output.from_input(False)}, "takes no Output"),
        (lambda: {"overrides": pulumi.Output.from_input({})}, "must be a dict"),
        (lambda: {"run_name": TrainingJob("other", QUICK, run_name="a") and "a"}, "both be the run `a`"),
        (lambda: {"wait": False, "require_success": True}, "has to wait"),
        (lambda: {"opts": ResourceOptions(ignore_changes=["cod"])}, "Did you mean `code`"),
    ],
)
def test_what_a_job_cannot_take_fails_the_preview(arguments, message):
    with pytest.raises((pulumi.RunError, StepFailed), match=message):
        Stack().preview(lambda: TrainingJob("train", QUICK, **arguments()))


def test_a_policy_judges_in_a_preview_what_is_known_and_the_rest_in_the_update(workdir, tmp_path):
    rules = {"require_tags": ["team"], "regions": ["eu-west-1"], "require_customer_key": True, "max_price": 2}
    (workdir / "dayfly-policy.yaml").write_text(json.dumps(rules))

    def declare(rate=2):
        unknown = {
            "tags": Made("tags", {"a": "b"}).value,
            "storage": Made("bucket", str(tmp_path / "b")).value,
        }
        TrainingJob("train", QUICK | unknown, overrides={"options.local.rate": rate})

    assert instances(Stack().preview(declare))
    with pytest.raises(StepFailed, match="max_price"):
        Stack().preview(lambda: declare(3))
    with pytest.raises(StepFailed, match="require_tags"):
        Stack().up(declare)


def test_an_object_is_no_value_outside_pulumi_either():
    with pytest.raises(UsageError, match="type `object` is not plain data"):
        load(QUICK, {"env.A": object()})


def test_a_known_output_may_set_the_price(said):
    Stack().preview(program(QUICK, overrides={"limits.duration": awaitable("3h")}))
    assert any("worst case $6.00" in line for line in said)


async def awaitable(value):
    return value


@pytest.mark.slow
@pytest.mark.parametrize("is_required", [False, True])
def test_a_dependant_waits_for_the_end_and_if_success_is_required_for_that(is_required, home):
    stack, ended = Stack(), []

    def declare():
        job = TrainingJob("train", PRICED | {"run": "exit 3"}, require_success=is_required)
        deploy = Made("deploy", opts=ResourceOptions(depends_on=[job]))
        deploy.id.apply(lambda _: ended.append(stores.find("test-train").final_receipt()))

    if is_required:
        for _ in range(2):
            with pytest.raises(pulumi.RunError, match="did not succeed .failed: job_failed"):
                stack.up(declare)
            assert not instances(stack.preview(declare))
    else:
        stack.up(declare)
    assert [receipt.exit_code for receipt in ended] == ([] if is_required else [3])
    assert len(stores.find("test-train").final_receipt().attempts) == 1 and not list(home.glob("machines/*"))


@pytest.mark.slow
def test_a_waiting_update_goes_on_after_a_reclaim(home):
    def reclaim():
        wait_for((home / "storage/runs/test-train/attempts/1/declared.json").exists)
        wait_for(lambda: "ready" in log_of(stores.find("test-train")))
        os.kill(int(stores.find("test-train").state().attempts[0].machine.instance_id), signal.SIGTERM)

    threading.Thread(target=reclaim, daemon=True).start()
    job = PRICED | {"run": "[ $DAYFLY_ATTEMPT = 2 ] || { echo ready; sleep 600; }"}
    receipt = Stack().up(program(job, require_success=True))["receipt"]
    assert [one["reason"] for one in receipt["attempts"]] == ["provider_reclaimed", None]


@pytest.mark.slow
def test_an_ended_run_is_replaced_for_any_change_that_is_not_ignored(workdir, tmp_path, said):
    stack, data = Stack(), tmp_path / "data"
    data.write_text("1")
    job = QUICK | {"env": {"A": "1"}, "inputs": {"data": str(data)}}
    stack.up(program(job, secrets={"TOKEN": "first-value"}))

    def is_replaced(changes, ignored=None, token="first-value"):
        said.clear()
        names = instances(stack.preview(program(job | changes, ignored, secrets={"TOKEN": token})))
        assert bool(names) == any("worst case $2.00" in line for line in said)
        return bool(names)

    assert not is_replaced({}, token="a-rotated-value")
    changed = {"env": {"A": "2"}}
    assert is_replaced(changed) and is_replaced({"storage": "../other"}) and is_replaced({"env": {}})
    assert is_replaced(changed, ["code", "env.B", "tags"])
    assert not any(is_replaced(changed, [name]) for name in ("*", "job", "spec", "env", "env.A"))
    data.write_text("2")
    assert is_replaced({}) and not is_replaced({}, ["inputs.data"])
    data.unlink()
    assert not is_replaced({}, ["*"])
    with pytest.raises(StepFailed, match="does not exist"):
        stack.up(program(job, secrets={"TOKEN": "first-value"}))
    assert not stores.find("test-train").has(CLOSED)

    data.write_text("1")
    (workdir / "train.py").touch()
    assert is_replaced({}, ["spec"]) and not is_replaced({}, ["code"])
    first = stores.find("test-train")
    assert stack.up(program(job, secrets={"TOKEN": "first-value"}))["receipt"]["run_id"] == "test-train-2"
    assert first.has(CLOSED) and first.final_receipt().status == "succeeded" and not is_replaced({})


@pytest.mark.slow
def test_a_running_job_outlasts_any_change_until_its_user_ends_it(workdir, said):
    stack = Stack()
    stack.up(program(ENDLESS, wait=False))
    record, before = stores.find("test-train"), instances(stack.resources)
    (workdir / "notes.txt").touch()
    for job, arguments in ((QUICK, {}), (ENDLESS | {"storage": "../b"}, {"run_name": "b"}), ({"rum": 1}, {})):
        said.clear()
        assert stack.up(program(job, wait=False, **arguments))["receipt"]["run_id"] == "test-train"
        assert instances(stack.resources) == before and not record.state().cancelled
        assert "`dayfly destroy test-train` ends it now" in "".join(said)
        assert "pulumi destroy" not in "".join(said)
    Lifecycle(record, Reporter()).destroy()
    assert stack.up(program(QUICK))["receipt"]["run_id"] == "test-train-2"


@pytest.mark.slow
def test_the_success_of_a_run_does_not_pass_for_that_of_the_changed_job(tmp_path, monkeypatch):
    stack, job = Stack(), PRICED | {"run": f"until [ -e {tmp_path}/go ]; do sleep 0.1; done"}
    stack.up(program(job, wait=False))
    monkeypatch.setattr(Follower, "show_logs", lambda *_: (tmp_path / "go").touch())

    def changed():
        Made("publish", opts=ResourceOptions(depends_on=[TrainingJob("train", job | {"env": {"A": 1}})]))

    with pytest.raises(pulumi.RunError, match=r"has ended \(succeeded\), but the job has changed \(env.A\)"):
        stack.up(changed)
    assert "publish" not in [one.name for one in stack.resources]
    stack.up(changed)
    assert stack.resources[-1].name == "publish" and stores.find("test-train").run_id == "test-train-2"


@pytest.mark.slow
def test_a_protected_job_lets_its_machine_go_and_a_renamed_stack_keeps_its_run():
    stack = Stack()
    for _ in range(2):
        stack.up(lambda: TrainingJob("train", QUICK, opts=ResourceOptions(protect=True)))
    assert not instances(stack.resources)
    with pytest.raises(StepFailed, match="protected"):
        stack.destroy()
    assert not instances(stack.preview(program(QUICK, run_name="test-train")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pulumi, "get_stack", lambda: "renamed")
        assert not instances(stack.preview(program(QUICK)))


@pytest.mark.slow
def test_a_run_whose_volume_holds_unsaved_outputs_is_not_replaced(home):
    stack = Stack()
    stack.up(program(ENDLESS, wait=False))
    record = stores.find("test-train")
    record.store.put(record.key("attempts/1/result.json"), b"damaged")
    for job in (ENDLESS, QUICK, QUICK):
        receipt = stack.up(program(job))["receipt"]
        assert (receipt["run_id"], [one["kept"] for one in receipt["leftovers"]]) == ("test-train", [True])
        assert list(home.glob("machines/*/keep"))


def test_what_the_job_depends_on_outlasts_its_teardown():
    declared = Stack().preview(
        lambda: TrainingJob("a", QUICK, opts=ResourceOptions(depends_on=Made("network")))
    )
    (run,) = (one for one in declared if one.type == RUN)
    assert [urn.rpartition("::")[2] for urn in run.dependencies] == ["network"]


@pytest.mark.slow
def test_a_run_that_never_got_a_machine_gives_way_to_the_corrected_job(monkeypatch):
    stack = Stack()
    with monkeypatch.context() as patch, pytest.raises(StepFailed, match="AttributeError"):
        patch.setattr(machine.OsVolumeProvider, "create", lambda *_: None)
        stack.up(program(ENDLESS))
    receipt = stack.up(program(QUICK))["receipt"]
    assert (receipt["run_id"], receipt["status"]) == ("test-train-2", "succeeded")


@pytest.mark.slow
def test_a_run_that_the_first_release_opened_is_compared_by_its_fingerprint(workdir):
    stack = Stack()
    stack.up(program(QUICK))
    del stack.of_type(RUN)[0].outputs["job"]
    assert not instances(stack.preview(program(QUICK)))
    assert instances(stack.preview(program(QUICK, run_name="other")))
    (workdir / "train.py").touch()
    assert instances(stack.preview(program(QUICK))) and not instances(stack.preview(program(QUICK, ["code"])))


@pytest.mark.slow
def test_a_stack_whose_record_is_gone_says_so_and_trains_under_another_name(home):
    stack = Stack()
    stack.up(program(QUICK))
    (home / "storage").rename(home / "moved")
    with pytest.raises(pulumi.RunError, match="is gone from .*\n.*another `run_name`"):
        stack.up(program(QUICK | {"env": {"A": 1}}))
    assert stack.up(program(QUICK, run_name="again"))["receipt"]["status"] == "succeeded"


def test_an_interrupted_upload_does_not_block_the_next_update(monkeypatch, workdir):
    stack = Stack()
    with monkeypatch.context() as patch, pytest.raises(StepFailed, match="ZeroDivisionError"):
        patch.setattr(resources.Contents, "upload_inputs", lambda *_: 1 / 0)
        stack.up(program(ENDLESS, wait=False))
    (workdir / "train.py").touch()
    assert stack.up(program(ENDLESS, wait=False))["receipt"]["run_id"] == "test-train-2"
    stack.destroy()


@pytest.mark.parametrize("name", registry.NAMES)
def test_a_program_is_unit_tested_with_no_store_credentials_or_network(name, home, monkeypatch):
    for variable in [variable for variable in os.environ if variable.startswith("AWS_")]:
        monkeypatch.delenv(variable)
    connections, seen = [], []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: connections.append(address) or 1 / 0)
    job = {"provider": name, "run": "true", "options": {"ssh": {"host": "box"}}, "secrets": ["UNSET"]}
    job |= {"gpu": "24GB+"} if registry.provider(name).traits.sells_gpus else {}

    def declare():
        train = TrainingJob("train", job | {"limits": {"budget": 9}}, require_success=True)
        evaluate = TrainingJob("evaluate", job | {"inputs": {"model": train.artifact("model/")}})
        outputs = evaluate.status, train.run_id, train.artifact("model/"), train.price["worst_case_usd"]
        pulumi.Output.all(*outputs).apply(seen.extend)

    declared = declared_by(declare)
    status, run_id, url, worst = seen
    assert (status, run_id) == ("succeeded", "dev-train") and url.endswith("/dev-train/exports/model")
    assert worst == "unbounded" or float(worst) <= 9
    machines = [one for one in declared if one.typ.endswith(("Instance", "Droplet"))]
    assert len(machines) == (0 if name == "vast" else 2)  # only Vast.ai knows its machines
    assert not (connections or home.exists())
