import math

import pytest

from dayfly.cli.github import api
from dayfly.cli.github.api import MARKER, post
from dayfly.errors import DayflyError, UsageError
from tests.clouds.github.emulator import BOT, NUMBER, REPOSITORY

OLD, NEW = f"{MARKER}\nold", f"{MARKER}\nnew, größer"


@pytest.fixture(autouse=True)
def in_a_workflow(github, monkeypatch):
    monkeypatch.setenv("GITHUB_API_URL", github.url)
    monkeypatch.setenv("GITHUB_REPOSITORY", REPOSITORY)
    monkeypatch.setenv("GITHUB_TOKEN", github.token())
    monkeypatch.setattr(api, "PAUSES", (0, 0))


def test_our_comment_is_found_on_a_later_page_and_no_other_is_edited(github):
    others = [("a-reviewer", OLD), (None, OLD), ("another[bot]", OLD), (BOT, "coverage"), (BOT, f"> {OLD}")]
    for login, body in others * 45:
        github.add(login, body)
    ours = github.add(BOT, OLD)
    assert post(NEW, NUMBER, None) == f"Edited {ours['html_url']}"
    assert [comment["body"] for comment in github.comments] == [body for _, body in others * 45] + [NEW]
    assert post(NEW, NUMBER, None).startswith("Unchanged") and len(github.seen("PATCH")) == 1


@pytest.mark.parametrize(("login", "author"), [("a-user", None), ("our-app[bot]", "Our-App[bot]")])
def test_another_kind_of_token_keeps_a_comment_of_its_own(github, monkeypatch, login, author):
    github.add(BOT, OLD)
    monkeypatch.setenv("GITHUB_TOKEN", github.token(login))
    post(OLD, NUMBER, author)
    post(NEW, NUMBER, author)
    assert [(one["user"]["login"], one["body"]) for one in github.comments] == [(BOT, OLD), (login, NEW)]


@pytest.mark.parametrize("status", [None, 502])
def test_a_post_whose_answer_is_lost_is_not_repeated(github, status):
    github.fault("POST", "comments", status, after=True)
    post(NEW, NUMBER, None)
    assert [comment["body"] for comment in github.comments] == [NEW]


def test_a_rate_limit_is_not_taken_for_a_workflows_token(github, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", github.token("a-user"))
    ours = github.add("a-user", OLD)
    github.fault("GET", "/user", 403, headers={"retry-after": "1"})
    post(NEW, NUMBER, None)
    assert github.comments == [ours] and ours["body"] == NEW


def test_a_list_that_cannot_be_read_is_not_taken_for_an_empty_one(github, capsys):
    github.fault("GET", "comments", 500, times=math.inf)
    with pytest.raises(DayflyError, match="answered 500"):
        post(NEW, NUMBER, None)
    assert github.comments == [] and capsys.readouterr().err.count("trying again") == 2


def test_what_cannot_be_posted_is_named(github, monkeypatch):
    with pytest.raises(UsageError, match=MARKER):
        post("no marker", NUMBER, None)
    with pytest.raises(UsageError, match="65,536"):
        post(MARKER + "x" * 65_536, NUMBER, None)
    for token, message in (
        (github.token(writes=False), "pull-requests: write"),
        ("", "GITHUB_TOKEN"),
        ("old", "401.*\nGITHUB_TOKEN"),
    ):
        monkeypatch.setenv("GITHUB_TOKEN", token)
        with pytest.raises(UsageError, match=message):
            post(NEW, NUMBER, None)
    assert github.comments == []
