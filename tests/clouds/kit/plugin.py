"""Stand-ins for Pulumi's provider plugins, which the real engine reaches over gRPC.

    class Cloud(Plugin):
        name = "cloud"
        config_keys = {"region"}

        @creates("cloud:index:Vm", inputs={"size", "disk.gb", "tags"})
        def create_vm(self, name, inputs):
            return "vm-1", {"address": "192.0.2.1"}

        @deletes("cloud:index:Vm")
        def delete_vm(self, id, state): ...

        @invokes("cloud:index:getImage", inputs={"family"})
        def get_image(self, args):
            return {"id": "image-1"}

Names are camelCase, as on the wire. `disk.gb` allows that key in an object, or in a list of objects; a name
with nothing listed below it, like `tags`, allows any value. Any change to the inputs replaces a resource.
"""

import contextlib
import functools
import inspect
import json
import os
import socketserver
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf import empty_pb2, json_format, struct_pb2
from google.rpc import status_pb2
from pulumi.runtime import rpc
from pulumi.runtime.proto import plugin_pb2, provider_pb2, provider_pb2_grpc


class PluginError(Exception):
    """A failure whose text reaches the engine as it is. Any other exception comes with its traceback."""


class PartlyCreated(PluginError):
    """A create that failed after the resource got its id: Pulumi keeps it in state, and can delete it."""

    def __init__(self, message, id, outputs=None):
        super().__init__(message)
        self.id, self.outputs = str(id), outputs or {}


def _marks(operation, token, inputs):
    def mark(method):
        method.handles = {**getattr(method, "handles", {}), (operation, token): set(inputs)}
        return method

    return mark


def creates(token, *, inputs):
    """`method(name, inputs)` gives `(id, outputs)`. The resource's state is its inputs and outputs.

    A method with a parameter `timeout` is given the custom create timeout in seconds, or None.
    """
    return _marks("create", token, inputs)


def deletes(token):
    return _marks("delete", token, ())


def reads(token):
    """`method(id)` says whether the resource is still there, for a refresh."""
    return _marks("read", token, ())


def invokes(token, *, inputs):
    return _marks("invoke", token, inputs)


class Plugin:
    """One instance stands for one configured provider, so keep the cloud's state elsewhere."""

    name: str
    config_keys = frozenset()
    config: dict

    def configure(self, config):
        """Pulumi sends every setting as text. Lists, objects and booleans are decoded; numbers stay text."""
        config = {k: v for k, v in config.items() if k not in ("version", "pluginDownloadURL", "__internal")}
        self.config = {
            key: json.loads(value) if isinstance(value, str) and _is_json(value) else value
            for key, value in config.items()
        }
        _refuse_unknown(f"provider {self.name}", self.config, self.config_keys)

    def check(self, token, inputs):
        _refuse_unknown(token, inputs, self._handler("create", token)[1])

    def create(self, token, name, inputs, timeout=None):
        self.check(token, inputs)
        method = self._handler("create", token)[0]
        extra = {"timeout": timeout or None} if "timeout" in inspect.signature(method).parameters else {}
        id, outputs = method(name, _whole_numbers(inputs), **extra)
        return str(id), inputs | outputs

    def delete(self, token, id, state):
        self._handler("delete", token)[0](id, _whole_numbers(state))

    def exists(self, token, id):
        return self._handler("read", token)[0](id)

    def invoke(self, token, args):
        method, known = self._handler("invoke", token)
        _refuse_unknown(token, args, known)
        return method(_whole_numbers(args))

    def _handler(self, operation, token):
        for name in dir(type(self)):
            handles = getattr(getattr(type(self), name), "handles", {})
            if (operation, token) in handles:
                return getattr(self, name), handles[operation, token]
        raise PluginError(f"the {self.name} stand-in cannot {operation} {token}")


def _is_json(text):
    return text in ("true", "false") or text.startswith(("[", "{"))


def _refuse_unknown(what, values, known):
    if unknown := sorted(_unknown(values, known, "")):
        raise PluginError(f"{what}: the stand-in does not know {', '.join(unknown)}")


def _unknown(value, known, prefix):
    if isinstance(value, list):
        for item in value:
            yield from _unknown(item, known, prefix)
    elif isinstance(value, dict):
        for key, item in value.items():
            if any(name.startswith(f"{prefix}{key}.") for name in known):
                yield from _unknown(item, known, f"{prefix}{key}.")
            elif prefix + key not in known:
                yield prefix + key


def _whole_numbers(value):
    """The wire has only floats."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def to_struct(values):
    struct = struct_pb2.Struct()
    struct.update(values)
    return struct


def from_struct(struct):
    return json_format.MessageToDict(struct)


def describe(error):
    return str(error) if isinstance(error, PluginError) else "".join(traceback.format_exception(error))


def _rpc(method):
    @functools.wraps(method)
    def call(self, request, context):
        try:
            return method(self, request)
        except Exception as error:
            if isinstance(error, PartlyCreated):
                context.set_trailing_metadata([("grpc-status-details-bin", _partial_state(error, request))])
            context.abort(grpc.StatusCode.UNKNOWN, describe(error)[-6000:])

    return call


def _partial_state(error, request):
    state = to_struct(from_struct(request.properties) | error.outputs)
    status = status_pb2.Status(code=grpc.StatusCode.UNKNOWN.value[0], message=str(error))
    status.details.add().Pack(
        provider_pb2.ErrorResourceInitFailed(
            id=error.id, properties=state, inputs=request.properties, reasons=[str(error)]
        )
    )
    return status.SerializeToString()


def _token_and_name(urn):
    _, _, types, name = urn.split("::", 3)
    return types.split("$")[-1], name


class _Servicer(provider_pb2_grpc.ResourceProviderServicer):
    def __init__(self, plugin):
        self.plugin = plugin

    @_rpc
    def GetPluginInfo(self, request):
        return plugin_pb2.PluginInfo()

    @_rpc
    def CheckConfig(self, request):
        return provider_pb2.CheckResponse(inputs=request.news)

    @_rpc
    def DiffConfig(self, request):
        return provider_pb2.DiffResponse()

    @_rpc
    def Configure(self, request):
        self.plugin.configure({k: rpc.unwrap_rpc_secret(v) for k, v in from_struct(request.args).items()})
        # The engine then sends plain values, and keeps secret the outputs of secret inputs.
        return provider_pb2.ConfigureResponse(acceptSecrets=False)

    @_rpc
    def Check(self, request):
        self.plugin.check(_token_and_name(request.urn)[0], from_struct(request.news))
        return provider_pb2.CheckResponse(inputs=request.news)

    @_rpc
    def Diff(self, request):
        old, new = from_struct(request.old_inputs), from_struct(request.news)
        changed = sorted(key for key in old | new if old.get(key) != new.get(key))
        changes = provider_pb2.DiffResponse.DIFF_SOME if changed else provider_pb2.DiffResponse.DIFF_NONE
        return provider_pb2.DiffResponse(changes=changes, replaces=changed, diffs=changed)

    @_rpc
    def Create(self, request):
        inputs = from_struct(request.properties)
        id, state = self.plugin.create(*_token_and_name(request.urn), inputs, request.timeout)
        return provider_pb2.CreateResponse(id=id, properties=to_struct(state))

    @_rpc
    def Read(self, request):
        if not self.plugin.exists(_token_and_name(request.urn)[0], request.id):
            return provider_pb2.ReadResponse()
        return provider_pb2.ReadResponse(id=request.id, properties=request.properties, inputs=request.inputs)

    @_rpc
    def Delete(self, request):
        self.plugin.delete(_token_and_name(request.urn)[0], request.id, from_struct(request.properties))
        return empty_pb2.Empty()

    @_rpc
    def Invoke(self, request):
        result = self.plugin.invoke(request.tok, from_struct(request.args))
        return provider_pb2.InvokeResponse(**{"return": to_struct(result)})

    @_rpc
    def Cancel(self, request):
        return empty_pb2.Empty()


# The engine starts one plugin process a provider and reads a port from it. This one only asks the test's
# process for a port, and holds its connection until the engine kills it or closes its input.
EXECUTABLE = """#!/bin/bash
exec 3<>/dev/tcp/127.0.0.1/{port}
read -r port <&3
echo "$port"
exec cat >/dev/null
"""


@contextlib.contextmanager
def on_path(make_plugin, folder):
    """Puts `pulumi-resource-NAME` in `folder`, and that on PATH, for the block.

    `make_plugin()` is called for each provider that an engine starts. The plugins run in this process,
    so they may hold the emulator itself.
    """

    class Launch(socketserver.BaseRequestHandler):
        def handle(self):
            server = grpc.server(ThreadPoolExecutor(16))
            provider_pb2_grpc.add_ResourceProviderServicer_to_server(_Servicer(make_plugin()), server)
            port = server.add_insecure_port("127.0.0.1:0")
            server.start()
            try:
                self.request.sendall(f"{port}\n".encode())
                self.request.recv(1)
            finally:
                server.stop(0)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Launch) as launcher:
        launcher.daemon_threads = True
        name = make_plugin().name
        executable = folder / f"pulumi-resource-{name}"
        folder.mkdir(parents=True, exist_ok=True)
        executable.write_text(EXECUTABLE.format(port=launcher.server_address[1]))
        executable.chmod(0o755)
        threading.Thread(target=launcher.serve_forever, args=(0.02,), daemon=True).start()
        before = os.environ["PATH"]
        os.environ["PATH"] = f"{folder}{os.pathsep}{before}"
        try:
            yield executable
        finally:
            os.environ["PATH"] = before
            launcher.shutdown()
