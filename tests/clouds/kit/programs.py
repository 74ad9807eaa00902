"""Programs of a user's own that give a job an explicit provider."""

import pulumi

from dayfly.components import deferred, explicit
from dayfly.spec.load import load
from dayfly.stacks import TrainingJob
from tests.clouds.kit import inprocess


def training(job, make_provider=None, wait=False):
    def program():
        opts = pulumi.ResourceOptions(providers=[make_provider()] if make_provider else [])
        pulumi.export("status", TrainingJob("train", job, wait=wait, opts=opts).status)

    return program


def carried(job, make_provider=None, config=None):
    """What a preview makes of the job: its spec, and whether all is known."""
    answers = []

    async def work(component):
        answers.append(await explicit.carried(load(job).spec, component))

    def program():
        opts = pulumi.ResourceOptions(providers=[make_provider()] if make_provider else [])
        pulumi.export(
            "done", deferred.later(work(pulumi.ComponentResource("test:index:Job", "job", None, opts)))
        )

    inprocess.Stack(config=config).preview(program)
    return answers[0]
