"""Opening a run for a plan, on a stack that dayfly drives."""

import contextlib
import os

from dayfly.errors import DayflyError, RecordError, StillBillingError, StoreError, UsageError
from dayfly.record import job_secrets, launches, run_ids, stores
from dayfly.record.run_record import RUN, RunRecord
from dayfly.record.store import Store
from dayfly.stacks import hooks
from dayfly.stacks.engine import backend, install
from dayfly.stacks.prepare.plan import Plan
from dayfly.stacks.prepare.upload import is_uploaded
from dayfly.stacks.reporter import Reporter
from dayfly.stacks.runs.loop import Lifecycle


def open_run(plan: Plan, stack: str | None, replace: bool, reporter: Reporter) -> RunRecord:
    """A new record, or the open one of that name if it holds the same job."""
    try:
        record = _open_run(plan, stack, replace, reporter)
    except StoreError as error:  # no machine exists yet
        raise UsageError(error.what, error.hint) from error
    job_secrets.hand_to_engine(record, plan.spec.secrets)
    return record


def _require_shared_state(plan: Plan) -> None:
    """A CI runner is thrown away, so it may only start a run that another computer can find and remove."""
    if os.environ.get("DAYFLY_EPHEMERAL") != "true" or plan.storage.scheme == "file":
        return
    if not os.environ.get("PULUMI_BACKEND_URL"):
        hint = "Set PULUMI_BACKEND_URL to a bucket, like `s3://bucket/state`, and PULUMI_CONFIG_PASSPHRASE."
        raise UsageError("the run's Pulumi state would be lost with this runner", hint)
    searched = stores.configured()
    if not searched or searched.url != plan.storage.url:
        what = f"the run would be recorded at {plan.storage.url}, where a later runner does not look"
        raise UsageError(what, "Set DAYFLY_STORAGE to that, or remove `storage` from the job.")


def _open_run(plan: Plan, stack: str | None, replace: bool, reporter: Reporter) -> RunRecord:
    _require_shared_state(plan)
    name = run_ids.check_name(stack) if stack else run_ids.random_name(plan.spec.name)
    store = Store(plan.storage)
    record = run_ids.open_run(store, name)
    if record:
        try:
            launches.require_intact(record)
        except RecordError as error:
            hint = f"Its machine may still bill. End it with `dayfly destroy {record.run_id}`."
            raise StillBillingError(error.what, hint, error.where) from None
    if record and not record.run.owner.managed:
        owner = record.run.owner
        what = f"the run `{record.run_id}` belongs to your own stack {owner.project}/{owner.stack}"
        raise UsageError(what, "Choose another --stack.")
    if record and record.run.fingerprint != plan.contents.fingerprint and not replace:
        what = f"the run `{record.run_id}` is still open, with another spec or code"
        hint = "Add --replace to cancel it and start this one, or choose another --stack."
        last = [record.read_attempt(request) for request in record.requests()[-1:]]
        if any(one.heartbeat and one.heartbeat.held and not (one.result or one.end) for one in last):
            hint = f"Its machine is held: `dayfly retry {record.run_id}` runs your changes there. {hint}"
        raise UsageError(what, hint)
    install.ensure(reporter)
    if record and (record.run.fingerprint != plan.contents.fingerprint or not is_uploaded(record)):
        reporter.note(f"replacing the run {record.run_id}")
        if Lifecycle(record, reporter).destroy().leftovers:
            raise StillBillingError(
                f"`{record.run_id}` is not removed", f"See `dayfly status {record.run_id}`."
            )
        record = None
    if record:
        reporter.note(f"the run {record.run_id} is already open with this job")
        return record
    record = run_ids.next_run(store, name)
    owner = backend.new_owner(backend.project_of(store), record.run_id, name)
    hooks.approve(record, plan.spec)
    reporter.busy("uploading the job")
    try:
        contents = plan.contents.with_rules(plan.policies, plan.allow_unattended)
        contents.upload(record, owner, plan.offers, reporter.moved)
    except (KeyboardInterrupt, StoreError, OSError):
        with contextlib.suppress(DayflyError):
            if record.has(RUN) and not record.requests():
                run_ids.close(record)
                store.delete_under(record.key(""))
        raise
    reporter.note(f"run {record.run_id}, recorded at {record.url}")
    return record
