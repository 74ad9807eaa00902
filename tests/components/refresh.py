"""`pulumi refresh` for the dynamic resources of an in-process stack."""

from dataclasses import replace

from tests.clouds.kit.inprocess import DYNAMIC


def refresh(stack):
    """Gives the resources that it dropped or changed, as they were."""
    after, changed = [], []
    for resource in stack.resources:
        now = resource
        if resource.type.startswith(DYNAMIC):
            read = stack._dynamic(resource).read(resource.id, dict(resource.outputs))
            now = replace(resource, outputs=read.outs) if read.id else None
        after += [now] if now else []
        changed += [] if now == resource else [resource]
    stack.resources = after
    return changed
