"""The manual's pages, and the code in them as a Markdown renderer sees it."""

from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.tools import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


@dataclass(frozen=True)
class Code:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


BLOCKS, SPANS = [], []
for page in PAGES:
    name = str(page.relative_to(ROOT)).removeprefix("docs/")
    for token in MarkdownIt().enable("table").parse(page.read_text()):
        if token.type in ("fence", "code_block"):
            BLOCKS.append(Code(name, token.map[0] + 1, token.info, token.content))
        for child in token.children or ():
            if child.type == "code_inline":
                SPANS.append(Code(name, token.map[0] + 1, "", child.content))


def block(page, start):
    return next(one for one in BLOCKS if one.page == page and one.text.startswith(start))
