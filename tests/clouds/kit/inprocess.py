"""Runs a Pulumi program in this process, against stand-in plugins and the program's dynamic providers.

It keeps the engine's habits that matter to teardown: `destroy` runs no program, deletes come last in an
`up`, a replacement is created first, a failed create ends the `up` and deletes nothing, and dynamic
providers are unpickled from state and see numbers as floats. It has no lock, aliases, refresh or nested
`ignore_changes`.
"""

import asyncio
import base64
import contextvars
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import dill
from google.protobuf import empty_pb2
from pulumi.dynamic import Config, ConfigureRequest
from pulumi.runtime import config as runtime_config
from pulumi.runtime import mocks, rpc, settings, stack
from pulumi.runtime.proto import resource_pb2

from tests.clouds.kit.plugin import PartlyCreated, describe, from_struct, to_struct

DYNAMIC, PROVIDER, ROOT = "pulumi-python:dynamic", "pulumi:providers:", "pulumi:pulumi:Stack"


class StepFailed(Exception):
    """A provider failed. As with the engine, only the text gets through."""


@dataclass(frozen=True)
class Resource:
    urn: str
    type: str
    name: str
    custom: bool
    inputs: dict  # camelCase, secrets in clear
    secrets: frozenset  # the inputs and outputs that Pulumi would encrypt
    parent: str
    dependencies: frozenset  # URNs
    provider: str  # the URN of an explicit provider, or ""
    config: dict  # that provider's settings, or the stack's for the package
    options: resource_pb2.RegisterResourceRequest = field(repr=False)
    id: str = ""
    outputs: dict = field(default_factory=dict)


class Stack:
    """`plugins` are callables that each make a `Plugin`. `config` has keys like `aws:region`."""

    def __init__(self, *plugins, project="dayfly", name="test", config=None):
        self.plugins = {make().name: make for make in plugins}
        self.project, self.name, self.config = project, name, dict(config or {})
        self.resources = []  # the state
        self.outputs = {}
        self.steps = []  # ("create" | "update" | "delete", Resource), over the stack's life

    def preview(self, program):
        """The resources that the program declares. Nothing is created."""
        return list(self._run(program, preview=True).declared.values())

    def up(self, program):
        """Gives the stack's outputs, secrets in clear."""
        monitor = self._run(program, preview=False)
        self.outputs = monitor.outputs
        self._delete([r for r in self.resources if monitor.declared.get(r.urn) is not r])
        return self.outputs

    def destroy(self):
        self._delete(list(self.resources))
        self.outputs = {}

    def of_type(self, token):
        return [resource for resource in self.resources if resource.type == token]

    def _run(self, program, preview):
        monitor = _Monitor(self, preview)

        async def main():
            settings.reset_options(self.project, self.name, preview=preview, organization="organization")
            settings.SETTINGS.monitor, settings.SETTINGS.engine = monitor, mocks.MockEngine(None)
            runtime_config.set_all_config(self.config, [])
            loop = asyncio.get_running_loop()
            loop.set_default_executor(ThreadPoolExecutor(64))
            loop.set_exception_handler(lambda *_: None)  # one failure reaches every output that waits for it
            await stack.run_in_stack(program)

        # A thread and a context of its own keep the SDK's globals and event loop out of the caller's.
        with ThreadPoolExecutor(1) as thread:
            error = thread.submit(contextvars.Context().run, asyncio.run, main()).exception()
        if monitor.failure or error:
            raise monitor.failure or error
        return monitor

    def _delete(self, doomed):
        if protected := [resource.urn for resource in doomed if resource.options.protect]:
            raise StepFailed(f"protected, so nothing was deleted: {', '.join(protected)}")
        going = {resource.urn for resource in doomed}
        while doomed:
            needed = {urn for r in doomed for urn in (r.parent, r.provider, *r.dependencies)}
            resource = next(r for r in reversed(doomed) if r.urn not in needed)
            skipped = resource.options.retainOnDelete or resource.options.deletedWith in going
            if _is_managed(resource) and not skipped:
                try:
                    if resource.type.startswith(DYNAMIC):
                        self._dynamic(resource).delete(resource.id, _props(resource.outputs))
                    else:
                        self._plugin(resource.type, resource.config).delete(
                            resource.type, resource.id, resource.outputs
                        )
                except Exception as error:
                    raise StepFailed(f"deleting {resource.urn}: {describe(error)}") from None
                self.steps.append(("delete", resource))
            doomed = [r for r in doomed if r is not resource]
            self.resources = [r for r in self.resources if r is not resource]

    def _plugin(self, token, config):
        plugin = self.plugins[token.split(":")[0]]()
        plugin.configure(config)
        return plugin

    def _dynamic(self, resource):
        provider = dill.loads(base64.b64decode(resource.inputs["__provider"]))
        provider.configure(ConfigureRequest(config=Config(self.config, self.project)))
        return provider


class _Monitor:
    """Not a `MockMonitor`, under which dayfly would create nothing."""

    def __init__(self, stack, preview):
        self.stack, self.preview = stack, preview
        self.declared, self.outputs, self.failure = {}, {}, None
        self.lock = threading.Lock()

    def make_urn(self, parent, type_, name):
        parents = parent.split("::")[2] if parent else ROOT
        types = type_ if parents == ROOT else f"{parents}${type_}"
        return f"urn:pulumi:{self.stack.name}::{self.stack.project}::{types}::{name}"

    def SignalAndWaitForShutdown(self, request):
        return empty_pb2.Empty()

    def SupportsFeature(self, request):
        return resource_pb2.SupportsFeatureResponse(hasSupport=request.id in ("secrets", "deletedWith"))

    def GetDeploymentInfo(self, request):
        features = ["RESOURCE_MONITOR_FEATURE_SECRETS", "RESOURCE_MONITOR_FEATURE_DELETED_WITH"]
        return resource_pb2.DeploymentInfo(supportedFeatures=features)

    def Invoke(self, request):
        if request.tok == "pulumi:pulumi:getResource":
            found = self.declared[from_struct(request.args)["urn"]]
            state = {k: rpc.wrap_rpc_secret(v) if k in found.secrets else v for k, v in found.outputs.items()}
            return resource_pb2.ResourceInvokeResponse(**{"return": to_struct({"state": state})})
        try:
            plugin = self.stack._plugin(request.tok, self._config(request.tok, request.provider))
            result = plugin.invoke(request.tok, _reveal(from_struct(request.args)))
        except Exception as error:
            raise StepFailed(f"invoking {request.tok}: {describe(error)}") from None
        return resource_pb2.ResourceInvokeResponse(**{"return": to_struct(result)})

    def RegisterResourceOutputs(self, request):
        if request.urn.split("::")[2] == ROOT:
            self.outputs = _reveal(from_struct(request.outputs))
        return empty_pb2.Empty()

    def RegisterResource(self, request):
        urn = self.make_urn(request.parent, request.type, request.name)
        if request.type == ROOT:
            return resource_pb2.RegisterResourceResponse(urn=urn)
        if self.failure:
            raise self.failure
        try:
            resource = self._register(urn, request)
        except Exception as error:
            self.failure = self.failure or StepFailed(f"{urn}: {describe(error)}")
            raise self.failure from None
        outputs = {
            key: rpc.wrap_rpc_secret(value) if key in resource.secrets else value
            for key, value in resource.outputs.items()
        }
        return resource_pb2.RegisterResourceResponse(urn=urn, id=resource.id, object=to_struct(outputs))

    def _register(self, urn, request):
        with self.lock:
            assert urn not in self.declared, "duplicate resource URN"
            self.declared[urn] = None
            old = next((r for r in reversed(self.stack.resources) if r.urn == urn), None)
        sent = from_struct(request.object)
        inputs = _reveal(sent)
        secrets = {key for key in sent if sent[key] != inputs[key]} | set(request.additionalSecretOutputs)
        if old:
            for path in request.ignoreChanges:
                assert path.isidentifier() or path == "*", f"cannot ignore changes to {path} in process"
            ignored = set(inputs | old.inputs if "*" in request.ignoreChanges else request.ignoreChanges)
            inputs = {k: v for k, v in inputs.items() if k not in ignored}
            inputs |= {k: v for k, v in old.inputs.items() if k in ignored}
        new = Resource(
            urn=urn,
            type=request.type,
            name=request.name,
            custom=request.custom,
            inputs=inputs,
            secrets=frozenset(secrets),
            parent=request.parent,
            dependencies=frozenset(request.dependencies),
            provider=request.provider.rpartition("::")[0],
            config=self._config(request.type, request.provider),
            options=request,
        )
        step, new = self._apply(old, new)
        with self.lock:
            self.declared[urn] = new
            if not self.preview:
                # A replaced resource stays in the state until the deletes at the end.
                kept = [r for r in self.stack.resources if r is not old or step == "create"]
                self.stack.resources = [*kept, new]
                if step != "same":
                    self.stack.steps.append((step, new))
        return new

    def _apply(self, old, new):
        if not _is_managed(new):
            return "same", replace(
                new, id="provider" if new.custom else "", outputs=new.inputs if new.custom else {}
            )
        if new.type.startswith(DYNAMIC):
            return self._apply_dynamic(old, new)
        plugin = self.stack._plugin(new.type, new.config)
        plugin.check(new.type, new.inputs)
        if old and old.inputs == new.inputs:
            return "same", replace(new, id=old.id, outputs=old.outputs)
        if self.preview:
            return "create", new
        try:
            id, outputs = plugin.create(
                new.type, new.name, new.inputs, _seconds(new.options.customTimeouts.create)
            )
        except PartlyCreated as error:
            with self.lock:
                self.stack.resources.append(replace(new, id=error.id, outputs=new.inputs | error.outputs))
            raise
        return "create", replace(new, id=id, outputs=from_struct(to_struct(outputs)))

    def _apply_dynamic(self, old, new):
        provider, step = self.stack._dynamic(new), "create"
        checked = _checked(provider, old.inputs if old else {}, new.inputs)
        if old:
            diff = provider.diff(old.id, _props(old.outputs), _props(new.inputs))
            if not (old.inputs != new.inputs if diff.changes is None else diff.changes):
                return "same", replace(new, id=old.id, outputs=old.outputs)
            step = "create" if diff.replaces else "update"
            if diff.replaces:
                checked = _checked(provider, {}, new.inputs)
            deletes_first = diff.delete_before_replace or new.options.deleteBeforeReplace
            if diff.replaces and deletes_first and not self.preview:
                self.stack._delete([old])
        if self.preview:
            return step, new
        if step == "create":
            result = provider.create(checked.inputs)
            id = result.id
        else:
            result, id = provider.update(old.id, _props(old.outputs), checked.inputs), old.id
        outputs = {**(result.outs or {}), "__provider": new.inputs["__provider"]}
        return step, replace(new, id=id, outputs=from_struct(to_struct(outputs)))

    def _config(self, token, provider):
        if provider:
            return self.declared[provider.rpartition("::")[0]].inputs
        prefix = token.split(":")[0] + ":"
        return {k.removeprefix(prefix): v for k, v in self.stack.config.items() if k.startswith(prefix)}


def _checked(provider, olds, news):
    checked = provider.check(_props(olds), _props(news))
    if checked.failures:
        raise StepFailed("; ".join(failure.reason for failure in checked.failures))
    return checked


def _is_managed(resource):
    return resource.custom and not resource.type.startswith(PROVIDER)


def _seconds(duration):
    units = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
    return sum(float(number) * units[unit] for number, unit in re.findall(r"([\d.]+)(ms|h|m|s)", duration))


def _props(values):
    """What a dynamic provider is given: the SDK drops nulls and private keys on the way."""
    return rpc.deserialize_properties(to_struct(values), keep_unknowns=True)


def _reveal(value):
    if isinstance(value, dict):
        if rpc.is_rpc_secret(value):
            return _reveal(value.get("value"))
        return {key: _reveal(item) for key, item in value.items()}
    return [_reveal(item) for item in value] if isinstance(value, list) else value
