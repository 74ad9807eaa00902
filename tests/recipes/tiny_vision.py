"""Tiny random vision-language models, each with its family's processor and real chat template."""

import importlib.util
import json
from pathlib import Path

from tests.recipes import any_type, tiny

_QWEN = {
    "template": "qwen3_vl",
    "tokens": {"image": "<|image_pad|>", "video": "<|video_pad|>"}
    | {"vision_start": "<|vision_start|>", "vision_end": "<|vision_end|>"},
    "pixels": (
        "Qwen2VL",
        {"patch_size": 4, "size": {"shortest_edge": 64, "longest_edge": 1024}},
    ),
    "vision": {"patch_size": 4},
}
_QWEN3 = _QWEN | {"vision": {"patch_size": 4, "num_position_embeddings": 16}}
_SQUARE = {"size": {"shortest_edge": 8}, "crop_size": {"height": 8, "width": 8}}
_PATCHES = {"image_size": 8, "patch_size": 4}
_LLAVA = {
    "template": "llava_next",
    "tokens": {"image": "<image>"},
    "eos": "</s>",
    "pixels": ("CLIP", _SQUARE),
    "processor": {"patch_size": 4, "num_additional_image_tokens": 1}
    | {"vision_feature_select_strategy": "default"},
    "vision": _PATCHES,
}
_GRID = {"image_grid_pinpoints": [[8, 16], [16, 8]]}
_SMOL = {
    "template": "idefics3",
    "tokens": {"image": "<image>", "fake_image": "<fake_token_around_image>", "global_image": "<global-img>"},
    "eos": "<end_of_utterance>",
    "pixels": ("Idefics3", {"size": {"longest_edge": 16}, "max_image_size": {"longest_edge": 8}}),
    "processor": {"image_seq_len": 1},
    "vision": _PATCHES,
}
FAMILIES = {
    "gemma3": {
        "template": "gemma3",
        "tokens": {"image": "<image_soft_token>", "boi": "<start_of_image>", "eoi": "<end_of_image>"},
        "eos": "<end_of_turn>",
        "pixels": ("Gemma3", {"size": {"height": 8, "width": 8}}),
        "processor": {"image_seq_length": 4},
        "vision": _PATCHES,
        "config": {"mm_tokens_per_image": 4},
    },
    "gemma4": {
        "template": "gemma4",
        "tokens": {"image": "<|image|>", "boi": "<|image>", "eoi": "<image|>", "video": "<|video|>"}
        | {"audio": "<|audio|>", "boa": "<|audio>", "eoa": "<audio|>"},
        "eos": "<turn|>",
        "pixels": ("Gemma4", {"patch_size": 2, "max_soft_tokens": 70, "pooling_kernel_size": 2}),
        "vision": {"model_type": "gemma4_vision", "patch_size": 2, "pooling_kernel_size": 2, "head_dim": 16}
        | tiny.SIZES
        | {"num_key_value_heads": 2, "position_embedding_size": 256},
    },
    "idefics3": _SMOL,
    "smolvlm": _SMOL | {"template": "smolvlm", "pixels": ("SmolVLM", _SMOL["pixels"][1])},
    "internvl": {
        "template": "internvl",
        "tokens": {"context_image": "<IMG_CONTEXT>", "start_image": "<img>", "end_image": "</img>"}
        | {"video": "<video>", "image": "<IMG_CONTEXT>"},
        "pixels": ("GotOcr2", {"size": {"height": 8, "width": 8}, "max_patches": 2}),
        "processor": {"image_seq_length": 1},
        "vision": _PATCHES,
    },
    "llava": _LLAVA,
    "llava_next": _LLAVA | {"pixels": ("LlavaNext", _SQUARE | _GRID), "config": _GRID},
    "llava_onevision": _LLAVA
    | {
        "tokens": {"image": "<image>", "video": "<video>"},
        "pixels": ("LlavaOnevision", {"size": {"height": 8, "width": 8}} | _GRID),
        "processor": {"num_image_tokens": 4, "vision_feature_select_strategy": "full"},
        "config": _GRID,
    },
    "glm4v": _QWEN
    | {
        "tokens": {"image": "<|image_pad|>", "video": "<|video_pad|>"}
        | {"image_start": "<|vision_start|>", "image_end": "<|vision_end|>"}
        | {"video_start": "<|begin_of_video|>", "video_end": "<|end_of_video|>"},
        "pixels": ("Glm4v", _QWEN["pixels"][1]),
    },
    "mistral3": {
        "template": "mistral_medium_3_5",
        "tokens": {"image": "[IMG]", "image_break": "[IMG_BREAK]", "image_end": "[IMG_END]"},
        "eos": "</s>",
        "pixels": ("Pixtral", {"size": {"longest_edge": 32}, "patch_size": 4}),
        "processor": {"patch_size": 4, "spatial_merge_size": 2},
        "vision": {"image_size": 32, "patch_size": 4},
    },
    "qwen2_vl": _QWEN | {"template": "qwen2_5_vl"},
    "qwen2_5_vl": _QWEN | {"template": "qwen2_5_vl", "vision": {"patch_size": 4, "window_size": 16}},
    **dict.fromkeys(
        ("qwen3_vl", "qwen3_vl_moe"),
        _QWEN3 | {"vision": _QWEN3["vision"] | {"deepstack_visual_indexes": [0]}},
    ),
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe", "qwen4", "qwen4_moe"), _QWEN3),
}


def template(name):
    if name == "internvl":  # TRL ships none. It is ChatML too
        return template("qwen2_5_vl").replace(
            "<|vision_start|><|image_pad|><|vision_end|>", "<IMG_CONTEXT>\n"
        )
    folder = importlib.util.find_spec("trl").submodule_search_locations[0]
    return Path(folder, "chat_templates", f"{name}.jinja").read_text()


def _tokenizer(family):
    """Of bytes, but line breaks join as in real ones, and it begins a text with a token of its own."""
    import tokenizers
    import transformers

    pieces = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "ĊĊ", "ĊĊĊ"]
    merges = [("Ċ", "Ċ"), ("ĊĊ", "Ċ")]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({one: n for n, one in enumerate(pieces)}, merges))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    has_bos = family.get("eos") is not None
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner,
        eos_token=family.get("eos", "<|im_end|>"),
        pad_token="<pad>",
        **({"bos_token": "<|im_start|>" if "global_image" in family["tokens"] else "<s>"} if has_bos else {}),
        add_bos_token=has_bos and "global_image" not in family["tokens"],
        extra_special_tokens={f"{name}_token": text for name, text in family["tokens"].items()},
    )


def processor(kind):
    """transformers' own, put together by hand: its video part cannot be made without torchvision."""
    import transformers
    from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

    from dayfly.trainer.recipes.vision import processor_class

    family, made = FAMILIES[kind], processor_class(PROCESSOR_MAPPING_NAMES[kind])
    (pixels, sizes), video = family["pixels"], type("Video", (), {"num_frames": 1, "fps": 1})()
    parts = dict.fromkeys(made.get_attributes(), video) | {"tokenizer": _tokenizer(family)}
    parts["image_processor"] = getattr(transformers, f"{pixels}ImageProcessorPil")(**sizes)
    return made(**parts, chat_template=template(family["template"]), **family.get("processor", {}))


def saved_model(folder, kind, **text_changes):
    """With its processor's files as the hub has them."""
    import torch
    import transformers

    family, made, usual = FAMILIES[kind], processor(kind), transformers.AutoConfig.for_model(kind)
    given, words = any_type._shrunk(usual) | family.get("config", {}), made.tokenizer
    given["vision_config"] = given.get("vision_config", {}) | family["vision"]
    given["text_config"] |= {"initializer_range": 0.2, "eos_token_id": words.eos_token_id} | text_changes
    for name, text in family["tokens"].items():
        for key in {f"{name}_token_id", f"{name}_token_index"} & given.keys():
            given[key] = words.convert_tokens_to_ids(text)
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(type(usual)(**given))
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) / 10  # some projections start as zeros
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    named = {"processor_class": type(made).__name__}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(made.image_processor.to_dict() | named))
    Path(folder, "processor_config.json").write_text(json.dumps(family.get("processor", {}) | named))
    Path(folder, "chat_template.json").write_text(json.dumps({"chat_template": made.chat_template}))
    return str(folder)


def picture(path, size=(24, 16), seed=0):
    import random

    from PIL import Image

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.frombytes("RGB", size, random.Random(seed).randbytes(3 * size[0] * size[1])).save(path)
    return str(path)
