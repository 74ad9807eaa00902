"""Model-written runs and comparisons to draw. Nothing here was measured."""

import math
import random
from dataclasses import replace

from dayfly.record.curves import AttemptCurve
from dayfly.record.formats import Artifact, GpuUse, Leftover, PassedOver
from dayfly.record.samples import GpuSeries, MachineSamples, Samples
from dayfly.report.pages import comparison, run
from dayfly.trainer.agent.telemetry.curves import CurveRecorder
from tests.compare.evidence import canary, compared, example, result
from tests.plan.test_decide import at
from tests.report.runs import attempt, offer, receipt

HOSTILE = '"\'></title></style></svg><script>document.title="x"</script><img src=pixel.png>{{7*7}}'
GB = 2**30


def traced(lines, number=1):
    tracer = CurveRecorder()
    for line in lines:
        tracer.take(line)
    return [AttemptCurve(number, curve) for curve in tracer.curves().curves]


def losses(values, number=1, first=1):
    return traced(({"step": step, "loss": value} for step, value in enumerate(values, first)), number)


def sampled(minute, percents, number=1, node=0, step=60):
    """`percents` has a list for each GPU."""
    gpus = [
        GpuSeries(
            index=index,
            memory_bytes=80 * GB,
            utilization_percent=own,
            used_bytes=[percent and int((50 + percent / 8) * GB) for percent in own],
        )
        for index, own in enumerate(percents)
    ]
    return MachineSamples(number, node, Samples(began_at=at(minute), step_seconds=step, gpus=gpus))


def reclaimed(start, end, machine=None, **moments):
    one = attempt(start, end, machine, "interrupted", **moments)
    return replace(one, end=one.end.model_copy(update={"reason": "provider_reclaimed"}))


def page(of=None, curves=(), samples=(), budget=None):
    return run.page(of or receipt(attempt(0, 60)), curves, samples, budget, at(10**6))


def twice_reclaimed():
    noise, spot = random.Random(1), offer(12, gpu="H100", gpu_count=4, market="spot")
    attempts = [
        reclaimed(0, 130, spot, began=9, saved=108),
        reclaimed(142, 215, spot, began=150, saved=203),
        attempt(221, 400, spot, began=228),
    ]
    curves, samples = [], []
    for number, (first, last, began, end) in enumerate(
        [(1, 3600, 9, 130), (2950, 4900, 150, 215), (4540, 9700, 228, 400)], 1
    ):
        lines = [
            {"step": step, "loss": 0.6 + 40 / (step + 400) ** 0.5 + noise.gauss(0, 0.04)}
            | {"learning_rate": 3e-5 * min(step / 500, (9700 - step) / 9200), "tokens": step * 65536}
            | {"grad_norm": noise.lognormvariate(0, 0.3)}
            | ({"eval_loss": 0.7 + 39 / (step + 400) ** 0.5} if step % 1000 == 0 else {})
            for step in range(first, last + 1)
        ]
        curves += traced(lines, number)
        load = [[noise.uniform(84, 99) - 50 * (n % 33 == 32) for n in range(end - began)] for _ in range(4)]
        samples.append(sampled(began, load, number))
    done = receipt(
        *attempts,
        name="tune-support-bot",
        tags={"team": "research"},
        metrics={"step": 9700, "total_steps": 9700, "loss": 1.0031, "eval_loss": 1.1023},
        gpus=GpuUse(mean_utilization_percent=90, peak_memory_bytes=62 * GB, memory_bytes=80 * GB, readings=9),
        artifacts=(Artifact(path="adapter.zip", url="", bytes=9 * 2**20, sha256="5e" * 32),),
    )
    return page(done, curves, samples, done.cost.total_usd + 20)


def hostile(text=HOSTILE):
    """With `text` wherever a user, a job or a provider can put some."""
    plain = receipt(reclaimed(0, 60, offer(gpu=text), began=5))
    names = dict.fromkeys(("provider", "region", "instance_type", "instance_id", "fault"), text)
    changes = {
        "attempts": (plain.attempts[0].model_copy(update=names),),
        "artifacts": (Artifact(path=text, url=text, bytes=1, sha256=text),),
        "leftovers": (Leftover(provider=text, kind=text, id=text, why=text),),
        "passed_over": (PassedOver(offer=text, reason=None, detail=text, times=2),),
        "tags": {text: text},
        "metrics": {text: 1},
    }
    curves = traced([{"step": 1, text[:100]: 1, f"{text[:96]}loss": 2}])
    return page(plain.model_copy(update=dict.fromkeys(("name", "run_id", "detail"), text) | changes), curves)


def a_month():
    attempts = [reclaimed(n * 500, n * 500 + 490, began=n * 500 + 9, saved=n * 500 + 470) for n in range(90)]
    curves = [
        curve
        for n in range(90)
        for curve in traced(
            ({"step": s * 500, "loss": 9 / s**0.2} for s in range(n * 240 + 1, n * 240 + 256)), n + 1
        )
    ]
    samples = [sampled(n * 500 + 9, [[90] * 480, [70] * 480], n + 1) for n in range(90)]
    return page(receipt(*attempts), curves, samples)


def compared_page(*results, of=None):
    return comparison.page(of or compared(results), at(10**6))


def hostile_machines():
    names = dict.fromkeys(("instance_type", "region", "gpu", "device"), HOSTILE)
    more = {"run_id": HOSTILE, "software": {HOSTILE: HOSTILE}}
    one = result(HOSTILE, 100, workload=HOSTILE, settings={HOSTILE: HOSTILE}, more=more, **names)
    found = compared([one], [canary(HOSTILE)])
    return compared_page(of=found.model_copy(update={"notes": (HOSTILE,), "spec": HOSTILE}))


RUNS = {
    "twice reclaimed": twice_reclaimed,
    "hostile": hostile,
    "a month": a_month,
    "no points": page,
    "one point": lambda: page(receipt(attempt(0, 0), metrics={"loss": 2}), losses([2]), [sampled(0, [[50]])]),
    "diverged": lambda: page(curves=losses([3, 2, 1.5, math.nan, 1.4, 1.3, 9, 1e9, math.inf, math.nan])),
    "only NaN": lambda: page(curves=losses([math.nan] * 3), samples=[sampled(0, [[None] * 5])]),
    "running": lambda: page(receipt(attempt(0, 7, status=None, began=2))),
    "queued": lambda: page(receipt(attempt(0, 0), attempts=(), usage=(), status="queued")),
    "kept volume": lambda: page(
        receipt(attempt(0, 60, offer(rates={"compute": 6, "volume": 1}), removed=9000))
    ),
}
COMPARISONS = {
    "machines": lambda: compared_page(of=example()),
    "hostile machines": hostile_machines,
    "no machine": compared_page,
    "one free machine": lambda: compared_page(result("local", 100, hourly=0)),
    "many alike": lambda: compared_page(
        *(result("aws", 1000 + n * n, 1 + n % 3, instance_type=f"t{n}") for n in range(28))
    ),
    "years of nights": lambda: compared_page(
        *(
            result(name, speed + day % 17 * 9, day=day)
            for name, speed in (("aws", 4000), ("gcp", 2500))
            for day in range(700)
        )
    ),
}
