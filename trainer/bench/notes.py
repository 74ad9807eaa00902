"""The file to which the measuring processes append their findings, and which the agent reads."""

import json
import os
from pathlib import Path

NAME = ".dayfly-bench-notes.jsonl"  # in the output folder, which a container shares


def add(**findings: object) -> None:
    with Path(os.environ["DAYFLY_OUTPUT_DIR"], NAME).open("a") as file:
        print(json.dumps(findings), file=file)
