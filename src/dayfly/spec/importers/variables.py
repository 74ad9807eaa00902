"""A task's variables. For a likely secret, only the name goes into the spec, and never the value."""

import re
import shlex
from collections.abc import Iterable

from dayfly.spec.importers.draft import Draft
from dayfly.spec.importers.source import FALSE, TRUE, Node
from dayfly.spec.token_patterns import TOKEN

ADDRESSES = "$(printf '%s\\n' ${DAYFLY_NODE_ADDRS:-$DAYFLY_MASTER_ADDR})"  # both tools give one a line
REGISTRY_LOGIN = "For a private registry, list DOCKER_AUTH_CONFIG under `secrets`."
_SECRET_NAME = re.compile(
    r"(^|_)(SECRETS?|PASS(WORD|WD|PHRASE)?|PWD|PAT|AUTH|CREDENTIALS?|WEBHOOK|DSN)(_|$)|PASSWORD"
    r"|(API|ACCESS|PRIVATE)_?KEY|(?<!EOS_)(?<!BOS_)(?<!PAD_)(?<!UNK_)(?<!SEP_)(?<!MASK_)TOKEN(_?[0-9]*$|_)",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(TOKEN.pattern + r"|PRIVATE KEY-----|://[^\s/:@]{0,200}:[^\s/@$]{1,500}@")


def holds_secret(text: str) -> bool:
    return bool(_SECRET_VALUE.search(text))


def looks_secret(name: str, value: str) -> bool:
    if holds_secret(value):
        return True
    is_amount = re.fullmatch(r"[0-9.]{1,9}", value) and not re.search("PASS|PWD|SECRET", name.upper())
    is_path = name.upper().endswith(("_FILE", "_PATH", "_DIR")) and value.startswith(("/", "~/", "./"))
    if is_amount or is_path or value.lower() in (*TRUE, *FALSE):
        return False
    is_long_key = name.upper().endswith("KEY") and re.fullmatch(r"(?=.*[0-9])[\w+/=-]{16,}", value)
    return bool(_SECRET_NAME.search(name) or is_long_key)


def is_name(node: Node, name: str) -> bool:
    if not (found := re.fullmatch(r"[A-Za-z_]\w*", name)):  # not repeated, since it may be a misplaced value
        node.drop("This does not name a variable.")
    return bool(found)


class Variables:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.exports: list[str] = []
        """Lines for the values that `env` cannot hold."""

    @property
    def plain(self) -> dict[str, str]:
        return dict(self.draft.fields.get("env", {}))

    def given(self, node: Node, name: str, value: str) -> None:
        if value and looks_secret(name, value):
            self.secret(node, name, "This looks like a secret, so its value was not copied.")
        elif name == "PATH":
            parts = re.split(r"\$PATH\b|\$\{PATH\}", value)
            self.export(node, name, '"$PATH"'.join(part and shlex.quote(part) for part in parts))
        elif name not in self.draft.fields.get("secrets", ()):
            self.draft.put(node, "env", {name: value})

    def secret(self, node: Node, name: str, why: str | None = None) -> None:
        if not is_name(node, name) or not self.draft.accepts(node, "secrets", [name]):
            return
        self.draft.add("secrets", name)
        self.draft.fields.get("env", {}).pop(name, None)
        if why:
            node.changed(f"{why} Export {name} before the launch; logs show it as ***.")

    def from_caller(self, node: Node, name: str) -> None:
        self.secret(node, name, "It has no value, so it comes from your environment.")
        if not looks_secret(name, "") and name in self.draft.fields.get("secrets", ()):
            node.changed(f"If {name} is no secret, move it from `secrets` to `env`, with its value.")

    def export(self, node: Node, name: str, word: str) -> None:
        if name == "PATH" or self.draft.accepts(node, "env", {name: ""}):
            self.exports.append(f"export {name}={word}")

    def review(self, node: Node, script: str, prefix: str, provided: Iterable[str]) -> None:
        """Notes the variables that a script needs but will not get, and what it should not contain."""
        known = {*provided, *self.plain, *self.draft.fields.get("secrets", ())}
        known |= set(re.findall(rf"\b({prefix}\w+)=", "\n".join([script, *self.exports])))
        if missing := sorted(set(re.findall(rf"\b{prefix}\w+", script)) - known):
            node.changed(f"Nothing sets {', '.join(missing)} here.")
        assigned = re.findall(r"""\b(\w{1,100})=["']?([\w+/.-]{8,})""", script)
        assigns_secret = any(name.isupper() and looks_secret(name, text) for name, text in assigned)
        if holds_secret(script) or assigns_secret:
            node.changed("This seems to hold a secret, and was copied as it is. Move that to `secrets`.")
        if not self.draft.fields.get("image") and re.search(r"\b(conda|mamba) ", script):
            hint = "Use pip, which has its own environment, or an `image`."
            node.changed(f"dayfly's machines have no conda. {hint}")
