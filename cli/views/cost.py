"""What runs have cost, as text, JSON or CSV."""

from dayfly.cli.options import flags
from dayfly.cli.terminal import printable, say
from dayfly.cli.views import show
from dayfly.market.cost import format_range, format_usd
from dayfly.report.cost.showback import NOTICE, Line, Showback
from dayfly.report.cost.storage import Kept
from dayfly.spec.units import format_bytes

_COLUMNS = {
    "runs": "RUNS",
    "usd": "USD",
    "gpu_hours": "GPU-HOURS",
    "effective_hourly_usd": "EFFECTIVE/H",
    "boot_usd": "BOOT",
    "idle_usd": "IDLE",
    "redone_usd": "REDONE",
    "spot_saved_usd": "SPOT SAVED",
}
_LISTED_FLAGS = 5  # of each kind


def print_report(report: Showback, kept: list[Kept], billing: list[str], skipped: int, as_csv: bool) -> None:
    """`billing` names the runs with leftovers, and `skipped` counts what could not be read."""
    remarks = [*_remarks(report, billing, skipped), NOTICE]
    if flags.json:
        more = {"kept": [line.model_dump(mode="json") for line in kept], "with_leftovers": billing}
        show.document(report.model_dump(mode="json") | more | {"skipped": skipped, "notice": NOTICE})
    elif as_csv:
        names = [name for name in Line.model_fields if name not in ("group", "partial")]
        rows = (
            [line.group, *(getattr(line, name) for name in names), " ".join(line.partial)]
            for line in report.groups
        )
        show.write_csv([report.by, *names, "partial"], rows)
        say(printable("\n".join(remarks)), err=True)
    else:
        say(printable("\n\n".join([*_tables(report, kept), "\n".join(remarks)])))


def _tables(report: Showback, kept: list[Kept]) -> list[str]:
    since = f" since {report.since:%Y-%m-%d %H:%M} UTC" if report.since else ""
    named = [("(untagged)" if line.group is None else line.group, line) for line in report.groups]
    rows = [
        (name, *(_cell(line, column) for column in _COLUMNS))
        for name, line in (*named, ("total", report.total))
    ]
    heading = report.by.partition(":")[2] or report.by.upper()
    parts = [show.table([(heading, *_COLUMNS.values()), *rows]) if named else f"No runs{since}."]
    if named and since:
        parts[0] = f"Spend{since}\n{parts[0]}"
    if held := [line for line in kept if line.bytes != 0]:
        rows = [(one.kind, *(_cell(one, name) for name in ("runs", "bytes", "monthly_usd"))) for one in held]
        parts.append(show.table([("KEPT NOW", "RUNS", "SIZE", "USD A MONTH"), *rows]))
        if any(line.bytes and (line.monthly_usd is None or "monthly_usd" in line.partial) for line in held):
            parts[-1] += "\nFor a store whose price is not known, give --storage-price."
    if any(line.partial for line in (report.total, *report.groups)) or any(line.partial for line in held):
        parts.append("* Incomplete: some runs did not record this.")
    return parts


def _cell(line: Line | Kept, name: str) -> str:
    value = getattr(line, name)
    if value is None:
        is_undefined = name == "effective_hourly_usd" and getattr(line, "productive_hours", None) == 0
        return "-" if is_undefined else "unknown"
    text = (
        format_bytes(value) if name == "bytes" else format_usd(value) if name.endswith("usd") else str(value)
    )
    return f"{text}*" if name in line.partial else text


def _remarks(report: Showback, billing: list[str], skipped: int) -> list[str]:
    remarks = []
    for kind, scope in (("day", ""), ("run", " for that job")):
        flagged = [flag for flag in report.flags if flag.kind == kind]
        if len(flagged) > _LISTED_FLAGS:
            remarks.append(f"HIGH: {len(flagged):,} {kind}s, of which the latest follow; --json has all.")
        remarks += [
            f"HIGH: {kind} {flag.id} cost ${format_usd(flag.usd)}, "
            f"against a usual ${format_usd(flag.usual_usd)}{scope}."
            for flag in flagged[-_LISTED_FLAGS:]
        ]
    if report.uncertain_runs:
        unknown = f"not every start or end is known for {report.uncertain_runs:,} of these runs"
        ends = format_range((report.min_usd, report.max_usd), " and $")
        remarks.append(f"The total is between ${ends}: {unknown}.")
    if report.open_runs:
        remarks.append(f"Still open, and counted until now: {report.open_runs:,} of these runs.")
    if billing:
        names = ", ".join(billing[:_LISTED_FLAGS]) + (", ..." if len(billing) > _LISTED_FLAGS else "")
        remarks.append(f"LEFTOVERS may still bill, and are counted only until they were last seen: {names}")
    if skipped:
        remarks.append(f"INCOMPLETE: {skipped:,} of the records or stores could not be read.")
    return remarks
