import json
import shutil
import zipfile
from pathlib import Path

import pytest

from dayfly.trainer.agent.outputs import check_adapter
from tests.harness import dayfly
from tests.tools import MODEL, ROOT

QUICKSTART = ROOT / "examples" / "quickstart"


@pytest.fixture(autouse=True)
def offline_on_one_core(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # threads that share cores with other tests mostly spin


@pytest.mark.engine
def test_the_quickstart_leaves_an_adapter_that_stock_peft_loads_and_that_learnt_the_task(tmp_path, home):
    done = dayfly(
        "run",
        QUICKSTART / "job.yaml",
        "--yes",
        "--json",
        "--output",
        tmp_path,
        "--set",
        "recipe.max_steps=15",
    )
    receipt = done.json
    assert receipt["metrics"]["eval_loss"] < receipt["metrics"]["eval_loss_before"] / 4
    assert receipt["metrics"]["usd_per_million_tokens"] > 0 and (tmp_path / "loss.svg").exists()
    assert "step 15/15" in done.stderr and "well-formed PEFT adapter" in done.stderr
    assert float(receipt["cost"]["total_usd"]) > 0 and not list(home.glob("machines/*"))

    tried = dayfly("try", receipt["run_id"], "Triage: Where is my parcel?", "--max-tokens", 8, "--json")
    (answers,) = tried.json["answers"]
    assert not list(home.glob("try-*"))

    other = ("--from", receipt["run_id"], "--set", "recipe.lora_rank=4")
    refused = dayfly("run", QUICKSTART / "job.yaml", "--yes", *other, expect=2)
    assert "was trained with `recipe.lora_rank` 8, not 4" in refused.stderr

    import peft
    import transformers

    shutil.unpack_archive(tmp_path / "adapter.zip", tmp_path / "adapter")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, local_files_only=True)
    base = transformers.AutoModelForCausalLM.from_pretrained(MODEL, local_files_only=True, dtype="float32")
    model = peft.PeftModel.from_pretrained(base, tmp_path / "adapter")
    question = [{"role": "user", "content": "Triage: Where is my parcel?"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")

    def answer():
        tokens = model.generate(**prompt, max_new_tokens=8)[0, prompt["input_ids"].shape[1] :]
        return tokenizer.decode(tokens, skip_special_tokens=True)

    assert answer() == answers["tuned"] and answers["tuned"].startswith("team:")
    with model.disable_adapter():
        assert answer() == answers["base"] and not answers["base"].startswith("team:")


def write_adapter(path: Path, rank=2, tensors=("lora_A", "lora_B"), missing_bytes=0, config=True):
    shapes = {"lora_A": [2, 4], "lora_B": [4, 2], "dense": [2, 4]}
    header = json.dumps(
        {f"m.{name}.weight": {"dtype": "F32", "shape": shapes[name]} for name in tensors}
    ).encode()
    weights = len(header).to_bytes(8, "little") + header + bytes(32 * len(tensors) - missing_bytes)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("adapter_model.safetensors", weights)
        if config:
            settings = {"peft_type": "LORA", "r": rank, "base_model_name_or_path": "m"}
            archive.writestr("adapter_config.json", json.dumps(settings))
    return path


@pytest.mark.parametrize(
    ("flaw", "says"),
    [
        ({"rank": 8}, "rank"),
        ({"missing_bytes": 4}, "not as long"),
        ({"tensors": ["dense"]}, "no LoRA weights"),
        ({"tensors": ["lora_A"]}, "lora_B"),
        ({"config": False}, "adapter_config.json"),
    ],
)
def test_a_malformed_adapter_is_told_from_a_good_one(tmp_path, flaw, says):
    assert check_adapter.problem(write_adapter(tmp_path / "good.zip")) is None
    assert says in check_adapter.problem(write_adapter(tmp_path / "bad.zip", **flaw))
