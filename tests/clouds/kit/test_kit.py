"""The kit's own checks: an emulator is only as truthful as these parts."""

import os
import subprocess
import sys
from decimal import Decimal

import httpx
import pulumi
import pytest
from pulumi import dynamic

from dayfly.stacks.engine import install
from tests import tools
from tests.clouds.kit.inprocess import Stack, StepFailed
from tests.clouds.kit.meter import Meter
from tests.clouds.kit.plugin import PartlyCreated, Plugin, PluginError, creates, deletes, invokes, on_path
from tests.clouds.kit.server import Server


@pytest.fixture
def server():
    with Server() as server:
        server.made = []
        server.route("POST", "/things/{name*}", lambda request, name: (201, [server.made.append(name)]))
        yield server


def test_a_fault_comes_before_or_after_the_effect_and_runs_out(server):
    server.fault("POST", "/early", 503)
    server.fault("POST", "/late", 500, after=True)
    names = ["early", "late", "early", "a/b%20c"]
    assert [httpx.post(f"{server.url}/things/{name}").status_code for name in names] == [503, 500, 201, 201]
    assert server.made == ["late", "early", "a/b c"]
    assert [request.status for request in server.seen("POST", "early")] == [503, 201]


def test_refusing_cuts_open_connections_and_then_serves_again(server):
    with httpx.Client(base_url=server.url) as client:
        client.post("/things/a")
        with server.refusing(), pytest.raises(httpx.TransportError):
            client.post("/things/b")
        client.post("/things/c")
    assert server.made == ["a", "c"]


def test_a_crashed_handler_fails_the_test():
    with pytest.raises(AssertionError, match="ZeroDivisionError"), Server() as server:
        server.route("GET", "/", lambda request: 1 / 0)
        httpx.get(server.url)


def test_the_meter_rounds_up_and_keeps_a_minimum():
    now = [0]
    meter = Meter(lambda: now[0])
    meter.start("vm", "3.60", minimum=60)
    meter.start("disk", "0.36", kind="volume", increment=600)
    now[0] = 10
    meter.stop("vm")
    now[0] = 601
    assert (meter.total("compute"), meter.total(), meter.billing()) == (
        Decimal("0.06"),
        Decimal("0.18"),
        ["disk"],
    )


class Toy(Plugin):
    name = "toy"
    config_keys = {"region"}

    def __init__(self, log):
        self.log = log

    @creates("toy:index:Vm", inputs={"size", "disk.gb", "script"})
    def create_vm(self, name, inputs, timeout):
        if inputs["size"] == "huge":
            raise PluginError("no capacity")
        if inputs["size"] == "slow":
            raise PartlyCreated(f"not ready after {timeout:.0f} s", "slow")
        self.log.append(f"create {inputs['size']} {inputs['disk']['gb']} {self.config['region']}")
        return inputs["size"], {}

    @deletes("toy:index:Vm")
    def delete_vm(self, id, state):
        self.log.append(f"delete {id}")

    @invokes("toy:index:getSize", inputs={"like"})
    def get_size(self, args):
        return {"size": args["like"]}


class Note(dynamic.Resource, name="Note"):
    pass


class Writer(dynamic.ResourceProvider):
    def create(self, props):
        return dynamic.CreateResult("note", {"text": f"{props['vm']} {props['count']!r}"})


def program(size, disk="gb"):
    provider = pulumi.ProviderResource("toy", "north", {"region": "north"})
    size = pulumi.runtime.invoke("toy:index:getSize", {"like": size}, pulumi.InvokeOptions(provider=provider))
    inputs = {"size": size.value["size"], "disk": {disk: 10}, "script": pulumi.Output.secret("hush")}
    options = pulumi.ResourceOptions(provider=provider, custom_timeouts=pulumi.CustomTimeouts(create="2m"))
    vm = pulumi.CustomResource("toy:index:Vm", "vm", inputs, options)
    options = pulumi.ResourceOptions(ignore_changes=["vm"])
    note = Note(Writer(), "note", {"vm": vm.id, "count": 1, "text": None}, options)
    pulumi.export("text", note.text)


LIFE = ["create small 10 north", "create large 10 north", "delete small", "delete slow", "delete large"]


def test_in_process_a_replacement_comes_first_and_a_failed_up_deletes_nothing():
    log = []
    stack = Stack(lambda: Toy(log))
    assert [r.name for r in stack.preview(lambda: program("small"))] == ["north", "vm", "note"]
    assert log == []
    for size in ("small", "small", "large"):
        assert stack.up(lambda size=size: program(size)) == {"text": "small 1.0"}
    assert stack.of_type("toy:index:Vm")[0].secrets == {"script"}
    with pytest.raises(StepFailed, match="no capacity"):
        stack.up(lambda: program("huge"))
    with pytest.raises(StepFailed, match="does not know disk.gib"):
        stack.up(lambda: program("small", disk="gib"))
    with pytest.raises(StepFailed, match="not ready after 120 s"):
        stack.up(lambda: program("slow"))
    stack.destroy()
    assert (log, stack.resources) == (LIFE, [])


@pytest.mark.engine
@pytest.mark.slow
def test_the_real_engine_does_the_same_through_a_plugin_on_path(tmp_path):
    (tmp_path / "Pulumi.yaml").write_text("name: toy\nruntime: python\n")
    (tmp_path / "__main__.py").write_text(
        f"import os\nfrom {__name__} import program\nprogram(os.environ['SIZE'])"
    )
    engine = install.find().parent

    def run(*args, size=""):
        env = os.environ | {
            "PATH": f"{os.environ['PATH']}:{engine}",
            "PYTHONPATH": str(tools.ROOT),
            "PULUMI_PYTHON_CMD": sys.executable,
            "PULUMI_BACKEND_URL": tmp_path.as_uri(),
            "PULUMI_CONFIG_PASSPHRASE": "toy",
            "SIZE": size,
        }
        done = subprocess.run(
            [engine / "pulumi", *args], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        return done.stdout + done.stderr

    log = []
    with on_path(lambda: Toy(log), tmp_path / "plugins"):
        run("stack", "init", "test")
        for size in ("small", "small", "large"):
            assert "small 1.0" in run("up", "--yes", "--skip-preview", size=size)
        assert "no capacity" in run("up", "--yes", "--skip-preview", size="huge")
        assert "not ready after 120 s" in run("up", "--yes", "--skip-preview", size="slow")
        state = run("stack", "export")
        assert "toy:index:Vm" in state
        assert "hush" not in state
        run("destroy", "--yes", "--skip-preview")
    assert (log[:3], sorted(log)) == (LIFE[:3], sorted(LIFE))
