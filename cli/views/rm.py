"""What `dayfly rm --older-than` will delete, and what it has deleted."""

import collections
from decimal import Decimal

from dayfly.cli.views import show
from dayfly.market.cost import format_usd, usd
from dayfly.report.cost import storage
from dayfly.report.cost.showback import known_sum
from dayfly.spec.units import format_bytes
from dayfly.stacks.commands.rm import Choice, Target, Targets


def print_result(choice: Choice, deleted: Targets, checkpoints_only: bool, dry_run: bool) -> None:
    listed, freed = choice.targets if dry_run else deleted, set(deleted)
    amount = _monthly(listed)
    answer = {
        "dry_run": dry_run,
        "checkpoints_only": checkpoints_only,
        "runs": [
            {"run_id": it.record.run_id, "record": it.url, "bytes": it.bytes, "removed": it in freed}
            for it in choice.runs
        ],
        "sweep_uploads": [
            {"sweep": it.sweep, "url": it.url, "bytes": it.bytes, "removed": it in freed}
            for it in choice.uploads
        ],
        "spared": [record.run_id for record in choice.spared],
        "skipped": choice.skipped,
        "bytes": sum(target.bytes for target in listed),
        "monthly_usd": None if amount is None else str(amount),
    }
    text = f"Freed {_summary(deleted)}." if deleted else "Nothing was deleted."
    show.answer(answer, text if choice.targets or choice.skipped else "Nothing to delete.")


def plan_text(targets: Targets, checkpoints_only: bool) -> str:
    rows = [(one.url, f"{one.created_at:%Y-%m-%d %H:%M}", format_bytes(one.bytes)) for one in targets]
    lines = [show.table([("LOCATION", "CREATED (UTC)", "SIZE"), *rows]), f"This frees {_summary(targets)}."]
    if checkpoints_only:
        lines.append("Only checkpoints go, so these runs cannot be resumed.")
    elif any(isinstance(one, Target) for one in targets):
        lines.append("Artifacts, checkpoints, logs and receipts go, and `dayfly cost` stops counting them.")
    return "\n".join(lines)


def _summary(targets: Targets) -> str:
    size, amount = format_bytes(sum(target.bytes for target in targets)), _monthly(targets)
    counts = collections.Counter("run" if isinstance(one, Target) else "sweep upload" for one in targets)
    held = " and ".join(show.counted(count, kind) for kind, count in counts.items())
    return f"{size} in {held}" + (f", ${format_usd(amount)} a month at list price" if amount else "")


def _monthly(targets: Targets) -> Decimal | None:
    costs = (storage.monthly(one.bytes, storage.store_price(one.store.location)) for one in targets)
    amount, is_short = known_sum(costs)
    return None if amount is None or is_short else usd(amount)
