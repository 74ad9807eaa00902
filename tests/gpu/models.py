"""Random models, which need no download: tiny ones, and some with the sizes of well-known ones."""

from dataclasses import dataclass

_TEMPLATE = (
    "{% for turn in messages %}<s>{{ turn.role }}\n{{ turn.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def _config(kind, width, units, layers, heads, groups, vocabulary, **more):
    sizes = {"hidden_size": width, "intermediate_size": units, "num_hidden_layers": layers}
    heads = {"num_attention_heads": heads, "num_key_value_heads": groups, "head_dim": width // heads}
    return {"model_type": kind, **sizes, **heads, "vocab_size": vocabulary, **more}


def tiny(kind, **more):
    """Its heads are large enough for the fused attention kernels, and its weights for a loss that varies."""
    return _config(kind, 64, 96, 2, 2, 1, 264, initializer_range=0.1, **more)


@dataclass(frozen=True)
class Scale:
    """All that differs between a run on a GPU and its rehearsal."""

    device: str
    precision: str  # the setting that must give bf16
    burn_in: str
    length: int  # of a row for a model of real size
    new_tokens: int
    timed_steps: int
    small: tuple[str, dict]  # its checkpoint after full tuning takes seconds to write, not minutes
    large: tuple[tuple[str, dict], ...]  # the first that fits the card is timed


_TIED = {"tie_word_embeddings": True, "max_position_embeddings": 32768}
REAL = Scale(
    device="cuda",
    precision="auto",
    burn_in="5s",
    length=1024,
    new_tokens=64,
    timed_steps=12,
    small=("Qwen2.5 0.5B", _config("qwen2", 896, 4864, 24, 14, 2, 151936, **_TIED)),
    large=(
        ("Llama 3.2 3B", _config("llama", 3072, 8192, 28, 24, 8, 128256, **_TIED)),
        ("Llama 3.2 1B", _config("llama", 2048, 8192, 16, 32, 8, 128256, **_TIED)),
    ),
)
REHEARSAL = Scale(
    device="cpu",
    precision="bf16",
    burn_in="1s",
    length=48,
    new_tokens=4,
    timed_steps=2,
    small=("a tiny Qwen2", tiny("qwen2", **_TIED)),
    large=(REAL.large[0], ("a tiny Llama", tiny("llama", **_TIED))),
)


def tokenizer():
    """A token for each byte."""
    import tokenizers
    import transformers

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({byte: n for n, byte in enumerate(alphabet)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, chat_template=_TEMPLATE, bos_token="<s>", eos_token="</s>"
    )


def save(folder, sizes, device):
    """In bf16, as models are published. A GPU draws billions of weights in a second."""
    import torch
    import transformers

    words = tokenizer()
    ids = {"pad_token_id": None, "bos_token_id": words.bos_token_id, "eos_token_id": words.eos_token_id}
    torch.manual_seed(0)
    with torch.device(device):
        config = transformers.AutoConfig.for_model(**sizes | ids)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)
