"""The launcher's lists of model types, against the transformers that the machine gets.

After a change of that version, run this with DAYFLY_ALL_MODEL_TYPES=1, which trains every type in every way.
"""

import json
import os
from pathlib import Path

import pytest

from dayfly.errors import DayflyError
from dayfly.plan import architecture
from dayfly.stacks.prepare.recipe import model_types
from tests.recipes import any_type, tiny
from tests.tools import ROOT

LACKING = {
    "lora": model_types.NO_LORA,
    "full": model_types.NO_FULL,
    "gradient_checkpointing": model_types.NO_CHECKPOINTING | model_types.NO_FULL,
    "grpo": model_types.NO_GRPO,
}
WORKING = [(kind, mode) for kind in sorted(model_types.ALL) for mode in any_type.MODES]
WORKING = [(kind, mode) for kind, mode in WORKING if kind not in LACKING[mode.split()[0]]]
SAMPLE = [
    *(("mistral3", mode) for mode in ("lora", "full in bf16", "grpo")),
    *((kind, "lora") for kind in ("qwen2_5_vl", "qwen3_vl", "gemma3", "qwen3_5", "mixtral", "gpt_oss")),
    *((kind, "full") for kind in ("llava", "qwen3_moe", "llama4", "mamba")),
]


def test_the_lists_are_of_the_pinned_version():
    assert (
        f"transformers=={model_types.TRANSFORMERS}\n"
        in (ROOT / "trainer/recipes/requirements.txt").read_text()
    )
    assert set(SAMPLE) <= set(WORKING) and all(kinds <= model_types.ALL for kinds in LACKING.values())


@pytest.mark.slow
def test_each_type_that_transformers_loads_is_listed_or_was_left_out_on_purpose():
    import transformers
    from transformers.models.auto import modeling_auto

    assert transformers.__version__ == model_types.TRANSFORMERS
    causal = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys()
    loaded = causal | modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES.keys()
    assert loaded == model_types.ALL | any_type.LEFT_OUT and not model_types.ALL & any_type.LEFT_OUT


@pytest.mark.slow
def test_the_estimate_knows_each_type_that_holds_every_attention_score():
    from transformers import CONFIG_MAPPING, MODEL_FOR_CAUSAL_LM_MAPPING

    loaded = {kind: MODEL_FOR_CAUSAL_LM_MAPPING.get(CONFIG_MAPPING[kind], None) for kind in model_types.ALL}
    unfused = {kind for kind, model in loaded.items() if model and not model._supports_sdpa}
    # These have no attention, or only their vision model lacks SDPA.
    others = {"falcon_mamba", "mamba", "mamba2", "rwkv", "xlstm", "got_ocr2"}
    assert unfused - others == set(architecture.UNFUSED_ATTENTION)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "mode"), WORKING if os.environ.get("DAYFLY_ALL_MODEL_TYPES") else SAMPLE)
def test_a_listed_type_trains_and_stock_libraries_load_the_result(tmp_path, kind, mode):
    any_type.check(tmp_path / "run", any_type.saved(tmp_path / "model", kind), mode)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "mode"), [("mamba", "lora"), ("ctrl", "gradient_checkpointing")])
def test_a_setting_that_is_refused_would_have_failed(tmp_path, kind, mode):
    with pytest.raises((ValueError, DayflyError), match="incompatible|no gradient checkpointing"):
        any_type.check(tmp_path / "run", any_type.saved(tmp_path / "model", kind), mode)


@pytest.mark.slow
def test_the_machine_refuses_a_model_that_the_launcher_could_not_see(tmp_path):
    import transformers

    model = tiny.saved_model(tmp_path / "model")
    transformers.AutoModel.from_pretrained(model).save_pretrained(model)
    with pytest.raises(DayflyError, match="no weights for predicting"):
        tiny.train(tmp_path, tiny.settings(model))
    config = json.loads((file := Path(model, "config.json")).read_text())
    file.write_text(json.dumps(config | {"quantization_config": {"quant_method": "unknown"}}))
    with pytest.raises(DayflyError, match="quantized"):
        tiny.train(tmp_path, tiny.settings(model))
