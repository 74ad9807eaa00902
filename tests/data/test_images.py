"""The images that rows show: their pixels, their checks before launch, and their way to the machine."""

import base64
import io
import json
from pathlib import Path

import pytest
from huggingface_hub import constants  # before the `hub` fixture moves its home, which it reads once
from PIL import Image as Pillow

from dayfly.data import images
from dayfly.data.dataset import Dataset
from dayfly.errors import DayflyError, UsageError
from dayfly.spec.load import load
from dayfly.stacks.prepare.recipe import checks
from dayfly.stacks.prepare.upload import Contents
from tests.data import configs
from tests.data.hub import Repository

SEES = {"model_type": "llava", "text_config": configs.TINY, "vision_config": {"patch_size": 14}}


def encoded(picture=None, kind="PNG", **options):
    (picture or Pillow.effect_noise((64, 48), 60)).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def rows(*names):
    chat = [{"role": "user", "content": "<image>What?"}, {"role": "assistant", "content": "That."}]
    return "".join(json.dumps({"messages": chat, "images": [name]}) + "\n" for name in names).encode()


def write(folder, files):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content)


@pytest.fixture
def planned(workdir):
    def plan(files, dataset="data/rows.jsonl", config=SEES, max_rows=None, **more):
        parts = ("config.json", "model.safetensors", "tokenizer.json", "preprocessor_config.json")
        write(workdir, {f"m/{name}": json.dumps(config).encode() for name in parts} | files)
        recipe = {"kind": "sft", "model": "m", "dataset": dataset, "max_rows": max_rows}
        job = load({"name": "j", "provider": "local", "recipe": recipe, **more})
        contents = Contents(job.spec)
        found = checks.for_plan(job, contents, offline=True)
        return sorted(name for name in contents.workdir.files if name.endswith(".png")), found

    return plan


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "options", "wanted"),
    [
        ("RGBA", (0, 0, 0, 0), "PNG", {}, (255, 255, 255)),
        ("LA", (0, 128), "PNG", {}, (127, 127, 127)),
        ("P", (255, 0, 0), "GIF", {}, (255, 0, 0)),
        ("P", (255, 0, 0), "PNG", {"transparency": 0}, (255, 255, 255)),
        ("CMYK", (255, 0, 0, 0), "JPEG", {}, (0, 255, 255)),
        ("I;16", 257 * 100, "PNG", {}, (100, 100, 100)),
        ("I;16B", 257 * 100, "TIFF", {}, (100, 100, 100)),
        ("F", 0.2, "TIFF", {}, (51, 51, 51)),
        ("1", 1, "BMP", {}, (255, 255, 255)),
    ],
)
def test_an_image_looks_as_in_a_viewer(mode, colour, kind, options, wanted):
    image = images.checked(images.of(encoded(Pillow.new(mode, (4, 2), colour), kind, **options), "image"))
    assert (image.size, images.pixels(image).getpixel((0, 0))) == ((4, 2), wanted)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_a_photo_that_was_taken_on_its_side_is_upright(kind):
    picture, exif = Pillow.new("RGB", (32, 16)), Pillow.Exif()
    picture.paste("white", (0, 0, 16, 16))
    exif[0x0112] = 6
    image = images.checked(images.of(encoded(picture, kind, exif=exif), "image"))
    upright = images.pixels(image).convert("L")
    assert (
        image.size == upright.size == (16, 32) and upright.getpixel((14, 2)) > upright.getpixel((2, 30)) + 200
    )


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (None, "not beside the rows"),
        (b"", "not in a known image format"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not in a known image format"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
        *((encoded(kind=kind)[:-300], "cut off") for kind in ("PNG", "JPEG", "WEBP", "GIF")),
        (b"P4 10000 10000\n", "Scale it down"),
        (b"P4 100000 100000\n", "Scale it down"),
        (encoded(kind="GIF", save_all=True, append_images=[Pillow.new("L", (64, 48))]), "several frames"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_is_refused_before_launch_with_its_row(planned, content, says):
    files = {"data/rows.jsonl": rows("a.png", "b.png"), "data/a.png": encoded(), "data/b.png": content}
    with pytest.raises(UsageError, match=f"(?s)rows.jsonl:2: the image `b.png` .*{says}"):
        planned({name: one for name, one in files.items() if one is not None})


def test_the_images_that_rows_show_are_uploaded_even_if_ignored(planned):
    files = dict.fromkeys(("data/img/a.png", "photos/b.png", "photos/c.png", "photos/unused.png"), encoded())
    files |= {
        ".gitignore": b"*.png\nphotos/\n",
        "data/rows.jsonl": rows("img\\a.png", "photos/b.png", "../photos/c.png"),
    }
    assert planned(files)[0] == ["data/img/a.png", "photos/b.png", "photos/c.png"]


def test_an_image_that_the_machine_would_not_get_is_refused(planned, workdir):
    files = {"../outside/a.png": encoded(), "in/a.png": encoded()}
    single = {
        "dataset": "$DAYFLY_INPUT_DIR/rows",
        "inputs": {"rows": str(workdir.parent / "outside/rows.jsonl")},
    }
    for file, name, more in (
        ("data/rows.jsonl", "../../outside/a.png", {"setup": "true"}),
        ("data/rows.jsonl", str(workdir / "in/a.png"), {}),
        ("data/rows.jsonl", "in/a.png", {"inputs": {"renamed": "./in"}}),
        ("../outside/rows.jsonl", "a.png", single),
    ):
        with pytest.raises(UsageError, match=r"rows.jsonl:1: .*where the machine will not find it"):
            planned(files | {file: rows(name, name)}, **more)
    with pytest.raises(UsageError, match=r"(?s)rows.jsonl:1: .*web address.*Download"):
        planned({"data/rows.jsonl": rows("https://example.com/a.png")})


def test_images_in_inputs_are_found_here_and_on_the_machine(planned, workdir, tmp_path, monkeypatch):
    files = {"set/labels/rows.jsonl": rows("img/a.png", "photos/b.png", "c.png"), "c.png": encoded()}
    files |= {"set/img/a.png": encoded(), "many/b.png": encoded()}
    inputs = {"set": "./set", "photos": "./many"}
    assert planned(files, "$DAYFLY_INPUT_DIR/set/labels/rows.jsonl", inputs=inputs)[0] == ["c.png"]
    (staged := tmp_path / "staged").mkdir()
    for name, folder in inputs.items():
        (workdir / folder).rename(staged / name)
    monkeypatch.setenv("DAYFLY_INPUT_DIR", str(staged))
    found = [row.images[0].path for row in Dataset(f"{staged}/set/labels/rows.jsonl").rows()]
    assert found == [staged / "set/img/a.png", staged / "photos/b.png", workdir / "c.png"]


def test_setup_may_bring_a_folder_of_images_but_is_no_excuse_for_one_that_is_missing(planned):
    files = {"data/rows.jsonl": rows("coco/a.png", "coco/b.png")}
    assert "2 images" in " ".join(planned(files, setup="unzip coco.zip")[1].notes)
    with pytest.raises(UsageError, match=r"rows.jsonl:2"):
        planned({"data/rows.jsonl": rows("coco/a.png", "coco/bb.png"), "coco/a.png": encoded()}, setup="true")


@pytest.mark.parametrize(
    ("config", "says"),
    [(configs.TINY, "reads only text"), (SEES | {"model_type": "mllama"}, "not on the rows' images")],
)
def test_a_model_that_cannot_learn_from_images_is_refused(planned, config, says):
    with pytest.raises(UsageError, match=says):
        planned({"data/rows.jsonl": rows("a.png", "a.png"), "a.png": encoded()}, config=config)


def test_the_memory_estimate_grows_with_an_image_if_its_tokens_do(planned):
    def needed(side):
        files = {"data/rows.jsonl": rows("a.png", "a.png"), "a.png": encoded(Pillow.new("1", (side, side)))}
        config = SEES | {"model_type": "qwen2_5_vl", "text_config": configs.LLAMA_8B}
        return planned(files, config=config, max_rows=side)[1].fit.needs_gb(1)

    assert needed(3500) > needed(350) + 3


@pytest.mark.slow
def test_an_image_is_known_by_its_content_in_any_form(tmp_path):
    import pyarrow.parquet

    content, other = encoded(), encoded(kind="JPEG")
    text = base64.b64encode(content).decode()
    write(tmp_path, {"a/x.png": content, "a/r.jsonl": rows("x.png", f"data:image/png;base64,{text}", text)})
    write(tmp_path, {"b/x.png": other, "b/r.jsonl": rows("x.png")})
    record = json.loads(rows("x")) | {"images": [{"bytes": content, "path": "gone.png"}]}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), tmp_path / "r.parquet")
    names = "a/r.jsonl", "r.parquet", "b/r.jsonl"
    *same, last = (row.key_for("sft") for name in names for row in Dataset(str(tmp_path / name)).rows())
    assert same == same[:1] * 4 and last not in same


@pytest.mark.slow
def test_a_hub_datasets_images_come_from_its_repository_and_never_from_the_machine(
    hub, tmp_path, monkeypatch
):
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    write(tmp_path, {"own.png": encoded()})
    names = "a.png", str(tmp_path / "own.png"), "../../../../../own.png", "img/b.png", "c.png"
    files = {"train/rows.jsonl": rows(*names)} | dict.fromkeys(
        ("train/a.png", "img/b.png", "c.png"), encoded()
    )
    hub.repositories["datasets/a/b"] = Repository(files)
    found = Dataset("hf://a/b").rows()
    assert [next(found).images[0].path.name for _ in range(2)] == ["a.png", "b.png"]
    hub.failure = 403
    with pytest.raises(DayflyError, match="cannot get"):
        next(found)
