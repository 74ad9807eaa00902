"""Checks access to a model or dataset on the Hugging Face hub, with the token that the machine will have."""

import contextlib
import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from dayfly.components.https import tls
from dayfly.data.hub import Repository
from dayfly.data.splits import Split
from dayfly.errors import UsageError
from dayfly.record import job_secrets
from dayfly.spec.model import JobSpec
from dayfly.stacks.prepare.recipe.model_support import ModelSource

if TYPE_CHECKING:
    import httpx

HUB = "https://huggingface.co"
_TOKENS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
_SECONDS, _MAX_BYTES = 10, 2**25


class NoAnswerError(Exception):
    """The hub said neither yes nor no, which is no reason to refuse a job."""


class AbsentError(UsageError):
    """The hub shows nothing of that name."""


class _NoFileError(UsageError):
    pass


class Hub:
    def __init__(self, spec: JobSpec) -> None:
        self.spec, self.endpoint = spec, (os.environ.get("HF_ENDPOINT") or HUB).rstrip("/")
        secrets = dict.fromkeys(spec.secrets, "") | job_secrets.known(spec.secrets)
        declared = {name: value for name in _TOKENS if (value := (spec.env | secrets).get(name)) is not None}
        self.variable = next(iter(declared), None)
        self.token = next(filter(None, declared.values()), "").strip()

    def model(self, name: str, revision: str = "main") -> ModelSource:
        """A gated model's config.json is behind its gate, like its weights."""
        try:
            config = self._json(f"{name}/resolve/{quote(revision, safe='')}/config.json", name, name)
        except _NoFileError:
            if (listed := self._listed(name, revision)).files is None:
                raise
            return listed
        return replace(self._listed(name, revision), config=config)

    def model_file(self, name: str, revision: str, file: str) -> bytes | None:
        """None if the model has no such file."""
        try:
            return self._fetch("GET", f"{name}/resolve/{quote(revision, safe='')}/{file}", name, name)
        except _NoFileError:
            return None

    def _listed(self, name: str, revision: str) -> ModelSource:
        """Empty if the hub gives no list, as a mirror may not."""
        with contextlib.suppress(NoAnswerError, UsageError, LookupError, TypeError, ValueError):
            info = self._json(f"api/models/{name}/revision/{quote(revision, safe='')}?blobs=true", name, name)
            files = {str(one["rfilename"]): int(one.get("size") or 0) for one in info["siblings"]}
            base = card.get("base_model") if isinstance(card := info.get("cardData"), dict) else None
            base = base[0] if isinstance(base, list) and len(base) == 1 else base
            is_name = isinstance(base, str) and re.fullmatch(r"[\w.-]{1,96}/[\w.-]{1,96}", base)
            return ModelSource(None, files, base if is_name else None)
        return ModelSource()

    def dataset_files(self, repository: Repository, config: str | None, split: Split) -> list[str]:
        """Anyone may list a gated dataset, so a file of it is tried too."""
        name, revision, page = repository.name, repository.revision, f"datasets/{repository.name}"
        info = self._json(f"api/{page}/revision/{revision}", name, page)
        if not (isinstance(info, dict) and info.get("siblings")):
            raise NoAnswerError("the hub lists no files")
        files = repository.files(info, config, split)
        self._fetch("HEAD", f"{page}/resolve/{revision}/{quote(files[0])}", name, page)
        return files

    def _json(self, path: str, name: str, page: str) -> Any:
        body = self._fetch("GET", path, name, page)
        try:
            return json.loads(body)
        except (ValueError, RecursionError):
            raise NoAnswerError("the hub's answer is not JSON") from None

    def _fetch(self, method: str, path: str, name: str, page: str) -> bytes:
        if str((os.environ | self.spec.env).get("HF_HUB_OFFLINE")).lower() in ("1", "on", "yes", "true"):
            raise NoAnswerError("HF_HUB_OFFLINE is set")
        # A preview of someone else's job must not send the token where that job says.
        own = self.spec.env.get("HF_ENDPOINT", self.endpoint).rstrip("/")
        if own != self.endpoint or ("HF_ENDPOINT" in self.spec.secrets and "HF_ENDPOINT" not in os.environ):
            raise NoAnswerError("the job's HF_ENDPOINT is not this computer's")
        if not re.fullmatch(r"[!-~]*", self.token):
            raise UsageError(f"{self.variable} has characters that no token has", "Copy it again.")
        import httpx

        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        try:
            with (
                httpx.Client(verify=tls(), timeout=_SECONDS, follow_redirects=method == "GET") as client,
                client.stream(method, f"{self.endpoint}/{path}", headers=headers) as response,
            ):
                if response.is_error:
                    raise self._refusal(response, name, page)
                return _body(response)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise NoAnswerError(f"the hub cannot be reached ({type(error).__name__})") from None

    def _refusal(self, response: "httpx.Response", name: str, page: str) -> Exception:
        """Only the hub's own headers count: a proxy's 403 says nothing of the machine's access."""
        code, status = response.headers.get("x-error-code"), response.status_code
        if code == "EntryNotFound":
            file = response.url.path.rpartition("/")[2]
            return _NoFileError(
                f"`{name}` has no {file}", "Give one that transformers loads: not GGUF, not an adapter."
            )
        if code == "RevisionNotFound":
            return UsageError(f"`{name}` has no such revision", "Check it on the hub.")
        is_denied = status in (401, 403) and "x-error-message" in response.headers
        if code not in ("GatedRepo", "RepoNotFound") and not is_denied:
            return NoAnswerError(f"the hub answered {status}")
        if self.variable and not self.token:
            return NoAnswerError(f"it needs a token, and {self.variable} is not set here")
        add = "add `secrets: [HF_TOKEN]` to the job, and set HF_TOKEN to a token that may read it"
        if code == "GatedRepo":
            terms = f"Accept its terms at {HUB}/{page}"
            if not self.token:
                return UsageError(f"`{name}` is gated, and the job declares no token", f"{terms}, {add}.")
            hint = (
                f"{terms} with the token's account. The token must be valid, and allowed gated repositories."
            )
            return UsageError(f"`{name}` is gated, and {self.variable} does not open it", hint)
        if self.token and code != "RepoNotFound":
            return UsageError(
                f"the hub refuses {self.variable}", f"Make a new token at {HUB}/settings/tokens."
            )
        if self.token:
            what = f"`{name}` is not on the hub, or {self.variable} may not read it"
            return AbsentError(what, "Check the name and the token.")
        return AbsentError(
            f"`{name}` is not on the hub, or is private", f"Check the name. If it is private, {add}."
        )


def _body(response: "httpx.Response") -> bytes:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > _MAX_BYTES:
            raise NoAnswerError("the hub's answer is too long")
    return bytes(body)


def cached_config(name: str, revision: str = "main") -> object:
    with contextlib.suppress(ValueError):
        return json.loads(cached_file(name, revision, "config.json") or b"")
    return None


def cached_file(name: str, revision: str, file: str) -> bytes | None:
    """From the cache of the hub's own client. None if it is not there."""
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    cache = Path(os.environ.get("HF_HUB_CACHE") or Path(home, "hub")).expanduser()
    folder = cache / f"models--{name.replace('/', '--')}"
    with contextlib.suppress(OSError, ValueError):
        ref = folder / "refs" / revision
        commit = ref.read_text().strip() if ref.exists() else revision
        return (folder / "snapshots" / commit / file).read_bytes()
    return None
