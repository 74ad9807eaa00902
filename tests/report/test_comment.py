"""The comment, as a GFM parser reads it."""

import re
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from dayfly.report.comment import markdown, render, spec_diff
from dayfly.report.comment.render import Entry, Figures
from dayfly.report.scrub import Scrubber
from dayfly.spec.model import JobSpec

GFM = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [
    *"`|\\*_~<>[]()!#@&$:-+=. \n\r\t\x00\x1b\x85\u2028\u202e\u2066\u200b\ud800é1a",
    *(
        "```",
        "~~~",
        "\\|",
        "\n\n",
        "\n# ",
        "\n---\n",
        "1. ",
        "1) ",
        "    ",
        "</details>",
        "<!--",
        "<img src=x>",
    ),
    *("@octo", "#12", "GH-12", "a/b#3", "deadbeef", "[x](y)", "https://a.test", "www.a.test", "a@b.test"),
    *(":tada:", "&#64;a", "[^1]", "$x$", "**b**"),
]
hostile = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
# What GitHub turns into a link, a picture or a formula after it has parsed the Markdown.
LIVE = re.compile(r"[@#<]|://|www\.|(?i:gh-\d)|\b[0-9a-f]{7,}\b|:\w+:|\$\D|\[\^")


def entry_with(text):
    return Entry(
        name=text,
        state="changed",
        offer=f"o{text}",
        now=Figures(Decimal(1), Decimal(2)),
        verdict=f"v {text}",
        policy=f"p {text}",
        problems=[f"{text} p"],
        facts=[("fact", text), (text, f"`{text}` and {text}")],
        resources=Counter([text]),
        changes=[text],
        unknown=[f"{text} u"],
        notes=[f"{text} n"],
    )


def outline(text):
    return [(token.type, token.content * (token.type == "html_block")) for token in GFM.parse(text)]


PLAIN = outline(render.render([entry_with("plain")], ["r"]))


@settings(max_examples=150)
@given(hostile)
@example("1) a\\|`")
def test_no_text_changes_the_shape_of_the_comment_or_comes_alive(text):
    rendered = render.render([entry_with(text)], [f"{text} r"])
    assert outline(rendered) == PLAIN
    assert rendered.replace("\n", "").isprintable()
    spans = [span for token in GFM.parse(rendered) for span in token.children or ()]
    kinds = Counter(span.type for span in spans)
    assert set(kinds) == {"text", "code_inline", "strong_open", "strong_close"} and kinds["strong_open"] == 6
    assert [span.content for span in spans if span.type == "text" and LIVE.search(span.content)] == []


@given(hostile.filter(str.strip))
def test_a_cell_reads_as_it_was_given(text):
    *_, cell = (
        token for token in GFM.parse(markdown.table(["h"], [[markdown.code(text)]])) if token.children
    )
    assert [span.content for span in cell.children] == [markdown.visible(text, 200).replace("\\|", "\\x5c|")]


@pytest.mark.parametrize("count", [1, 2000])
def test_any_number_of_huge_jobs_fits_and_the_one_in_trouble_is_kept(count):
    long = ["😀`" * 500] * 200
    fine = Entry("😀" * 300, facts=[("input", text) for text in long], changes=long, notes=long[:3])
    rendered = render.render([fine] * count + [Entry("bad.yaml", problems=["it is invalid"])])
    assert len(rendered.encode()) <= 65_536
    assert "### `bad.yaml`" in rendered and "- it is invalid" in rendered
    left_out = re.search(r"details of ([\d,]+) job", rendered)
    assert rendered.count("\n### ") + int(left_out[1].replace(",", "") if left_out else 0) == count + 1


@pytest.mark.parametrize(
    ("before", "now", "shown"),
    [
        ("4", "1234.5", "$1,234.50 (+$1,230.50)"),
        ("4", "3.9999", "$4.00 (-$0.0001)"),
        ("4", "4.00", "$4.00 (no change)"),
        ("0", "100", "$100.00 (+$100.00)"),
        ("4", "unbounded", "**unbounded** (was $4.00)"),
        ("unknown", "4", "$4.00 (was unknown)"),
    ],
)
def test_a_change_of_cost(before, now, shown):
    old, new = (Figures(worst=text if text.isalpha() else Decimal(text)) for text in (before, now))
    assert f"Worst case: {shown}." in render.render([Entry("job", now=new, before=old)])


COMMIT = "0123456789abcdef" * 2 + "01234567"


def scrubber(**variables):
    return Scrubber(variables, ["DECLARED"], Path("/srv/my runner/repo"))


@pytest.mark.parametrize(
    "text",
    [
        "pip install git+https://me:{}@host/x",
        "curl 'https://host/x?X-Amz-Signature={}&a=1'",
        "curl -H 'Authorization: Bearer {}'",
        "curl -H 'X-Api-Key: {}' -u me:{}",
        "export DB_PASSWORD='{} too' PGPASSWORD={}",
        "login --api-key {} --token={}",
        '{{"client_secret": "{}"}}',
        "hf_{}{}",
        "wandb login {}0{}0{}",
        "CONTEXT_KEY={} VIDEOS_TOKEN={} git clone https://git@{}@host/x",
        "https://hooks.slack.com/services/T1/{}",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n",
    ],
)
def test_what_looks_like_a_credential_is_masked(text):
    assert "sesame" not in scrubber().secrets(text.format(*["opensesame1"] * 3))


@pytest.mark.parametrize(
    "text",
    [
        "python train.py --max-tokens 512 --tokenizer=gpt2 --token $HF_TOKEN",
        'export HF_TOKEN="$TOKEN"; cd /tmp/data',
        f"ubuntu@sha256:{'0a' * 32}",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        f"pip install git+ssh://git@host/a/b.git@{COMMIT} hf_transfer_with_extras",
        f"git checkout {COMMIT}; python x.py --revision={COMMIT} https://host/a/resolve/{COMMIT}/f",
        "python x.py --text-key question --pad-token eos --eos_token=end",
        "checkpoints/LLaMA/instruct/runs/best/one",
        "arn:aws:kms:us-east-1:123456789012:key/1234abcd-12ab-34cd-56ef-1234567890ab",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert scrubber(PWD="/tmp/data", TOKENIZERS_PARALLELISM="HuggingFaceTB", MY_KEY="1").secrets(text) == text


def test_a_credential_of_this_computer_is_masked_in_any_spelling():
    clean = scrubber(DECLARED="p@ss", SOME_TOKEN="Blue Heron", DB="pg://me:swordfish@db").secrets
    assert clean("p@ss p%40ss blue heron Qmx1ZSBIZXJvbg swordfish") == "*** *** *** *** ***"


def test_no_path_of_this_computer_is_left(home):
    text = f"/srv/my runner/repo/a/b.yaml:3, /srv/my runner/repo, /srv/my runner/x, {home}/m, '/opt/a/b.py'"
    assert scrubber().text(text) == "a/b.yaml:3, ., ../x, $DAYFLY_HOME/m, '…/b.py'"


def test_the_diff_is_of_meaning_and_a_changed_secret_is_told_but_not_shown():
    script = [f"step {number}" for number in range(3000)]
    old = JobSpec(run=script, gpu="l4", limits={"duration": "6h"}, env={"API_KEY": "a", "GONE": ""})
    script[2500] = "leap"
    new = JobSpec(run=script, gpu="L4:1", limits={"duration": "360m", "budget": "5"}, env={"API_KEY": "b"})
    assert spec_diff.lines(old, new, scrubber().secrets) == [
        "+ limits.budget: 5",
        "! env.API_KEY: changed in a part that is not shown",
        "- env.GONE: ",
        *("  run:", "    step 2499", "-   step 2500", "+   leap", "    step 2501"),
    ]


def test_a_reviewer_sees_ordinary_variables_but_no_key_that_looks_like_a_commit():
    env = {
        "GIT_SHA": COMMIT,
        "PAD_TOKEN": "<|endoftext|>",
        "TEXT_KEY": "question",
        "TOKEN_BUDGET": "10000000",
    }
    new = JobSpec(run=f"wandb login {COMMIT}", env=env | {"WANDB": COMMIT, "COMMIT_TOKEN": "abc"})
    assert set(spec_diff.lines(JobSpec(run="x"), new, scrubber(**new.env).secrets)) == {
        *(f"+ env.{name}: {value}" for name, value in env.items()),
        *("+ env.WANDB: ***", "+ env.COMMIT_TOKEN: ***", "- run: x", "+ run: wandb login ***"),
    }


def test_an_amount_that_is_only_spelt_anew_is_no_change():
    old, new = (JobSpec(run="x", limits={"budget": budget}) for budget in ("4", "$4.00"))
    assert spec_diff.lines(old, new, scrubber().secrets) == []
