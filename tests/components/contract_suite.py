"""What every provider must do. Subclass `ProviderContract` as `Test...` and give it a `world` fixture."""

import contextlib
import importlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass

import pulumi
import pytest

from dayfly.errors import ProviderError
from dayfly.plan.receipt import exit_code
from dayfly.record import launches
from dayfly.record.formats import AttemptRequest, Heartbeat, now
from dayfly.record.run_record import CLOSED, HEARTBEAT, REQUEST, RUN, SECRETS, attempt_key
from dayfly.record.store import Store
from dayfly.spec.load import load
from dayfly.stacks import TrainingJob
from dayfly.stacks.attempts.inventory import inventory_of
from dayfly.stacks.prepare.plan import make_plan
from dayfly.stacks.standalone.resources import LaunchProvider
from tests.clouds.kit.inprocess import Stack, StepFailed
from tests.components.refresh import refresh
from tests.harness import Rehearsal, wait_for
from tests.programs import Made, declared_by


@dataclass
class World:
    """A provider's account, as seen from outside dayfly."""

    job: dict  # a spec that it can launch, and whose machine stays up
    plugins: tuple  # for `Stack`
    billing: Callable[[], list]  # all that bills right now
    everything: Callable[[], list]  # all of ours that exists, free or not
    lose: Callable[[str], None]  # makes the machine with this id go without notice
    unreachable: Callable[[], contextlib.AbstractContextManager]
    config: dict | None = None
    cloud: object = None  # the emulator, if there is one: it has `meter` and `booter`


class Box:
    """A stack with a `TrainingMachine` like the machine of the world's job."""

    def __init__(self, world):
        self.stack = Stack(*world.plugins, config=world.config)
        self.provider = name = world.job["provider"]
        self.args = {key: world.job[key] for key in ("gpu", "disk", "market", "regions") if key in world.job}
        self.args |= {
            "script": "sleep 600",
            "duration": "1h",
            "options": world.job.get("options", {}).get(name),
        }
        self.args |= {"regions": "us-east-1"} if name == "aws" else {}  # each region is asked for its prices

    def program(self):
        machine = importlib.import_module(f"dayfly.components.{self.provider}").TrainingMachine(
            "box", self.args
        )
        for name in ("id", "address", "price", "worst_case"):
            pulumi.export(name, getattr(machine, name))

    def up(self, **changes):
        self.args |= changes
        return self.stack.up(self.program)

    def fail_and_lose_track(self):
        """An update in which the instance is made, but does not get into the state."""
        with pytest.MonkeyPatch.context() as patch, pytest.raises(StepFailed, match="ZeroDivisionError"):
            patch.setattr(LaunchProvider, "create", lambda *_: 1 / 0)
            self.up()
        self.stack.resources.remove(*self.instances())

    def instances(self, resources=None):
        return [r for r in resources or self.stack.resources if re.search("Instance$|Droplet$", r.type)]

    def status(self):
        (teardown,) = self.stack.of_type("pulumi-python:dynamic/dayfly:Teardown")
        request = AttemptRequest.model_validate_json(teardown.outputs["request"])
        return inventory_of(request).status_of(request)


@pytest.mark.usefixtures("workdir")
class ProviderContract:
    @pytest.fixture
    def run(self, world, monkeypatch):
        monkeypatch.setenv("TOKEN", "the-secret-value")
        return Rehearsal(world.job | {"secrets": ["TOKEN"]}, *world.plugins, config=world.config)

    def test_offers_are_priced_described_and_the_same_each_time(self, world):
        plan = make_plan(load(world.job))
        assert plan.offers == make_plan(load(world.job)).offers
        assert len(set(map(repr, plan.offers))) == len(plan.offers)
        assert all("compute" in offer.rates and min(offer.rates.values()) >= 0 for offer in plan.offers)
        assert {"instance", "volume", "script"} <= plan.terms.resources.keys()

    def test_a_preview_shows_an_instance_and_leaves_no_trace(self, world):
        declared = Stack(*world.plugins, config=world.config).preview(lambda: TrainingJob("job", world.job))
        assert any(re.search("Instance$|Droplet$", resource.type) for resource in declared)
        assert world.everything() == []
        assert list(Store(make_plan(load(world.job)).storage).objects("")) == []

    @pytest.mark.slow
    def test_a_job_is_previewed_before_its_storage_exists_and_trains_into_it(self, world):
        stack, storage = Stack(*world.plugins, config=world.config), make_plan(load(world.job)).storage

        def program():
            bucket = storage.model_dump(exclude_none=True) | {"url": Made("bucket", storage.url).value}
            TrainingJob("job", world.job | {"storage": bucket}, wait=False)

        declared = stack.preview(program)
        (run,) = (resource for resource in declared if resource.type.endswith(":Run"))
        assert any(re.search("Instance$|Droplet$", resource.type) for resource in declared)
        assert world.everything() == [] and "not-known-yet" not in str([one.inputs for one in declared])
        stack.up(program)
        assert world.billing()
        assert bool(float(run.inputs["hourly_usd"])) == bool(make_plan(load(world.job)).cost.hourly_usd)
        stack.destroy()
        assert world.everything() == []

    def test_a_launched_machine_is_in_the_inventory_under_the_id_on_the_receipt(self, run, world):
        receipt = run.launch()
        observed = inventory_of(run.request).status_of(run.request)
        assert (observed.state, observed.name) == ("running", run.request.name)
        assert [attempt.instance_id for attempt in receipt.attempts] == [observed.id]
        assert world.billing()
        run.destroy()

    @pytest.mark.slow
    def test_a_refresh_sees_a_lost_machine_and_never_takes_an_error_for_that(self, run, world):
        (attempt,) = run.launch().attempts
        dynamic = [r for r in run.stack.resources if re.search("dynamic.*Instance$", r.type)]
        assert refresh(run.stack) == []
        for instance in dynamic:  # a plugin reads its own resources
            with world.unreachable(), pytest.raises(ProviderError):
                refresh(run.stack)
            world.lose(attempt.instance_id)
            assert wait_for(lambda: refresh(run.stack)) == [instance]
        run.engine.destroy()
        assert world.everything() == []

    def test_resources_have_readable_names_and_another_up_changes_nothing(self, run):
        run.launch()
        label, parts = f"{run.record.run_id}-1", [r for r in run.stack.resources if ":Machine" in r.urn]
        assert len(parts) > 1 and all(part.name.startswith(label) for part in parts)
        for part in parts:
            old_names = {urn.rpartition("::")[2] for urn in part.options.aliasURNs}
            assert part.name.replace(label, run.request.name) in old_names
        steps = list(run.stack.steps)
        run.engine.up()
        assert run.stack.steps == steps
        run.destroy()

    def test_the_state_holds_the_secrets_key_only_as_a_secret(self, run):
        run.launch()
        (key,) = (resource.outputs["key"] for resource in run.stack.resources if "key" in resource.secrets)
        clear = [
            {name: value for name, value in values.items() if name not in resource.secrets}
            for resource in run.stack.resources
            for values in (resource.inputs, resource.outputs)
        ]
        assert key not in json.dumps(clear)
        assert "the-secret-value" not in json.dumps([(r.inputs, r.outputs) for r in run.stack.resources])
        assert sum(bool(resource.secrets - {"key"}) for resource in run.stack.resources) >= 1
        run.destroy()

    @pytest.mark.parametrize("way", ["dayfly destroy", "pulumi destroy", "the state is lost"])
    def test_teardown_leaves_nothing_and_can_be_repeated(self, run, world, way):
        run.launch()
        if way == "the state is lost":
            run.stack.resources.clear()
        run.engine.destroy() if way == "pulumi destroy" else run.destroy()
        assert world.everything() == []
        assert run.record.has(CLOSED) and not run.record.has(SECRETS)
        receipt = run.status()
        assert (receipt.status, receipt.leftovers, len(receipt.attempts)) == ("cancelled", (), 1)
        inventory_of(run.request).remove(run.request)
        assert run.destroy() == receipt

    @pytest.mark.slow
    @pytest.mark.parametrize("way", ["destroy", "reap"])
    def test_a_machine_goes_by_its_tags_when_its_record_is_damaged(self, run, world, way, skipping_clock):
        run.launch()
        record = run.record
        if way == "destroy" and run.request.offer.provider != "ssh":  # a host cannot be found by tags
            launches.forget_in_store(record)  # as for a run of an earlier release
            (launch,) = launches.on_this_computer(record.store)
            launches.forget_on_this_computer(record.store, launch)
        for name in (RUN, attempt_key(1, REQUEST)):
            record.store.put(record.key(name), b"")
        if way == "destroy":
            assert run.destroy(discard=True).leftovers == ()
        else:
            assert [line.verdict for line in run.reap(discard=True)] == ["removed"]
            assert world.everything() == []
        assert world.billing() == [] and record.has(CLOSED) and not record.has(SECRETS)

    def test_another_runs_machine_is_left_alone(self, run, world):
        other = Rehearsal(world.job, *world.plugins, config=world.config)
        other.launch()
        before = sorted(map(str, world.everything()))
        run.launch()
        run.destroy()
        assert sorted(map(str, world.everything())) == before
        other.destroy()

    def test_find_all_finds_a_machine_by_its_tags_alone_and_only_for_its_own_installation(self, run, world):
        run.launch()
        request, installation = run.request, run.record.store.installation
        inventory = inventory_of(request)
        assert inventory.find_all("0" * 12, [request.offer]) == []
        (found,) = inventory.find_all(installation, [request.offer])
        assert (found.name, found.deadline) == (request.name, request.deadline)
        assert bool(found.offer.hourly_usd) == bool(request.offer.hourly_usd)
        with world.unreachable(), pytest.raises(ProviderError):
            inventory.find_all(installation, [request.offer])
        orphan = request.model_copy(update={"offer": found.offer})
        wait_for(lambda: inventory.remove(orphan) or not world.billing())
        run.destroy()
        assert inventory.find_all(installation, [request.offer]) == []

    def test_an_unreachable_provider_is_never_taken_for_an_empty_one(self, run, world, skipping_clock):
        (attempt,) = run.launch().attempts
        with world.unreachable():
            with pytest.raises(ProviderError):
                inventory_of(run.request).status_of(run.request)
            receipt = run.destroy()
        assert exit_code(receipt) == 5
        assert [leftover.id for leftover in receipt.leftovers] == [attempt.instance_id]
        assert run.destroy().leftovers == ()
        assert world.everything() == []

    def test_a_lost_machine_is_removed_and_replaced_by_one_other(self, run, world):
        (first,) = run.launch().attempts
        alone = len(world.billing())
        # A machine that does not really boot sends no heartbeat.
        run.record.write(attempt_key(1, HEARTBEAT), Heartbeat(at=now(), phase="running"))
        world.lose(first.instance_id)
        wait_for(
            lambda: getattr(inventory_of(run.request).status_of(run.request), "state", None) != "running"
        )
        lost, second = run.launch().attempts
        assert lost.reason in ("machine_lost", "provider_reclaimed")
        assert (second.number, second.ended_at) == (2, None)
        assert len(world.billing()) == alone
        run.destroy()
        assert world.everything() == []

    @pytest.fixture
    def box(self, world, monkeypatch, skipping_clock):
        for name in ("DAYFLY_MACHINE_S3_ACCESS_KEY_ID", "DAYFLY_MACHINE_S3_SECRET_ACCESS_KEY"):
            monkeypatch.delenv(name, raising=False)
        return Box(world)

    @pytest.mark.slow
    def test_a_training_machine_is_previewed_and_unit_tested_without_a_trace(self, box, world, home):
        previewed = box.stack.preview(box.program)
        assert [instance.name for instance in box.instances(previewed)] == ["box"]
        assert "not-known-yet" not in json.dumps([resource.inputs for resource in previewed])
        with world.unreachable():
            assert any(re.search("Instance$|Droplet$", one.typ) for one in declared_by(box.program))
        assert world.everything() == [] and not (home / "storage").exists()

    @pytest.mark.slow
    def test_a_training_machine_is_rented_once_even_after_its_end(self, box, world):
        outputs, observed = box.up(), box.status()
        assert (outputs["id"], observed.state) == (observed.id, "running")
        assert outputs.get("address") == ("127.0.0.1" if box.provider == "local" else observed.address)
        assert outputs["price"] <= outputs["worst_case"] + 0.001 <= 2 * outputs["price"] + 0.001
        steps = list(box.stack.steps)
        assert refresh(box.stack) == []
        assert (box.up(duration="60m"), box.stack.steps) == (outputs, steps)
        world.lose(observed.id)
        wait_for(lambda: getattr(box.status(), "state", None) != "running")
        assert (box.up(), box.stack.steps) == (outputs, steps)
        assert refresh(box.stack) and box.up() == outputs
        assert {step for step, _ in box.stack.steps[len(steps) :]} == {"delete"}
        assert (box.instances(), world.everything()) == ([], [])
        box.stack.destroy()

    @pytest.mark.slow
    def test_a_training_machine_is_replaced_and_destroyed_without_harm_to_its_namesake(self, box, world):
        namesake = Box(world)
        namesake.fail_and_lose_track()
        before = sorted(map(str, world.everything()))
        box.up()
        first, billing = box.status().name, len(world.billing())
        box.up(script="sleep 601")
        assert box.status().name != first and len(world.billing()) == billing
        world.lose(box.status().id)
        box.stack.destroy()
        assert sorted(map(str, world.everything())) == before != []
        namesake.stack.destroy()
        assert world.everything() == []
