"""What is posted about a run, or about a sweep or bench as a whole."""

import collections
from collections.abc import Sequence
from decimal import Decimal
from urllib.parse import quote

from dayfly.market.cost import format_usd, usd
from dayfly.notify import markup
from dayfly.notify.markup import code
from dayfly.plan.sweep import Row
from dayfly.record.formats import FINAL, Owner, Receipt
from dayfly.record.run_record import RunRecord
from dayfly.spec.model import Location

_SHOWN_METRICS, _SHOWN_FAILURES = 6, 10
_FIELDS = {"run_id", "name", "status", "reason", "exit_code", "detail", "metrics", "tags", "record"}
_VERBS = {"held": "failed", "interrupted": "was interrupted", "cancelled": "was cancelled"}
_MAY_BILL = "Something may still be billing."


def of_run(record: RunRecord, receipt: Receipt) -> dict[str, object]:
    cost = "Cost" if receipt.status in FINAL and not receipt.leftovers else "Cost so far"
    outcome = _VERBS.get(receipt.status, receipt.status) + _reason(receipt.reason)
    amount = format_usd(receipt.cost.total_usd)
    head = [f"dayfly: the run {code(receipt.run_id)} {outcome}. {cost}: about ${amount}.", _warning(receipt)]
    shown = list(receipt.metrics.items())[:_SHOWN_METRICS]
    labelled = {
        "Detail": receipt.detail or "",
        "Job": receipt.name,
        "Metrics": ", ".join(f"{name} {value:g}" for name, value in shown),
        "Tags": ", ".join(f"{key}={value}" for key, value in receipt.tags.items()),
    }
    details = [f"{label}: {span}" for label, text in labelled.items() if (span := code(text))]
    link = _console_link(receipt.record, record.store.location)
    command = _next_command(receipt, record.run.owner)
    fields = receipt.model_dump(mode="json", include={*_FIELDS, "held_until"})
    fields |= {"cost_usd": str(receipt.cost.total_usd), "link": link or receipt.record, "next": command}
    return markup.body(head, details, _foot(command, receipt.record, link), fields)


def of_many(kind: str, name: str, rows: Sequence[Row], storage: Location) -> dict[str, object]:
    """`kind` is `sweep` or `bench`."""
    counts = collections.Counter(row.status.replace("_", " ") for row in rows)
    outcome = ", ".join(f"{count} {status}" for status, count in counts.items())
    total = usd(sum((row.receipt.cost.total_usd for row in rows if row.receipt), Decimal(0)))
    head = [f"dayfly: the {kind} {code(name)}: {outcome}. Cost: about ${format_usd(total)}."]
    command = "dayfly ls"
    if any(row.status == "unknown" or (row.receipt and row.receipt.leftovers) for row in rows):
        head, command = [*head, _MAY_BILL], "dayfly watch --all"
    failed = [row for row in rows if row.status == "failed"][:_SHOWN_FAILURES]
    details = [f"{code(row.run_id or '')} failed{_reason(row.reason)}" for row in failed]
    runs = [
        {"run_id": row.run_id, "status": row.status, "reason": row.reason}
        | {"cost_usd": str(row.receipt.cost.total_usd) if row.receipt else None}
        for row in rows
    ]
    records = (storage / "runs").url
    link = _console_link(records, storage)
    fields = {kind: name, "runs": runs, "cost_usd": str(total), "link": link or records, "next": command}
    return markup.body(head, details, _foot(command, records, link), fields)


def _reason(reason: str | None) -> str:
    return f" ({reason.replace('_', ' ')})" if reason else ""


def _foot(command: str, url: str, link: str | None) -> list[str]:
    return [f"Next: {code(command)}", f"Record: {code(url, 600)}", link or ""]


def _warning(receipt: Receipt) -> str:
    if receipt.held_until:
        until, hourly = f"{receipt.held_until:%Y-%m-%d %H:%M} UTC", format_usd(receipt.cost.hourly_usd)
        return f"Its machine waits for a retry until {until}, at ${hourly} an hour."
    if any(not one.kept for one in receipt.leftovers):
        return _MAY_BILL
    if receipt.leftovers:
        return "Its volume holds the outputs, and bills until they are recovered."
    return "It waits for you to start the next attempt." if receipt.status == "interrupted" else ""


def _next_command(receipt: Receipt, owner: Owner) -> str:
    run_id = receipt.run_id
    if receipt.status == "held":
        return f"dayfly retry {run_id}"
    if receipt.status == "interrupted":
        return f"dayfly watch {run_id}" if owner.managed else f"pulumi up --stack {owner.stack}"
    if receipt.leftovers:
        return f"dayfly {'recover' if all(one.kept for one in receipt.leftovers) else 'destroy'} {run_id}"
    if receipt.status == "succeeded" and receipt.artifacts:
        return f"dayfly fetch {run_id} {run_id}"
    return f"dayfly {'logs' if receipt.status == 'failed' and receipt.attempts else 'status'} {run_id}"


def _console_link(url: str, storage: Location) -> str | None:
    """The folder in its cloud's console, which asks for the reader's own login."""
    bucket, _, prefix = url.partition("://")[2].partition("/")
    folder = quote(prefix).replace("_", "%5F").replace("~", "%7E")  # these would be markup
    if storage.scheme == "gs":
        return f"https://console.cloud.google.com/storage/browser/{bucket}/{folder}"
    if storage.scheme == "s3" and not storage.endpoint:
        return f"https://s3.console.aws.amazon.com/s3/buckets/{bucket}?prefix={folder}/"
    return None
