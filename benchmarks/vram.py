"""The VRAM estimate beside the traced peak of whole models: `python -m benchmarks.vram [TYPE ...]`.

It needs no GPU. Neither figure includes the reserve.
"""

import sys
from typing import Any

from dayfly.market.cost import GB
from tests.data.configs import BY_TYPE
from tests.recipes.meta import trace

MODES: dict[str, dict[str, Any]] = {
    "lora": {},
    "lora, checkpointing": {"gradient_checkpointing": True},
    "full": {"tuning": "full"},
    "full, checkpointing": {"tuning": "full", "gradient_checkpointing": True},
    "grpo": {"kind": "grpo", "max_new_tokens": 16, "max_steps": 1},
}

if __name__ == "__main__":
    for kind in sys.argv[1:] or BY_TYPE:
        for mode, settings in MODES.items():
            traced, estimated = (
                trace.peak(BY_TYPE[kind], **settings),
                trace.estimated(BY_TYPE[kind], **settings),
            )
            print(f"{kind:12} {mode:20} {traced / GB:6.1f} GB traced, estimate {estimated / traced:.2f}x")
