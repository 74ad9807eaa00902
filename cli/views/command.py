"""The plan's rows for a job that has no spec file, in which the user could read them."""

from dayfly.spec.model import JobSpec


def command_rows(spec: JobSpec) -> list[tuple[str, str]]:
    rows = []
    for key, script in (("setup", spec.setup or "none"), ("run", spec.run or "")):
        rows += [("" if number else key, line) for number, line in enumerate(script.splitlines())]
    return rows if spec.run else []
