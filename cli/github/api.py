"""Keeps one preview comment on a GitHub pull request."""

import itertools
import os
import re
import time
from typing import Any

import httpx

from dayfly.cli.views.show import Notes
from dayfly.components import https
from dayfly.errors import DayflyError, UsageError
from dayfly.report.comment.render import MARKER
from dayfly.retry import retry

MAX_CHARACTERS = 65_536
PAUSES = (1, 4, 15)
_WORKFLOW_LOGIN = "github-actions[bot]"
_REMEDIES = {
    401: "GITHUB_TOKEN is wrong or has expired.",
    404: "Check --pull-request and GITHUB_REPOSITORY, and that the token may see that repository.",
}


class _TransientError(DayflyError):
    """A failure that a retry may fix."""


def post(body: str, number: int, author: str | None) -> str:
    """Posts or edits the comment, and returns a line that says which."""
    if not body.startswith(MARKER):
        raise UsageError(f"the text does not start with {MARKER}", "Give what `preview --markdown` printed.")
    if len(body) > MAX_CHARACTERS:
        raise UsageError(f"the text is over GitHub's limit of {MAX_CHARACTERS:,} characters", "Shorten it.")
    token, repository = os.environ.get("GITHUB_TOKEN", "").strip(), os.environ.get("GITHUB_REPOSITORY", "")
    if not re.fullmatch("[!-~]+", token):
        raise UsageError("GITHUB_TOKEN holds no token", "Set it to one that may write pull requests.")
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        raise UsageError("GITHUB_REPOSITORY names no repository", "Set it to OWNER/NAME.")
    with httpx.Client(
        base_url=os.environ.get("GITHUB_API_URL") or "https://api.github.com",
        headers={"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"},
        verify=https.tls(),
        timeout=30,
    ) as client:
        issues = f"/repos/{repository}/issues"
        # A retry lists the comments again, because a post whose answer was lost may have succeeded.
        return retry(lambda: _post(client, issues, number, body, author), _TransientError, PAUSES, wait=_wait)


def _wait(error: DayflyError, seconds: float) -> None:
    Notes().note(f"{error.what}; trying again in {seconds}s")
    time.sleep(seconds)


def _post(client: httpx.Client, issues: str, number: int, body: str, author: str | None) -> str:
    comments = f"{issues}/{number}/comments"
    ours = _find(client, comments, author or _login(client))
    if ours is None:
        return f"Posted {_request(client, 'POST', comments, json={'body': body}).json()['html_url']}"
    if ours["body"].strip() == body.strip():
        return f"Unchanged: {ours['html_url']}"
    _request(client, "PATCH", f"{issues}/comments/{ours['id']}", json={"body": body})
    return f"Edited {ours['html_url']}"


def _login(client: httpx.Client) -> str:
    """A workflow's token belongs to no user, so GitHub answers its /user with 403."""
    answer = _request(client, "GET", "/user", expected=403)
    return str(answer.json()["login"]) if answer.is_success else _WORKFLOW_LOGIN


def _find(client: httpx.Client, comments: str, login: str) -> Any:
    """Anyone can write the marker, and the token could edit their comment, so the author counts too."""
    for page in itertools.count(1):
        answer = _request(client, "GET", comments, params={"per_page": 100, "page": page})
        for comment in answer.json():
            is_ours = (comment["user"] or {}).get("login", "").lower() == login.lower()
            if is_ours and (comment.get("body") or "").startswith(MARKER):
                return comment
        if "next" not in answer.links:
            return None


def _request(
    client: httpx.Client, method: str, path: str, expected: int = 0, **request: Any
) -> httpx.Response:
    try:
        answer = client.request(method, path, **request)
    except httpx.TransportError as error:
        raise _TransientError(f"cannot reach GitHub: {error}", "Run the step again.") from None
    status = answer.status_code
    is_limited = "retry-after" in answer.headers or answer.headers.get("x-ratelimit-remaining") == "0"
    if answer.is_success or (status == expected and not is_limited):
        return answer
    what = f"GitHub answered {status} to {method} {path}: {' '.join(answer.text.split())[:200]}"
    if status >= 500 or status == 429 or is_limited or (method, status) == ("PATCH", 404):
        raise _TransientError(what, "Run the step again later.")
    raise UsageError(what, _REMEDIES.get(status, "Give the job the permission `pull-requests: write`."))
