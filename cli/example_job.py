"""The example job that `dayfly init` writes."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from dayfly.cli.commands.schema import json_schema
from dayfly.errors import UsageError

_FILES = {
    "job.yaml": """\
# yaml-language-server: $schema=./job.schema.json
name: first-job
provider: local           # or a cloud such as aws, with `gpu` and `storage`
# gpu: L4
# storage: s3://my-bucket/dayfly
limits:
  duration: 10m
env:
  LR: 0.1
# setup: pip install -r requirements.txt
run: python train.py
""",
    "train.py": '''\
"""Fits a line by gradient descent. Put your own training here: it needs nothing of dayfly."""

import json
import os
from pathlib import Path

points = [(x / 10, 3 * x / 10 + 1) for x in range(-10, 11)]
rate, steps = float(os.environ["LR"]), 200
slope = offset = 0.0

for step in range(1, steps + 1):
    errors = [(x, slope * x + offset - y) for x, y in points]
    slope -= rate * 2 * sum(x * error for x, error in errors) / len(points)
    offset -= rate * 2 * sum(error for _, error in errors) / len(points)
    if step % 40 == 0:
        loss = sum(error**2 for _, error in errors) / len(points)
        print(f"step {step}: loss {loss:.2e}")
        with open(os.environ["DAYFLY_METRICS_FILE"], "a") as metrics:  # moves the progress bar
            print(json.dumps({"step": step, "total_steps": steps, "loss": loss}), file=metrics)

# Everything in this folder becomes an artifact, and so does what you write in the working folder.
output = Path(os.environ["DAYFLY_OUTPUT_DIR"])
(output / "model.json").write_text(json.dumps({"slope": slope, "offset": offset}))
''',
    ".dayflyignore": "# Not uploaded, and no change to the job\nout/\n*.log\njob.schema.json\n",
    "Pulumi.yaml": """\
# Plain `pulumi up` needs the environment that has dayfly: activate it, or set PULUMI_PYTHON_CMD.
name: dayfly-job
runtime:
  name: python
  options:
    toolchain: pip # or Pulumi takes the Python of any uv or Poetry project above this folder
config:
  job:
    type: string
    default: job.yaml
""",
    "__main__.py": "from dayfly.stacks.program import from_config\n\nfrom_config()\n",
}


def files() -> dict[str, str]:
    return _FILES | {"job.schema.json": json.dumps(json_schema("job"), indent=2) + "\n"}


def write(folder: Path, wanted: Mapping[str, str]) -> list[str]:
    """Writes those that are missing, and returns their names."""
    missing = [name for name in wanted if not os.path.lexists(folder / name)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in missing:
            (folder / name).write_text(wanted[name], encoding="utf-8")
    except OSError as error:
        raise UsageError(
            f"cannot write it: {error.strerror}", "Choose another folder.", error.filename
        ) from None
    return missing
