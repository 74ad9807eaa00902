"""Parts for the Pulumi programs that tests write, and a way to run one under `set_mocks`."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor

import pulumi
from pulumi import dynamic


class _Echo(dynamic.ResourceProvider):
    def create(self, props):
        return dynamic.CreateResult("id", {"value": props.get("given")})


class Made(dynamic.Resource):
    """Stands for a bucket, a subnet or a deployment: its `value` is unknown until it is created."""

    def __init__(self, name, given="", opts=None):
        super().__init__(_Echo(), name, {"given": given, "value": None}, opts)


class Recorder(pulumi.runtime.Mocks):
    """The mocks that Pulumi's guide suggests."""

    def __init__(self):
        self.declared = []

    def new_resource(self, args):
        self.declared.append(args)
        return f"{args.name}_id", args.inputs

    def call(self, args):
        return {}


def mocked(program, preview=False):
    """Gives the value of the Output that `program` returns, and the resources that it has declared."""
    mocks, values = Recorder(), []

    def main():
        asyncio.set_event_loop(asyncio.new_event_loop())
        pulumi.runtime.set_mocks(mocks, preview=preview)
        pulumi.runtime.test(lambda: pulumi.Output.from_input(program()).apply(values.append))()

    with ThreadPoolExecutor(1) as thread:  # keeps the SDK's globals out of the other tests
        thread.submit(contextvars.Context().run, main).result()
    return values[0] if values else None, mocks.declared
