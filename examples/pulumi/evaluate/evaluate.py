"""Scores the model on points that training cannot know, and fails if its accuracy is too low."""

import json
import math
import os
import random
import sys
from pathlib import Path

POINTS = 10_000

model = json.loads(Path(os.environ["DAYFLY_INPUT_DIR"], "model").read_text())
threshold = float(os.environ["THRESHOLD"])
rng = random.Random(os.environ["TEST_SEED"])


def is_right(x: float, y: float) -> bool:
    units = [math.tanh(a * x + b * y + c) for a, b, c in model["hidden"]] + [1.0]
    logit = sum(weight * unit for weight, unit in zip(model["output"], units, strict=True))
    return (logit > 0) == (math.hypot(x, y) < 1)


accuracy = sum(is_right(rng.uniform(-1.25, 1.25), rng.uniform(-1.25, 1.25)) for _ in range(POINTS)) / POINTS
Path(os.environ["DAYFLY_OUTPUT_DIR"], "report.json").write_text(json.dumps({"accuracy": accuracy}))
print(f"accuracy {accuracy}")
if accuracy < threshold:
    sys.exit(f"the accuracy is below the threshold of {threshold}")
