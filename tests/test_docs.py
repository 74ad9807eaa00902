"""The manual says what the product does. tests/manual runs its examples."""

import pkgutil
import re
from typing import get_args

import pytest

from dayfly.cli.main import dayfly
from dayfly.components import registry
from dayfly.record.formats import Reason, Receipt, Status
from dayfly.spec.model import JobSpec, Limits
from dayfly.spec.policy import Rules
from dayfly.spec.recipes import Dpo, Grpo, Sft
from docs import generate
from tests.manual.pages import PAGES, SPANS
from tests.manual.shell import product_source
from tests.tools import ROOT

DOCS = ROOT / "docs"
OPTIONS = [registry.provider(name).options for name in registry.NAMES]


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        linked = (page.parent / (target or page.name)).read_text(errors="replace")  # perhaps a picture
        headings = re.findall(r"^#+ (.*)", linked, re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings
        ]


def test_the_index_lists_every_page():
    assert {DOCS / target for target, _ in links(DOCS / "README.md")} == set(DOCS.glob("*/*.md"))


def test_a_page_that_the_source_names_exists():
    named = re.findall(r"\bdocs/[\w/-]+\.md", product_source())
    assert named and [page for page in named if not (ROOT / page).exists()] == []


def test_a_python_name_in_the_manual_exists():
    names = {span.text.partition("(")[0] for span in SPANS if re.match(r"dayfly\.(?!service)\w", span.text)}
    assert len([pkgutil.resolve_name(name) for name in names]) >= 8


@pytest.mark.parametrize("page", generate.PAGES, ids=lambda page: page.name)
def test_a_generated_page_is_up_to_date(page):
    assert page.read_text("utf-8") == generate.generated(page), "Run `make docs`."


@pytest.mark.parametrize(
    ("page", "pattern", "names"),
    [
        ("commands.md", r"^## {}$", dayfly.commands),
        *(
            ("spec.md", r"^\| `{}` \|.*\| \S.* \|$", model.model_fields.keys() - {"kind"})
            for model in (JobSpec, Limits, Sft, Dpo, Grpo, Rules, *OPTIONS)
        ),
        ("record.md", "`{}`", [*Receipt.model_fields, *get_args(Status), *get_args(Reason)]),
    ],
)
def test_every_command_field_and_key_is_documented(page, pattern, names):
    text = (DOCS / "reference" / page).read_text()
    assert [name for name in names if not re.search(pattern.format(name), text, re.MULTILINE)] == []
