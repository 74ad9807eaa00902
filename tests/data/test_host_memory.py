"""A machine with too little host memory for a recipe is passed over."""

import json

import pytest

from dayfly.errors import NoOfferError
from dayfly.market.cost import GB
from dayfly.plan import architecture, disk, host_memory
from dayfly.spec.load import load
from dayfly.spec.recipes import Sft
from dayfly.stacks.prepare.plan import review_plan
from tests.data import configs


def in_folder(workdir, config, **recipe):
    """A recipe for a model in the workdir, as a job's keys."""
    (workdir / "d.jsonl").write_text('{"text": "a"}\n' * 3)
    (folder := workdir / "m").mkdir(exist_ok=True)
    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        (folder / name).write_text(json.dumps(config))
    return {"run": None, "recipe": {"kind": "sft", "model": "m", "dataset": "d.jsonl", **recipe}}


@pytest.fixture
def types(workdir):
    def offered(provider, gpu, config, options=(), **recipe):
        job = {"name": "j", "provider": provider, "gpu": gpu, "storage": "s3://b", "limits": {"price": 500}}
        job |= {"options": {provider: dict(options)}} | in_folder(workdir, config, **recipe)
        return {offer.instance_type for offer in review_plan(load(job), offline=True).offers}

    return offered


def test_eight_gpus_hold_one_copy_of_a_fully_tuned_model_between_them():
    model = architecture.read(configs.LLAMA_8B)
    recipe = Sft(kind="sft", model="m", dataset="d", tuning="full", parallel="fsdp")
    assert 4 * model.weights / GB < host_memory.recipe_gb(model, recipe, 8) < 64


def test_merging_takes_disk_for_a_second_model_and_memory_only_if_the_base_is_converted():
    def more(stored):
        model = architecture.read(configs.LLAMA_8B | {"torch_dtype": stored})
        plain, merged = (Sft(kind="sft", model="m", dataset="d", merge=merge) for merge in (False, True))
        memory = host_memory.recipe_gb(model, merged, 1) - host_memory.recipe_gb(model, plain, 1)
        return memory, disk.recipe_gb(model, merged, True) - disk.recipe_gb(model, plain, True)

    assert more("bfloat16")[0] < 5 < 15 < more("float32")[0]
    assert more("bfloat16")[1] == 30


def test_the_cheapest_machine_is_kept_unless_it_has_too_little(types):
    lean = {"gradient_checkpointing": True}
    assert "g6.xlarge" in types("aws", "L4", configs.LLAMA_8B, **lean)  # 16 GB, as much as the weights
    full = {"tuning": "full", "vram": "20GB"}
    offered = types("aws", "L4", configs.LLAMA_8B, **full)
    assert "g6.xlarge" not in offered and "g6.2xlarge" in offered
    with pytest.raises(NoOfferError, match=r"about \d+ GB of host memory, and g6.xlarge has 16"):
        types("aws", "L4", configs.LLAMA_8B, {"instance_type": "g6.xlarge"}, **full)


def test_a_file_of_weights_must_be_smaller_than_the_memory(workdir, hub):
    job = {"name": "j", "provider": "local"} | in_folder(workdir, {}, model="a/m")
    files = {"model.safetensors": 15 * GB, "pytorch_model.bin": 30 * GB, "tokenizer.json": 1}
    hub.model("a/m", configs.LLAMA_8B, files=files)
    assert dict(review_plan(load(job)).recipe.rows(1))["memory"] == "about 17 GB of host memory"
