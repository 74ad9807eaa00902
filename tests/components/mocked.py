"""Runs a Pulumi program under `set_mocks`, as a user's unit test would."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor

import pulumi
from pulumi.runtime import settings, stack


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
