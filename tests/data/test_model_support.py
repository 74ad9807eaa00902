"""A model that the machine could not train is refused in the preview, wherever it is kept."""

import contextlib
import json
import subprocess
import sys

import pytest

from dayfly.errors import UsageError
from dayfly.spec.load import load
from dayfly.stacks.prepare.plan import make_plan
from dayfly.stacks.prepare.recipe.hub import Hub
from tests.data.configs import TINY
from tests.harness import Rehearsal

USUAL = ("model.safetensors", "tokenizer.json")
SHARDS = ("model.safetensors.index.json", "model-00001-of-00002.safetensors", "tokenizer.json")
OWN_CODE = TINY | {"model_type": "acme", "auto_map": {"AutoModelForCausalLM": "modeling_acme.Acme"}}
WRAPPED = {"model_type": "mistral3", "text_config": TINY | {"model_type": "mistral"}}
METHODS = ("bitsandbytes", "awq", "gptq", "mxfp4", "fp8", "compressed-tensors", "not-yet-invented")
HEADLESS = TINY | {"architectures": ["LlamaForSequenceClassification"]}
REFUSED = [
    *(
        (TINY | {"quantization_config": {"quant_method": one}}, USUAL, rf"quantized \({one}")
        for one in METHODS
    ),
    (TINY | {"quantization_config": {"load_in_4bit": True}}, USUAL, "quantized\n.*made from"),
    (TINY | {"quantization": {"bits": 4}}, USUAL, "quantized"),
    (WRAPPED | {"text_config": TINY | {"quantization_config": {"bits": 4}}}, USUAL, "quantized"),
    (TINY, (*USUAL, "hf_quant_config.json"), "quantized"),
    *((TINY | {"model_type": one}, USUAL, f"`{one}`.*\n.*causal") for one in ("bert", "vit", "whisper")),
    (TINY | {"model_type": "t5", "is_encoder_decoder": True}, USUAL, "encoder-decoder"),
    (TINY | {"model_type": "gemma3_text", "use_bidirectional_attention": True}, USUAL, "encoder"),
    (HEADLESS | {"tie_word_embeddings": False}, USUAL, "LlamaForSequenceClassification.*next token"),
    (OWN_CODE, USUAL, "code of its own"),
    (WRAPPED | {"text_config": OWN_CODE}, USUAL, "code of its own"),
    (TINY | {"model_type": "llava"}, USUAL, "code of its own"),
    ({"_class_name": "UNet2DModel"}, USUAL, "model_type"),
    (
        TINY | {"model_type": ["llama"], "architectures": ["AModel"], "tie_word_embeddings": False},
        USUAL,
        "type",
    ),
    (None, ("adapter_config.json", "adapter_model.safetensors"), "adapter\n.*merge"),
    (TINY, (*USUAL, "adapter_config.json"), "adapter"),
    (None, ("m-Q4_K_M.gguf",), "GGUF"),
    (TINY, ("m-Q4_K_M.gguf", "tokenizer.json"), "GGUF"),
    (None, ("README.md",), "no config.json"),
    (TINY, ("consolidated.safetensors", "onnx.bin", "tokenizer.json"), "no weights"),
    (TINY, SHARDS, "lacks some"),
    (TINY, ("model.safetensors",), "no tokenizer\n"),
    (TINY, ("model.safetensors", "tokenizer.model"), "tokenizer.json\n.*sentencepiece"),
]
PASSED = [
    (WRAPPED, USUAL),
    (TINY | {"quantization_config": None}, (*USUAL, "also.gguf", "original/params.json")),
    (TINY | {"auto_map": OWN_CODE["auto_map"]}, USUAL),  # transformers has since taken the type in
    (HEADLESS, USUAL),  # its embeddings are its head
    (TINY, (*SHARDS, "model-00002-of-00002.safetensors")),
    (TINY, ("pytorch_model.bin", "vocab.json", "merges.txt")),
]


@pytest.fixture
def plan(workdir, hub):
    (workdir / "d.jsonl").write_text('{"prompt": "a", "completion": "b"}\n' * 3)

    def make(config, files=USUAL, place="hub", recipe=(), **more):
        hub.model("a/m", config, files=files, base_model=["a/base"])
        for name, body in hub.repositories["a/m"].files.items() if place == "folder" else ():
            (workdir / "m" / name).parent.mkdir(exist_ok=True, parents=True)
            (workdir / "m" / name).write_bytes(body)
        model = {"hub": "a/m", "folder": "m"}.get(place, place)
        recipe = {"kind": "sft", "model": model, "dataset": "d.jsonl", **dict(recipe)}
        return make_plan(load({"name": "j", "provider": "local", "recipe": recipe, **more}))

    return make


@pytest.mark.parametrize("place", ["hub", "folder"])
@pytest.mark.parametrize(("config", "files", "says"), REFUSED)
def test_it_is_refused_with_the_reason(plan, place, config, files, says):
    with pytest.raises(UsageError, match=f"recipe.model: .*{says}"):
        plan(config, files, place)


@pytest.mark.parametrize("place", ["hub", "folder"])
@pytest.mark.parametrize(("config", "files"), PASSED)
def test_what_transformers_loads_passes(plan, place, config, files):
    assert plan(config, files, place).recipe.notes == []


def test_the_refusal_names_the_model_that_the_card_says_it_was_made_from(plan):
    for config, files, _ in (REFUSED[0], (None, ("m.gguf",), ""), (None, ("adapter_config.json",), "")):
        with pytest.raises(UsageError, match="made from, `a/base`"):
            plan(config, files)


@pytest.mark.parametrize(
    ("kind", "recipe", "says"),
    [
        ("mamba", {}, "LoRA\n.*tuning: full"),
        ("rwkv", {"kind": "grpo", "rewards": {"regex": "a"}}, "`grpo`\n.*`sft`"),
        ("ctrl", {"gradient_checkpointing": True}, "gradient_checkpointing"),
    ],
)
def test_a_setting_that_the_type_cannot_take_is_refused(plan, kind, recipe, says):
    with pytest.raises(UsageError, match=says):
        plan(TINY | {"model_type": kind}, recipe=recipe)
    assert plan(TINY | {"model_type": kind}, recipe={"tuning": "full"}).offers


def test_only_a_setup_that_names_transformers_admits_an_unknown_type(plan):
    newer = TINY | {"model_type": "llama9"}
    (note,) = plan(newer, setup="pip install -U transformers==9.0").recipe.notes
    assert "`llama9`" in note and "`setup`" in note
    with pytest.raises(UsageError, match="newer transformers in `setup`"):
        plan(newer, setup="pip install sentence-transformers")
    with pytest.raises(UsageError, match="quantized"):
        plan(REFUSED[0][0], setup="pip install transformers bitsandbytes")
    assert plan(TINY, ("model.safetensors", "tokenizer.model"), setup="pip install sentencepiece").offers


@pytest.mark.parametrize(
    ("setup", "admits"),
    [
        ("pip install 'transformers>=9'", True),
        ("uv pip install timm transformers --upgrade", True),
        ("pip install --upgrade \\\n  transformers", True),
        ("pip install git+https://example.com/huggingface/transformers", True),
        ("pip install -qU transformers", True),
        ("pip install transformers -Uq", True),
        ("pip install transformers datasets", False),
        ("pip install -q transformers datasets", False),
        ("pip install -U sentence-transformers", False),
        ("# pip install -U transformers", False),
    ],
)
def test_the_setup_must_change_the_version(plan, setup, admits):
    with contextlib.nullcontext() if admits else pytest.raises(UsageError, match="newer transformers"):
        plan(TINY | {"model_type": "llama9"}, setup=setup)


@pytest.mark.parametrize(("kind", "is_rough"), [("llama", False), ("helium", True)])
def test_the_preview_says_if_the_estimate_was_not_made_for_the_type(plan, kind, is_rough):
    assert ("rough" in dict(plan(TINY | {"model_type": kind}).recipe.rows(1))["vram"]) == is_rough


def test_a_folder_on_this_computer_is_checked_whatever_the_setup(plan, workdir):
    elsewhere = {"model": str(workdir / "m")}
    with pytest.raises(UsageError, match="quantized"):
        plan(REFUSED[0][0], place="folder", recipe=elsewhere, setup="true")
    assert plan(TINY, recipe={"model": str(workdir / "not yet")}, setup="true").offers


@pytest.mark.parametrize("saved_as", ["BertForMaskedLM", "BertModel", "ViTForImageClassification"])
def test_no_upgrade_admits_a_model_that_generates_no_text(plan, saved_as):
    with pytest.raises(UsageError, match="does not generate text"):
        plan(TINY | {"model_type": "bert", "architectures": [saved_as]}, setup="pip install -U transformers")


@pytest.mark.parametrize(
    ("files", "says"),
    [
        (("adapter_config.json",), "adapter"),
        (("m.gguf",), "GGUF"),
        ((*USUAL, "quantize_config.json"), "quantized"),
    ],
)
def test_a_setup_excuses_only_files_that_are_missing(plan, files, says):
    (note,) = plan(
        TINY, ("tokenizer.json",), "folder", setup="hf download org/model --local-dir m"
    ).recipe.notes
    assert "no weights" in note and "`setup`" in note
    with pytest.raises(UsageError, match=says):
        plan(TINY, files, "folder", setup="pip install wandb")


def test_a_clone_without_its_large_files_is_refused(plan, workdir):
    plan(TINY, place="folder")
    (workdir / "m" / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UsageError, match="model.safetensors.*LFS.*\n.*git lfs pull"):
        plan(TINY, place="./m")


@pytest.mark.slow
def test_a_model_in_a_bucket_is_checked_and_estimated(plan, minio):
    bucket = minio.new_bucket()
    source = {"url": f"s3://{bucket}/models", "endpoint": minio.endpoint}
    job = {"place": "$DAYFLY_INPUT_DIR/all/m", "inputs": {"all": source}}

    def put(name, content):
        minio.client().put_object(Bucket=bucket, Key=f"models/m/{name}", Body=json.dumps(content))

    put("config.json", TINY)
    with pytest.raises(UsageError, match="no weights"):
        plan(None, **job)
    for name in USUAL:
        put(name, "")
    assert plan(None, **job).recipe.fit.model.width == 576
    put("config.json", REFUSED[0][0])
    with pytest.raises(UsageError, match="quantized"):
        plan(None, **job)


@pytest.mark.slow
def test_another_runs_model_is_checked_and_estimated(plan, workdir):
    plan(TINY, place="folder")
    template = "{{ raise_exception('no chats') }}"
    (workdir / "m" / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    first = Rehearsal({"provider": "local", "run": "cp -r m $DAYFLY_OUTPUT_DIR/model"}).watch()
    job = {"place": "$DAYFLY_INPUT_DIR/base", "inputs": {"base": f"run:{first.run_id}/model"}}
    with pytest.raises(UsageError, match="d.jsonl:1: .*no chats"):
        plan(None, **job)
    (workdir / "d.jsonl").write_text('{"text": "a"}\n' * 3)
    assert plan(None, **job).recipe.fit.model.width == 576


@pytest.mark.slow
def test_the_hubs_own_client_lists_the_same_files(plan):
    """In its own process, since it keeps the HF_HOME that it finds when it is imported."""
    ours = Hub(plan(TINY, {"model.safetensors": 7, "tokenizer.json": 2}).spec).model("a/m")
    script = """if True:
        import huggingface_hub, json
        info = huggingface_hub.model_info("a/m", revision="main", files_metadata=True)
        print(json.dumps([{one.rfilename: one.size for one in info.siblings}, *info.card_data.base_model]))"""
    theirs = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert [ours.files, ours.made_from] == theirs and ours.weights == {"model.safetensors": 7}
