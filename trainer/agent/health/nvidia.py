"""Reading nvidia-smi. It prints its errors between the rows, and can fail with some rows still good."""

from collections.abc import Mapping, Sequence

from dayfly.trainer.agent.health import readings
from dayfly.trainer.agent.health.readings import Card, Load, Survey, ToolResult, count, mebibytes, number
from dayfly.trainer.agent.machine import Machine

_VOLATILE, _AGGREGATE = (f"ecc.errors.uncorrected.{span}.total" for span in ("volatile", "aggregate"))
_MEMORY = ("memory.used", "memory.total")
# The temperature is asked for because "GPU requires reset" shows in its place.
_BASICS = ("index", "uuid", "driver_version", *_MEMORY, "temperature.gpu", _VOLATILE, "name")
_EXTRAS = (_AGGREGATE, "retired_pages.pending", "mig.mode.current")
_REMAPS = ("gpu_uuid", "remapped_rows.uncorrectable", "remapped_rows.pending", "remapped_rows.failure")
_LOAD = ("index", "uuid", "utilization.gpu", *_MEMORY)
_BAD_ARGUMENT = 2
_YES = ("Yes", "1")
Row = Mapping[str, str]


def survey(machine: Machine) -> Survey:
    answer, rows = _query(machine, "gpu", (*_EXTRAS, *_BASICS))
    if answer.code == _BAD_ARGUMENT:  # one field that a driver does not know fails the whole query
        answer, rows = _query(machine, "gpu", _BASICS)
    rows = [row for row in rows if count(row["index"]) is not None]
    remaps = {row["gpu_uuid"]: row for row in _query(machine, "remapped-rows", _REMAPS)[1]} if rows else {}
    said = f"{answer.output}\n{answer.error or ''}".splitlines()
    lost = [line[:200] for line in said if "Unable to determine the device handle" in line]
    return Survey(
        cards=tuple(_card({**row, **remaps.get(row["uuid"], {})}) for row in rows),
        driver=rows[0]["driver_version"] if rows else None,
        error=lost[0] if lost else answer.error,
        has_lost_one=bool(lost),
        has_answered=bool(rows) or answer.code in (0, _BAD_ARGUMENT),
    )


def loads(machine: Machine) -> list[Load]:
    found = []
    for row in _query(machine, "gpu", _LOAD)[1]:
        if (index := count(row["index"])) is not None:
            used, total = mebibytes(row["memory.used"]), mebibytes(row["memory.total"])
            found.append(Load(index, number(row["utilization.gpu"], 100), used, total, row["uuid"]))
    return found


def users(machine: Machine) -> dict[str | None, set[int]]:
    """The ids of the processes on each GPU, by its UUID."""
    found: dict[str | None, set[int]] = {}
    for row in _query(machine, "compute-apps", ("gpu_uuid", "pid"))[1]:
        if (pid := count(row["pid"])) is not None:
            found.setdefault(row["gpu_uuid"], set()).add(pid)
    return found


def _query(machine: Machine, subject: str, fields: Sequence[str]) -> tuple[ToolResult, list[Row]]:
    command = "nvidia-smi", f"--query-{subject}={','.join(fields)}", "--format=csv,noheader,nounits"
    answer = readings.run_tool(*command, seconds=machine.timeouts.gpu_tool)
    # Nothing is quoted, so the name, which may hold a comma, comes last.
    split = (line.split(",", len(fields) - 1) for line in answer.output.splitlines())
    lines = ([cell.strip() for cell in cells] for cells in split)
    return answer, [dict(zip(fields, cells, strict=True)) for cells in lines if len(cells) == len(fields)]


def _card(row: Row) -> Card:
    faults, notes, cells = [], [], " ".join(row.values())
    if "GPU is lost" in cells:
        faults.append("has fallen off the bus")
    if "GPU requires reset" in cells:
        faults.append("requires a reset")
    if row.get("remapped_rows.failure") in _YES:
        faults.append("has bad memory that it could not remap")
    is_remapping = row.get("remapped_rows.pending") in _YES
    if is_remapping and count(row.get("remapped_rows.uncorrectable")):
        faults.append("needs a reset to remap memory that had uncorrectable errors")
    elif is_remapping or row.get("retired_pages.pending") in _YES:
        notes.append("will set some memory aside at its next reset")
    if (ever := count(row.get(_AGGREGATE))) and not count(row[_VOLATILE]):
        notes.append(f"has had {ever} uncorrectable ECC errors in its life, all before the driver was loaded")
    return Card(
        index=count(row["index"]) or 0,
        name=None if row["name"].startswith("[") else row["name"][:100],
        uuid=row["uuid"],
        memory_bytes=mebibytes(row["memory.total"]),
        uncorrectable=count(row[_VOLATILE]),
        faults=tuple(faults),
        notes=tuple(notes),
        is_sliced=row.get("mig.mode.current") == "Enabled",
        used_bytes=mebibytes(row["memory.used"]),
    )
