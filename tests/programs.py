"""Parts for the Pulumi programs that tests write, and a way to run one under `set_mocks`."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor

import pulumi
from pulumi import dynamic
from pulumi.runtime import settings, stack


class _Keeps(dynamic.ResourceProvider):
    def create(self, props):
        return dynamic.CreateResult("id", {"value": props.get("given")})


class Made(dynamic.Resource):
    """Stands for a bucket, a subnet or a deployment: its `value` is unknown until it is created."""

    def __init__(self, name, given="", opts=None):
        super().__init__(_Keeps(), name, {"given": given, "value": None}, opts)


class Echo(pulumi.runtime.Mocks):
    def __init__(self):
        self.declared = []

    def new_resource(self, args):
        self.declared.append(args)
        return f"{args.name}-id", args.inputs

    def call(self, args):
        raise AssertionError(f"the program called {args.token}")


def declared_by(program, preview=False):
    mocks = Echo()

    async def main():
        settings.reset_options()
        pulumi.runtime.set_mocks(mocks, project="project", stack="dev", preview=preview)
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)  # one error fails many outputs
        await stack.run_pulumi_func(program)

    # A thread and a context of its own keep the SDK's globals and event loop out of the caller's.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(contextvars.Context().run, asyncio.run, main()).result()
    return mocks.declared
