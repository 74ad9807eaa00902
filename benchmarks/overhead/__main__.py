"""`make bench`: prints a Markdown table, and exits 1 if a target is missed."""

import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

from tests import sandbox

from .figures import HEAD

PARTS = ("startup", "whole_run", "retry", "billed", "reclaim", "transfers", "snapshots", "logs", "scale")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--prepare", action="store_true", help="only download the peers")
    asked = parser.parse_args()
    if unknown := sorted(set(asked.parts) - set(PARTS)):
        parser.error(f"no part is named {unknown[0]}: choose from {', '.join(PARTS)}")
    parts = [importlib.import_module(f"{__package__}.{name}") for name in asked.parts or PARTS]
    if asked.prepare:
        for part in parts:
            if hasattr(part, "prepare"):
                part.prepare()
        return 0
    print(HEAD)
    missed = False
    for part in parts:
        with tempfile.TemporaryDirectory(prefix="dayfly-bench-") as scratch:
            kept = {name: value for name, value in os.environ.items() if not name.startswith(sandbox.AMBIENT)}
            with mock.patch.dict(os.environ, kept | sandbox.variables(Path(scratch, "user")), clear=True):
                for row in part.measure(Path(scratch)):
                    print(row, flush=True)
                    missed |= row.holds is False
    return int(missed)


sys.exit(main())
