"""Teaches a network with one hidden layer whether a random point lies in the unit circle."""

import json
import math
import os
import random
from pathlib import Path

UNITS, STEPS, RATE = 8, 50_000, 0.1

rng = random.Random(0)
hidden = [[rng.gauss(0, 1) for _ in range(3)] for _ in range(UNITS)]  # weights of x, y and 1
output = [0.0] * (UNITS + 1)  # weights of each unit and 1

for step in range(1, STEPS + 1):
    x, y = rng.uniform(-1.25, 1.25), rng.uniform(-1.25, 1.25)
    units = [math.tanh(a * x + b * y + c) for a, b, c in hidden] + [1.0]
    logit = sum(weight * unit for weight, unit in zip(output, units, strict=True))
    label = 1 if math.hypot(x, y) < 1 else 0
    error = 1 / (1 + math.exp(-logit)) - label  # the gradient of the cross-entropy

    change = RATE * (1 - step / STEPS) * error
    for index, (a, b, c) in enumerate(hidden):
        back = change * output[index] * (1 - units[index] ** 2)
        hidden[index] = [a - back * x, b - back * y, c - back]
    output = [weight - change * unit for weight, unit in zip(output, units, strict=True)]
    if step % 10_000 == 0:
        print(f"step {step} of {STEPS}")

model = {"hidden": hidden, "output": output}
Path(os.environ["DAYFLY_OUTPUT_DIR"], "model.json").write_text(json.dumps(model))
