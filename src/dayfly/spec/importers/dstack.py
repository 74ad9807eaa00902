"""A dstack task: its variables, files and commands."""

import os
import posixpath
import re
import shlex
from pathlib import Path

from dayfly.spec.importers import dstack_resources
from dayfly.spec.importers.draft import Draft
from dayfly.spec.importers.hardware import NO_PORTS
from dayfly.spec.importers.layout import Layout, exported, script, word
from dayfly.spec.importers.source import Node
from dayfly.spec.importers.variables import ADDRESSES, REGISTRY_LOGIN, Variables, holds_secret, is_name

_PROVIDED = {
    "DSTACK_RUN_ID": "$DAYFLY_RUN_ID",
    "DSTACK_NODES_NUM": "$DAYFLY_NUM_NODES",
    "DSTACK_NODE_RANK": "$DAYFLY_NODE_RANK",
    "DSTACK_MASTER_NODE_IP": "$DAYFLY_MASTER_ADDR",
    "DSTACK_NODES_IPS": ADDRESSES,
    "DSTACK_GPUS_PER_NODE": "$DAYFLY_GPU_COUNT",
    "DSTACK_GPUS_NUM": "$((DAYFLY_GPU_COUNT * DAYFLY_NUM_NODES))",
    "DSTACK_WORKING_DIR": "$PWD",
}
_REFERENCE = re.compile(r"\$\{\{\s*(\w+)\.(\w+)\s*\}\}")
_SECRET = re.compile(r"(\$\{\{\s*secrets\.\w+\s*\}\})")
_LENIENT = "set +e +o pipefail  # as in dstack, the commands are one chain of &&"
_LEGACY_FOLDER = "/workflow"
_NULLS = ("", "null", "~")
_REASONS = {
    "ports": NO_PORTS,
    "registry_auth": REGISTRY_LOGIN,
    "user": "In an image, the job runs as root.",
    "setup home_dir": "dstack ignores this in a task too.",
    "idle_duration creation_policy fleets instances": "Each run has a new machine, deleted at the end.",
    "stop_duration": "dayfly sets the time between SIGTERM and SIGKILL.",
    "startup_order": "All nodes start together.",
    "stop_criteria": "The run lasts until the script ends on every node, so no worker may wait forever.",
    "schedule": "Start `dayfly run` from cron or CI.",
    "reservation": "A reservation goes under `options`, by provider.",
}
_SWITCHES = {
    "nvcc": "If the job compiles CUDA code, give an `image` that has nvcc.",
    "docker": "dayfly starts no Docker daemon for the job.",
    "privileged": "The job's container is not privileged.",
}


def convert(task: Node, draft: Draft, base: Path) -> None:
    if task["type"] and (kind := task["type"].text().strip().lower()) != "task":
        raise task["type"].error(f"`{kind}` is not a dstack task", "Only `type: task` can be imported.")
    if task["groups"]:
        hint = "Use `nodes`, with one `commands` and one `resources`, and branch on $DSTACK_NODE_RANK."
        raise task["groups"].error("dayfly has no node groups: all nodes are alike and run one script", hint)
    draft.copy(task["name"], "name")
    draft.copy(task["image"], "image")
    if "image" not in draft.fields:
        draft.copy(task["python"], "python")
    draft.nodes(task["nodes"])
    draft.tags(task["tags"])
    dstack_resources.convert(task, draft)
    start = task["working_dir"].text()
    start = posixpath.join(_LEGACY_FOLDER, start) if start and not start.startswith("~") else start
    variables, layout = Variables(draft), Layout(draft, base, start or None)
    _variables(task["env"], variables)
    _repos(task["repos"], layout)
    for node in task["files"].items():
        _file(node, layout, has_repo=bool(task["repos"]))
    for node in task["volumes"].items():
        _volume(node, layout)
    _run(task, draft, layout, variables)
    task.drop_each(_REASONS)
    task.drop_each({key: why for key, why in _SWITCHES.items() if task[key].flag()})


def _variables(env: Node, variables: Variables) -> None:
    for node in env.entries() if env.has_keys else env.items():
        name, given, value = (node.key, "=", node.text()) if env.has_keys else node.text().partition("=")
        parts = _SECRET.split(value)
        if not is_name(node, name):
            continue
        if not given or not node or (env.has_keys and value.lower() in _NULLS and node.is_unquoted):
            variables.from_caller(node, name)
        elif _SECRET.fullmatch(value):
            variables.secret(node, name, "dstack's server held this secret.")
        elif len(parts) > 1 and not holds_secret(value):
            words = [_expanding(node, part, variables) for part in parts if part]
            variables.export(node, name, "".join(words))
        else:
            variables.given(node, name, value)


def _expanding(node: Node, part: str, variables: Variables) -> str:
    """dstack fills its secrets into a value, and nothing else."""
    return f'"{_filled(node, part, variables)}"' if _SECRET.fullmatch(part) else shlex.quote(part)


def _filled(node: Node, text: str, variables: Variables) -> str:
    def replacement(found: re.Match[str]) -> str:
        space, name = found.groups()
        if space == "secrets":
            variables.secret(node, name, "dstack's server held this secret.")
        elif (space, name) == ("dstack", "node_rank"):
            name = "DSTACK_NODE_RANK"
        elif space != "env":
            node.changed(f"`{found[0]}` has no value here, and was left out.")
            return ""
        return f"${{{name}}}"

    return _REFERENCE.sub(replacement, text)


def _repos(repos: Node, layout: Layout) -> None:
    for node in repos.items()[:1]:  # dstack takes only one
        if node.has_keys:
            local, path = node["local_path"].text(), node["path"].text()
            url = "" if local else node["url"].text()
        else:
            pattern = r"(\w+://[^/]*[^:]*|[^/:]+@[^:]*:[^:]*)?([^:]*):?(.*)"
            url, local, path = re.findall(pattern, node.text(), re.DOTALL)[0]
        if url:
            ref = node.has_keys and (node["hash"] or node["branch"]).text()
            layout.clone(node, url, ref or "", path or ".")
        elif local:
            layout.upload(node, local, path or ".")
        else:
            raise node.error("it names no repository", "Give `local_path` or `url`.")


def _file(node: Node, layout: Layout, has_repo: bool) -> None:
    if node.has_keys:
        local, path = node["local_path"].text(), node["path"].text()
    else:
        local, _, path = node.text().partition(":")
    if not local:
        raise node.error("it names no file", "Write it like `data:/data`.")
    path = path or local
    # As the workdir, the project's own folder goes without what Git ignores, as it did.
    if not has_repo and not layout.code and layout.base.is_relative_to(layout.local(local)):
        layout.upload(node, local, path)
    else:
        layout.stage(node, local, path)


def _volume(node: Node, layout: Layout) -> None:
    path = node["path"].text() if node.has_keys else node.text().rpartition(":")[2]
    if not path.startswith("/"):
        raise node.error("it has no absolute path", "Write it like `name:/path`.")
    node.drop("dstack's volumes cannot be attached, so nothing in this one is there.")
    layout.volume(node, path)


def _run(task: Node, draft: Draft, layout: Layout, variables: Variables) -> None:
    commands = [(node, _filled(node, node.text(), variables)) for node in task["commands"].items()]
    if task["entrypoint"]:  # the commands are its arguments
        arguments = [text for _, text in commands]
        text = "exec " + shlex.join([*task["entrypoint"].parsed(shlex.split), *arguments])
    else:
        text = _chain([(node, text.strip()) for node, text in commands if text.strip()])
        if not text:
            hint = "Add `commands`: an image's own command is not known here."
            raise task.error("the task has nothing to run", hint)
        if (shell := task["shell"].text()) and os.path.split(shell)[1] != "bash":
            text = f"exec {shlex.quote(shell)} -c {shlex.quote(text)}"
    name = shlex.quote(draft.fields["name"]) if "name" in draft.fields else '"$DAYFLY_RUN_ID"'
    code = '"$PWD"' if layout.code in (None, ".") else word(layout.code or ".")
    own = [f"export DSTACK_RUN_NAME={name}", f"export DSTACK_REPO_DIR={code}", *exported(_PROVIDED)]
    draft.fields["setup"] = script(layout.setup())
    draft.fields["run"] = script(layout.enter(), [*own, *variables.exports, _LENIENT], [text])
    provided = [*_PROVIDED, "DSTACK_RUN_NAME", "DSTACK_REPO_DIR"]
    variables.review(task["commands"], "\n".join([text, *variables.exports]), "DSTACK_", provided)
    if "image" in draft.fields and not layout.start:
        task["image"].changed("The job starts in the uploaded folder, not in the image's working directory.")
    layout.review(task, text)


def _chain(commands: list[tuple[Node, str]]) -> str:
    """dstack joins commands on one line. A line break means something different only after a comment."""
    joint = " &&\n"
    for node, command in commands[:-1]:
        if "#" in (last := command.rpartition("\n")[2]):
            joint = " && "
        if re.search(r"(^|\s)#[^'\"#]*$", last):
            node.changed("It ends in a comment, which hides the commands after it, as it did in dstack.")
    return joint.join(f"{{ {command} }}" if command.endswith("&") else command for _, command in commands)
