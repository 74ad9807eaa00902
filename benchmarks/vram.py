"""The VRAM estimate beside the traced peak of whole models: `python -m benchmarks.vram [--all] [TYPE ...]`.

It needs no GPU. Neither figure includes the reserve. `--all` takes every type that recipes accept, at
transformers' default sizes but with few layers.
"""

import json
import sys
from typing import Any

from dayfly.market.cost import GB
from dayfly.plan import architecture
from dayfly.stacks.prepare.recipe import model_types
from tests.data.configs import BY_TYPE
from tests.recipes.meta import trace

MODES: dict[str, dict[str, Any]] = {
    "lora": {},
    "lora, checkpointing": {"gradient_checkpointing": True},
    "full": {"tuning": "full"},
    "full, checkpointing": {"tuning": "full", "gradient_checkpointing": True},
    "qlora": {"tuning": "qlora"},
    "qlora, least": {
        "tuning": "qlora",
        "gradient_checkpointing": True,
        "micro_batch_size": 1,
        "batch_size": 2,
    },
    "dpo": {"kind": "dpo"},
    "dpo, qlora": {"kind": "dpo", "tuning": "qlora", "gradient_checkpointing": True},
    "dpo, full": {"kind": "dpo", "tuning": "full"},
    "grpo": {"kind": "grpo", "max_new_tokens": 16, "max_steps": 1},
}
LAYERS = 12


def compare(kind: str, config: dict[str, Any], mode: str, **more: Any) -> None:
    traced, estimated = (one(config, **MODES[mode] | more) for one in (trace.peak, trace.estimated))
    print(f"{kind:24} {mode:20} {traced / GB:6.1f} GB traced, estimate {estimated / traced:.2f}x", flush=True)


def with_few_layers(config: dict[str, Any]) -> dict[str, Any]:
    if "text_config" in config:
        return config | {"text_config": with_few_layers(config["text_config"])}
    depth = config.get("num_hidden_layers", 0)
    if depth <= LAYERS:
        return config
    cut = {key: one[:LAYERS] for key, one in config.items() if isinstance(one, list) and len(one) == depth}
    if each := config.get("per_layer_config"):
        cut["per_layer_config"] = {number: one for number, one in each.items() if int(number) < LAYERS}
    return config | cut | {"num_hidden_layers": LAYERS}


def compare_default(kind: str) -> None:
    trace.set_up()
    import transformers

    config = with_few_layers(
        json.loads(transformers.AutoConfig.for_model(kind).to_json_string(use_diff=False))
    )
    try:
        architecture.read(config)
    except ValueError as why:
        print(f"{kind:24} not estimated: {why}")
        return
    try:
        if kind in model_types.NO_LORA:
            compare(kind, config, "full")
        else:
            compare(kind, config, "lora", max_steps=1)
    except Exception as error:  # some types' defaults do not make a model
        print(f"{kind:24} not traced: {type(error).__name__}")


if __name__ == "__main__":
    named = [word for word in sys.argv[1:] if word != "--all"]
    if "--all" in sys.argv:
        for kind in named or sorted(model_types.ALL):
            compare_default(kind)
    else:
        for kind in named or BY_TYPE:
            for mode in MODES:
                compare(kind, BY_TYPE[kind], mode)
