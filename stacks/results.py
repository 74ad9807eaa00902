"""Result and Export: what other resources of a user's program depend on.

Stored state names the provider classes by import path: they must stay here, under these names.
"""

from dataclasses import replace
from typing import Any

import pulumi
from pulumi import dynamic

from dayfly.components.machine import FixedProvider, record_at
from dayfly.plan.attempt_end import conclude, is_over
from dayfly.plan.receipt import receipt_of
from dayfly.record import exports, formats
from dayfly.record.formats import Receipt
from dayfly.record.run_record import RUN, RunRecord
from dayfly.stacks.attempts.status import observe

_KEYS = ("storage", "run_id", "status")


class Result(dynamic.Resource, module="dayfly", name="Result"):
    """Its inputs are known once the job has ended, so `depends_on` waits for that."""

    def __init__(
        self, name: str, ended: pulumi.Output[tuple[RunRecord, Receipt]], parent: pulumi.Resource
    ) -> None:
        values = ended.apply(lambda known: known[0].address | {"status": known[1].status})
        props = {key: values[key] for key in _KEYS}
        super().__init__(ResultProvider(), name, props, pulumi.ResourceOptions(parent=parent))


class ResultProvider(FixedProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult("result", _outputs(props))

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        # Never a replacement, for which the engine would delete a published model before the new one exists.
        return dynamic.DiffResult(changes=_outputs(_olds) != _outputs(_news))

    def update(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_outputs(_news))

    def read(self, id_: str, props: dict[str, Any]) -> dynamic.ReadResult:
        record, now = record_at(props), formats.now()
        if not record.has(RUN):
            return dynamic.ReadResult(id_, _outputs(props))
        state, observed = observe(record)
        for last in state.attempts[-1:]:
            if last.end is None and is_over(last, observed, now):
                ended = replace(last, end=conclude(last, observed, now, state.cancelled))
                state = replace(state, attempts=(*state.attempts[:-1], ended))
        receipt = receipt_of(record, state, now)
        lost = {"reason": receipt.reason} if receipt.status == "interrupted" else {}
        return dynamic.ReadResult(id_, _outputs(props) | {"status": receipt.status} | lost)


def _outputs(props: dict[str, Any]) -> dict[str, Any]:
    return {key: props.get(key) for key in _KEYS}


class Export(dynamic.Resource, module="dayfly", name="Export"):
    """Gives an artifact an address of its own. The copy stays with the run's record."""

    def __init__(self, record: RunRecord, path: str, opts: pulumi.ResourceOptions) -> None:
        super().__init__(ExportProvider(), f"{record.run_id}/{path}", record.address | {"path": path}, opts)


class ExportProvider(FixedProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        exports.export(record_at(props), props["path"])
        return dynamic.CreateResult(props["path"], {})
