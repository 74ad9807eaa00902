"""What a sweep shows: its plan, a live table (plain lines without a terminal), and the ranking."""

import collections
import contextlib
import sys
from collections.abc import Sequence
from decimal import Decimal
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from dayfly.cli.github import step_outputs
from dayfly.cli.options import flags
from dayfly.cli.terminal import printable, say
from dayfly.cli.views import show
from dayfly.cli.views.plan import stale
from dayfly.errors import suggest
from dayfly.market import freshness
from dayfly.market.cost import format_usd, usd
from dayfly.plan.sweep import Goal, Row, chosen_metric, ranked
from dayfly.record.formats import FINAL
from dayfly.spec import trial
from dayfly.spec.units import format_bytes
from dayfly.stacks import hooks
from dayfly.stacks.commands.sweep.plan import SweepPlan
from dayfly.stacks.commands.sweep.run import SweepReporter

COST_NOTICE = "Costs are computed from prices, and are not an invoice."


def print_dry_run(plan: SweepPlan, as_csv: bool, more: Sequence[tuple[str, str]] = ()) -> None:
    rows, points = [], []
    for point in plan.points:
        offer, cost = point.plan.offers[0], point.plan.cost
        rows.append((point.number, *point.values.values(), offer, cost.hourly_usd, bool(stale(offer))))
        described = {
            "point": point.number,
            "values": dict(point.values),
            "offer": offer.model_dump(mode="json") | {"stale": bool(stale(offer))},
            "cost": cost.model_dump(mode="json"),
            "margin_usd": str(point.claim.margin),
        }
        points.append(described)
    if as_csv:
        return show.write_csv(("point", *_keys(plan), "offer", "hourly_usd", "stale"), rows)
    worst = "unbounded" if plan.worst_case_usd is None else str(usd(plan.worst_case_usd))
    document = document_header(plan) | {"worst_case_usd": worst, "points": points}
    return show.answer(document, plan_text(plan, more))


def plan_text(plan: SweepPlan, more: Sequence[tuple[str, str]] = ()) -> str:
    plans = list({id(p.plan.offers): p.plan for p in plan.points}.values())  # one for each pricing
    terms, margin = [one.terms for one in plans], max(point.claim.margin for point in plan.points)
    files = {path for one in plans for path in one.contents.workdir.files.values()}
    size = sum({one.spec.workdir: one.contents.workdir.bytes for one in plans}.values())
    share = f"each holds its share and a margin of up to ${format_usd(margin, 'up')}"
    shared = plan.budget and f"${format_usd(plan.budget, 'up')} for all runs; {share}"
    worst = plan.worst_case_usd
    facts = [
        *more,
        *(row for point in plan.points for row in trial.described(point.plan.spec)),
        ("runs", f"{len(plan.points)}, {plan.parallel} at a time"),
        ("budget", shared or f"none for the {plan.kind}; each run has the job's own limits"),
        ("worst case", "unbounded" if worst is None else f"${format_usd(usd(worst), 'up')}"),
        *(("bill ends", one.ends_bill) for one in terms),
        *(("credentials", text) for one in terms for text in one.credentials),
        *(("credentials", name) for one in plans for name in (*one.spec.agent_variables, *one.spec.secrets)),
        ("upload", f"{show.counted(len(files), 'file')}, {format_bytes(size)}, once"),
        *(("input", f"{i.name}: {format_bytes(i.size)}") for one in plans for i in one.contents.inputs),
        *(row for one in plans for row in hooks.described(one.spec)),
        ("storage", plans[0].storage.url),
        *(("note", note) for one in plans for note in one.notes),
        *(("note", note) for one in terms for note in one.notes),
        *(("note", freshness.REMEDY) for one in plans if any(map(stale, one.offers))),
    ]
    points = [("RUN", *_keys(plan), "OFFER", "USD/H")]
    for point in plan.points:
        offer, hourly = point.plan.offers[0], point.plan.cost.hourly_usd
        points.append((point.name, *point.values.values(), str(offer), format_usd(hourly) + stale(offer)))
    tables = (show.table(list(dict.fromkeys(facts)), "  "), show.table(points, "  "))
    return f"{plan.kind.capitalize()} {plan.name}\n" + "\n\n".join(tables)


class Board(SweepReporter):
    """The live table of a sweep's runs."""

    def __init__(self, plan: SweepPlan, metric: str | None, to_stderr: bool) -> None:
        self.plan, self.metric, self.to_stderr = plan, metric, to_stderr
        stream = sys.stderr if to_stderr else sys.stdout
        self._console = Console(file=stream)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._terminal = stream.isatty() and not self._console.is_dumb_terminal
        self._said: dict[int, object] = {}
        self._drawn = ""

    def __enter__(self) -> Self:
        if self._terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()

    def note(self, text: str) -> None:
        line = f"dayfly: {printable(text)}"
        if self._terminal:
            with contextlib.suppress(OSError):  # a closed terminal must not stop a teardown
                self._console.print(Text(line), soft_wrap=True)
        else:
            say(line, err=self.to_stderr)

    busy = note

    def debug(self, text: str) -> None:
        if flags.debug:
            self.note(text)

    def rows(self, rows: Sequence[Row]) -> None:
        metric = chosen_metric(rows, self.metric)
        if self._terminal:
            return self._draw(rows, metric)
        for row in rows:
            steps = _steps(row)
            state = row.status, steps and int(steps[0] / steps[1] * 10)
            if row.status != "waiting" and self._said.get(row.number) != state:
                self._said[row.number] = state
                score = f"{metric} {_score(row, metric)}" if metric and metric in row.metrics else ""
                cost = f"${format_usd(row.usd)}" if row.usd > 0 else ""
                parts = (status_of(row), steps and f"step {_progress(row)}", score, cost)
                values = " ".join(" ".join(f"{k}={v}" for k, v in row.values.items()).splitlines())
                name = row.run_id or self.plan.points[row.number - 1].name
                self.note(f"{name} ({values}): {', '.join(filter(None, parts))}")

    def _draw(self, rows: Sequence[Row], metric: str | None) -> None:
        def urgency(row: Row) -> tuple[bool, bool]:
            return row.status == "waiting", row.status in (*FINAL, "not_run")

        fitting = sorted(rows, key=urgency)[: max(self._console.height - 4, 1)]
        cells = [
            (str(row.number), *row.values.values(), status_of(row), _progress(row), *_figures(row, metric))
            for row in sorted(fitting, key=lambda row: row.number)
        ]
        header = ("POINT", *_keys(self.plan), "STATUS", "STEP", *filter(None, [metric]), "USD")
        text = f"{show.table([header, *cells])}\n{summary(self.plan, rows)}"
        if text != self._drawn:
            self._drawn = text
            with contextlib.suppress(OSError):
                self._live.update(Text(text, no_wrap=True, overflow="ellipsis"), refresh=True)


def print_results(plan: SweepPlan, rows: Sequence[Row], asked: str | None, goal: Goal, as_csv: bool) -> None:
    metric = chosen_metric(rows, asked)
    order, named = ranked(rows, metric, goal), [metric] if metric else []
    cells = [
        (str(rank or "-"), row.run_id or "-", *row.values.values(), status_of(row), *_figures(row, metric))
        for rank, row in order
    ]
    header = ("RANK", "RUN", *_keys(plan), "STATUS", *(f"{name} ({goal})" for name in named), "USD")
    text = f"Sweep {plan.name}\n{show.table([header, *cells], '  ')}"
    step_outputs.report("dayfly sweep", f"{text}\n{summary(plan, rows)}")
    if as_csv:
        lines = (
            (rank, r.run_id, *r.values.values(), r.status, r.reason, *map(r.metrics.get, named), r.usd)
            for rank, r in order
        )
        show.write_csv(("rank", "run_id", *_keys(plan), "status", "reason", *named, "usd"), lines)
    elif flags.json:
        totals = {"metric": metric, "goal": goal, "total_usd": str(total_usd(rows))}
        runs = [_described(rank, row, metric) for rank, row in order]
        show.document(document_header(plan) | totals | {"runs": runs})
    else:
        say(text)
    for line in (f"{summary(plan, rows)} {COST_NOTICE}", *_advice(order, metric)):
        say(printable(line), err=flags.json or as_csv)


def _advice(order: Sequence[tuple[int | None, Row]], metric: str | None) -> list[str]:
    rows, (rank, best) = [row for _, row in order], order[0]
    reported, lines = sorted({name for row in rows for name in row.metrics}), []
    if rank is None and reported:
        what = f"No run reported `{metric}`." if metric else "--metric ranks the runs."
        lines.append(f"{what} {suggest(metric or '', reported)}")
    elif rank is None and any(row.status == "succeeded" for row in rows):
        lines.append("No run reported a metric. A job appends JSON lines to $DAYFLY_METRICS_FILE.")
    elif best.receipt and best.receipt.artifacts and rank:
        lines.append(f"Get the best run's artifacts: dayfly fetch {best.run_id} DIR")
    return lines + trouble_advice(rows)


def trouble_advice(rows: Sequence[Row]) -> list[str]:
    lines = []
    if failed := next((row for row in rows if row.status == "failed"), None):
        lines.append(f"See why a run failed: dayfly status {failed.run_id}; dayfly logs {failed.run_id}")
    for row in rows:
        leftovers = row.receipt.leftovers if row.receipt else ()
        if leftovers and all(item.kept for item in leftovers):
            lines.append(f"A kept volume holds outputs, and bills: dayfly recover {row.run_id}")
        elif leftovers or row.status == "unknown":
            lines.append(f"Something may still be billing: dayfly destroy {row.run_id}")
    return lines


def document_header(plan: SweepPlan) -> dict[str, object]:
    return {plan.kind: plan.name, "parallel": plan.parallel, "budget_usd": _money(plan.budget)}


def _described(rank: int | None, row: Row, metric: str | None) -> dict[str, object]:
    return {
        "rank": rank,
        "point": row.number,
        "values": dict(row.values),
        "run_id": row.run_id,
        "status": row.status,
        "reason": row.reason,
        "value": row.metrics.get(metric) if metric else None,
        "usd": str(row.usd),
        "budget_usd": _money(row.budget_usd),
        "receipt": row.receipt and row.receipt.model_dump(mode="json"),
    }


def summary(plan: SweepPlan, rows: Sequence[Row]) -> str:
    counts = collections.Counter(row.status.replace("_", " ") for row in rows)
    of = f" of ${format_usd(plan.budget, 'up')}" if plan.budget else ""
    statuses = ", ".join(f"{count} {status}" for status, count in counts.items())
    return f"{statuses}; ${format_usd(total_usd(rows))}{of}."


def status_of(row: Row) -> str:
    leftovers = ", LEFTOVERS" if row.receipt and row.receipt.leftovers else ""
    return row.status.replace("_", " ") + (f" ({row.reason})" if row.reason else "") + leftovers


def _steps(row: Row) -> tuple[float, float] | None:
    step, total = row.metrics.get("step"), row.metrics.get("total_steps", 0)
    return (min(max(step, 0), total), total) if step is not None and total >= 1 else None


def _progress(row: Row) -> str:
    return f"{steps[0]:.0f}/{steps[1]:.0f}" if (steps := _steps(row)) else "-"


def _score(row: Row, metric: str) -> str:
    return f"{row.metrics[metric]:.6g}" if metric in row.metrics else "-"


def _figures(row: Row, metric: str | None) -> list[str]:
    return [*([_score(row, metric)] if metric else []), format_usd(row.usd) if row.receipt else "-"]


def _keys(plan: SweepPlan) -> list[str]:
    return list(plan.points[0].values)


def total_usd(rows: Sequence[Row]) -> Decimal:
    return sum((row.usd for row in rows), usd(0))


def _money(amount: Decimal | None) -> str | None:
    return None if amount is None else f"{amount:f}"
