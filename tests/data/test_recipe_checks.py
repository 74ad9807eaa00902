import json

import pytest

from dayfly.errors import UnpricedError, UsageError
from dayfly.market.gpus import GPUS
from dayfly.spec.load import load
from dayfly.stacks.prepare.plan import make_plan, review_plan
from dayfly.stacks.prepare.recipe import checks
from dayfly.stacks.prepare.upload import Contents
from dayfly.stacks.prepare.validate import validate_job
from tests.data import configs
from tests.data.hub import READER, STRANGER, Repository
from tests.harness import dayfly

ROWS = '{"prompt": "a", "completion": "b"}\n' * 3


@pytest.fixture
def job(workdir, hub):
    (workdir / "d.jsonl").write_text(ROWS)
    hub.model("a/open", configs.TINY)
    hub.model("a/gated", configs.TINY, "gated")
    hub.model("a/private", configs.TINY, "private")

    def make(recipe=(), **more):
        recipe = {"kind": "sft", "model": "a/open", "dataset": "d.jsonl", **dict(recipe)}
        return load({"name": "j", "provider": "local", "recipe": recipe, **more})

    return make


@pytest.fixture
def rented(job, workdir):
    """Plans from the catalog, for a model in a folder."""

    def plan(gpu, config=configs.LLAMA_8B, provider="aws", **recipe):
        (folder := workdir / "m").mkdir(exist_ok=True)
        for name in ("config.json", "model.safetensors", "tokenizer.json"):
            (folder / name).write_text(json.dumps(config))
        given = job(
            {"model": "m", **recipe}, provider=provider, gpu=gpu, storage="s3://b", limits={"price": 500}
        )
        return review_plan(given, offline=True)

    return plan


@pytest.mark.parametrize(
    ("model", "token", "says"),
    [
        ("a/gated", None, r"gated.*\n.*secrets: \[HF_TOKEN\]"),
        ("a/gated", STRANGER, "gated.*HF_TOKEN does not"),
        ("a/private", None, "not on the hub.*private"),
        ("a/private", "hf_expired", "refuses HF_TOKEN"),
        ("a/typo", READER, "not on the hub.*HF_TOKEN"),
        ("a/open", "hf_é", "characters"),
    ],
)
def test_a_model_that_the_machine_could_not_get_is_refused(job, hub, monkeypatch, model, token, says):
    if token:
        monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(UsageError, match=says) as raised:
        make_plan(job({"model": model}, secrets=["HF_TOKEN"] if token else []))
    assert "hf_" not in str(raised.value)
    assert {sent for _, _, sent in hub.requests} <= {token or ""}


def test_a_declared_token_opens_a_gated_model_and_dataset(job, hub):
    hub.repositories["datasets/a/b"] = Repository({"train.csv": b"", "test.csv": b""}, "gated")
    plan = make_plan(job({"model": "a/gated", "dataset": "a/b"}, secrets=["HF_TOKEN"]))
    assert (plan.recipe.notes, plan.recipe.fit.model.width) == ([], 576)
    assert plan.recipe.datasets["dataset"].text.startswith("a/b on the hub (train.csv)")
    with pytest.raises(UsageError, match="recipe.dataset: `a/b` is gated"):
        make_plan(job({"dataset": "a/b"}))
    with pytest.raises(UsageError, match="`tset`\n.*`test`"):
        make_plan(job({"dataset": "a/b", "dataset_split": "tset"}))


@pytest.mark.parametrize("failure", [403, 429, 503, 200])
def test_a_hub_that_does_not_answer_is_a_note(job, hub, failure):
    hub.failure = failure
    (note,) = make_plan(job({"model": "a/gated"})).recipe.notes
    assert note.startswith("access to the model was not checked")


def test_a_preview_with_no_value_for_the_token_is_a_note(job, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    assert "not set here" in make_plan(job({"model": "a/gated"}, secrets=["HF_TOKEN"])).recipe.notes[0]


def test_nobody_is_asked_offline_nor_at_an_address_that_the_job_gives(job, hub):
    validate_job(job({"dataset": "a/b"}))
    review_plan(job({"dataset": "a/b"}), offline=True)
    make_plan(job(env={"HF_HUB_OFFLINE": "1"}))
    make_plan(job(env={"HF_ENDPOINT": f"{hub.url}/other"}, secrets=["HF_TOKEN"]))
    assert hub.requests == []


def test_an_ignored_dataset_is_uploaded_and_a_changed_one_is_read_again(job, workdir):
    (workdir / ".gitignore").write_text("*.jsonl")
    assert "d.jsonl" in make_plan(job()).contents.workdir.files
    (workdir / "d.jsonl").write_text(ROWS + "{}")
    with pytest.raises(UsageError, match="d.jsonl:4: .*`prompt`"):
        validate_job(job())


@pytest.mark.parametrize(
    ("recipe", "says"),
    [
        ({"dataset": "d.json"}, "recipe.dataset: .*\n.*`d.jsonl`"),
        ({"dataset": "../d.jsonl"}, "relative"),
        ({"dataset": "$DAYFLY_INPUT_DIR/d"}, "`d`.*`inputs`"),
        ({"dataset": "empty"}, "empty: .*Parquet"),
        ({"dataset_columns": {"promt": "a"}}, "`promt`.*\n.*`prompt`"),
        ({"model": "empty"}, "recipe.model: .*config.json"),
        ({"model": "empty/x"}, "recipe.model: .*not a folder"),
        ({"model": "/models/x"}, "recipe.model: .*not a folder"),
        ({"model": "../x"}, "relative"),
    ],
)
def test_files_that_the_machine_would_not_find_are_refused(job, workdir, recipe, says):
    (workdir / "empty").mkdir()
    with pytest.raises(UsageError, match=says):
        validate_job(job(recipe))


def test_an_input_is_read_under_the_name_that_the_machine_sees(job, workdir):
    (workdir / "t.txt").write_text("one\ntwo\n")
    with pytest.raises(UsageError, match=r"t.txt:1: .*\n.* \.txt"):
        validate_job(job({"dataset": "$DAYFLY_INPUT_DIR/t"}, inputs={"t": "t.txt"}))
    staged = job({"dataset": "${DAYFLY_INPUT_DIR}/u.txt"}, inputs={"u.txt": "t.txt"})
    assert checks.check_offline(staged).summary.rows == 2


def test_the_preview_shows_the_rows_the_long_ones_and_the_estimate(job, workdir):
    (workdir / "d.csv").write_bytes(f"Question;Answer\ncafé;b\na;{'word ' * 99}\n".encode("cp1252"))
    (workdir / "j.yaml").write_text(
        "provider: local\nrecipe: {kind: sft, model: a/open, dataset: d.csv, max_length: 64}"
    )
    shown = dayfly("preview", "j.yaml").stdout
    for text in (
        "2 rows, read from `question`, `answer`",
        "as Windows-1252",
        "1 of 2 rows",
        "d.csv:3",
        "1 x 64 tokens",
    ):
        assert text in shown


def test_the_plan_lists_what_is_not_read(job, workdir):
    (workdir / "d.csv").write_text("id,prompt,completion,label\n1,a,b,True\n2,a,c,False\n3,a,d,True\n")
    found = checks.check_offline(job({"dataset": "d.csv"}))
    assert "in `dataset`, columns that are not read: `id`" in found.notes
    omitted = found.document(1)["dataset"]["omitted"]
    assert (omitted["columns"], list(omitted["left_out"].values())) == ({"id": 2}, [1])
    (workdir / "d.csv").write_text("prompt,completion,label\na,b,False\n")
    with pytest.raises(UsageError, match="has 0\n.*`label` is false"):
        checks.check_offline(job({"dataset": "d.csv"}))


def test_one_long_text_counts_as_the_rows_that_it_is_split_into(job, workdir):
    (workdir / "d.jsonl").write_text(json.dumps({"text": "abc " * 64 * 20}))
    found = checks.check_offline(job({"max_length": 64, "epochs": 1}))
    assert "split into about 20 rows" in found.notes[0]
    assert found.document(1)["coverage"]["training_rows"] == 18


def test_one_dataset_can_give_the_rows_to_train_and_to_evaluate_on(job, workdir, hub):
    (workdir / "set").mkdir()
    (workdir / "set/train.jsonl").write_text(ROWS)
    (workdir / "set/dev.jsonl").write_text('{"text": "t"}')
    found = checks.check_offline(job({"dataset": "set", "eval_dataset": "set/"}))
    assert [one.summary.rows for one in found.datasets.values()] == [3, 1]
    files = {f"{config}/{split}.csv": b"" for config in "xy" for split in ("train", "test")}
    card = {"configs": [{"config_name": config, "data_dir": config} for config in "xy"]}
    hub.repositories["datasets/a/b"] = Repository(files, "gated", card)
    recipe = {"dataset": "a/b", "dataset_config": "y", "eval_dataset": "a/b"}
    assert "(y/test.csv)" in make_plan(job(recipe, secrets=["HF_TOKEN"])).recipe.datasets["eval_dataset"].text


def test_a_gpu_that_is_too_small_is_refused_and_both_remedies_work(rented):
    with pytest.raises(UsageError, match=r"\d+ GB .*L4.* 24") as raised:
        rented("L4", max_length=16384)
    other, setting = raised.value.hint.split("`")[1:4:2]
    assert setting == "tuning: qlora"
    assert rented("L4", max_length=16384, tuning="qlora").offers[0].gpu == "L4"
    assert rented(other.removeprefix("gpu: "), max_length=16384).offers
    assert rented("L4", max_length=16384, vram="20GB").offers[0].gpu == "L4"


def test_the_plan_says_how_the_chosen_card_will_be_used(rented):
    plan = rented("auto", tuning="qlora")
    assert plan.offers[0].gpu == "L4"
    assert "micro batch 2, gradient checkpointing off" in dict(plan.recipe.rows(1, "L4"))["passes"]
    assert plan.recipe.document(1, "H100")["micro_batch_size"] == 4
    with pytest.raises(UsageError, match="L4 would do with `gradient_checkpointing: true` in"):
        rented("L4", max_length=4096, gradient_checkpointing=False)


@pytest.mark.parametrize(
    ("gpu", "config", "says"),
    [
        ("T4", configs.TINY, "T4.*Turing.*Ampere.*\n`gpu: L4`"),
        ("V100", {"model_type": "llama"}, "V100.*Volta"),
        ("MI300X", configs.TINY, "`image`.*ROCm"),
        ("H100:8", configs.TINY, "8 GPUs idle\n.*`batch_size: 8`"),
    ],
)
def test_a_gpu_that_cannot_run_recipes_is_refused(rented, gpu, config, says):
    with pytest.raises(UsageError, match=says):
        rented(gpu, config)


def test_every_fallback_of_a_list_or_a_size_fits(rented):
    for gpu in (["T4", "L4", "L40S", "H100"], "16GB+", "auto"):
        plan = rented(gpu, provider=["aws", "digitalocean", "runpod"], max_length=16384)
        needed, cards = plan.recipe.fit.needs_gb(1), [GPUS[offer.gpu] for offer in plan.offers]
        assert needed > 24
        assert all(card.vram_gb >= needed and card.vendor == "nvidia" for card in cards)
    assert "T4" not in {offer.gpu for offer in rented("8GB+", configs.TINY).offers}


def test_auto_takes_as_few_gpus_as_will_do(rented):
    assert rented("auto", configs.TINY).offers[0].gpu == "L4"
    sharded = {"parallel": "fsdp", "batch_size": 8, "gradient_checkpointing": True}
    assert rented("auto", configs.LLAMA_70B, **sharded).offers[0].gpu_count > 1
    assert rented("auto:4", configs.TINY).offers[0].gpu_count == 4
    with pytest.raises(UsageError, match="`gpu: .*:8`.*`parallel: fsdp`"):
        rented("auto", configs.LLAMA_70B, tuning="full")
    with pytest.raises(UsageError, match=r"needs about 1\d\d GB(.|\n)*:4 would do with `parallel: fsdp`"):
        rented("auto", provider="aws", tuning="full")  # which sells a GPU that large only in eights


def test_the_default_disk_has_room_for_the_checkpoints(rented):
    def disk_gb(provider, **recipe):
        return rented("H100", provider=provider, vram="70GB", **recipe).offers[0].disk_gb

    checkpoint_gb = 12 * 8.03e9 / 2**30
    assert (disk_gb("aws"), disk_gb("runpod")) == (100, 40)
    assert 3 * checkpoint_gb < disk_gb("runpod", tuning="full") - 40 < 4 * checkpoint_gb
    assert disk_gb("digitalocean", tuning="full") == 720  # the plan's own
    assert disk_gb("digitalocean", tuning="full", config=configs.LLAMA_70B) > 2000


@pytest.mark.parametrize(("dtype", "size"), [("bfloat16", 131), ("float32", 262)])
def test_a_disk_that_cannot_hold_the_download_is_noted(job, hub, dtype, size):
    hub.model("a/large", configs.LLAMA_70B | {"torch_dtype": dtype})
    recipe = {"model": "a/large", "lora_rank": 1}
    (note,) = make_plan(job(recipe, disk="100GB")).recipe.notes
    assert "too small" in note and int(note.split("about ")[1].split()[0]) == pytest.approx(size, abs=1)
    assert not make_plan(job(recipe, disk="300GB")).recipe.notes


def test_points_of_a_sweep_share_a_plan_only_if_they_need_the_same_memory(job):
    def key(**recipe):
        return checks.key_of(job(recipe).spec)

    assert key(learning_rate=0.1) == key() != key(max_length=4096)


def test_auto_needs_a_recipe_and_a_config(job, hub):
    with pytest.raises(UsageError, match="`gpu: auto`.*`recipe`"):
        load({"name": "j", "gpu": "Auto", "run": "x"})
    given = job(provider="aws", gpu="auto", storage="s3://b")
    validate_job(given)
    with pytest.raises(UnpricedError, match="hub"):
        review_plan(given, offline=True)
    hub.failure = 503
    with pytest.raises(UsageError, match="503\n.*GPU"):
        checks.for_plan(given, Contents(given.spec), offline=False)


def test_qlora_is_refused_where_it_cannot_work(job, hub):
    with pytest.raises(UsageError, match="Remove `parallel`"):
        job({"tuning": "qlora", "parallel": "fsdp"})
    hub.model("a/odd", configs.TINY | {"model_type": "gemma3n_text"})
    with pytest.raises(UsageError, match="cannot be trained with `tuning: qlora`"):
        make_plan(job({"tuning": "qlora", "model": "a/odd"}))
