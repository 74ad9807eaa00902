"""A SkyPilot task: its variables, files and scripts."""

import os
import posixpath
import re
from pathlib import Path

from dayfly.spec.importers import skypilot_resources
from dayfly.spec.importers.draft import Draft
from dayfly.spec.importers.layout import Layout, exported, is_for_results, script
from dayfly.spec.importers.source import FALSE, TRUE, Node
from dayfly.spec.importers.variables import ADDRESSES, REGISTRY_LOGIN, Variables

_WORKDIR = "~/sky_workdir"
_BOTH = {"SKYPILOT_TASK_ID": "$DAYFLY_RUN_ID", "SKYPILOT_NUM_NODES": "$DAYFLY_NUM_NODES"}
_OF_NODE = {"NODE_RANK": "$DAYFLY_NODE_RANK", "NODE_IPS": ADDRESSES, "NUM_GPUS_PER_NODE": "$DAYFLY_GPU_COUNT"}
_PROVIDED = {
    "setup": _BOTH | {f"SKYPILOT_SETUP_{name}": value for name, value in _OF_NODE.items()},
    "run": _BOTH | {f"SKYPILOT_{name}": value for name, value in _OF_NODE.items()},
}
_LENIENT = "set +e +o pipefail  # as in SkyPilot, only the last command decides whether this fails"
_REASONS = {
    "service pool": "dayfly has no services or pools. A server would bill until `limits.duration`.",
    "config api_server_access": "This is a setting of SkyPilot itself.",
    "event_callback": "dayfly has `hooks`, which run before the launch and after the teardown.",
    "inputs outputs": "These are hints for SkyPilot's optimizer; dayfly has `estimate`.",
}


def convert(task: Node, draft: Draft, base: Path) -> None:
    if not task["run"] and not task["setup"]:
        raise task.error("the task has nothing to run", "Add `run`.")
    draft.copy(task["name"], "name")
    draft.nodes(task["num_nodes"])
    skypilot_resources.convert(task["resources"], draft)
    variables, layout = Variables(draft), Layout(draft, base)
    _variables(task, variables)
    _workdir(task["workdir"], layout, variables)
    for mount in task["file_mounts"].entries():
        _mount(mount, layout, variables)
    for volume in task["volumes"].entries():
        _volume(volume, volume.key, layout, variables)
    for volume in task["resources"]["volumes"].items():
        _volume(volume, volume["path"].text(), layout, variables)
    _scripts(task, draft, layout, variables)
    task.drop_each(_REASONS)


def _variables(task: Node, variables: Variables) -> None:
    for node in task["envs"].entries():
        if node.key.startswith("SKYPILOT_DOCKER_"):
            node.drop(REGISTRY_LOGIN)
        elif node:
            variables.given(node, node.key, _as_passed(node))
        else:
            node.use()
            variables.from_caller(node, node.key)
    for secrets in (task["secrets"], task["managed_secrets"]):
        for item in secrets.items():
            for node in item.entries() if item.has_keys else [item]:
                name = node.key if item.has_keys else node.text().removeprefix("secrets:")
                if name.startswith("SKYPILOT_DOCKER_"):
                    node.drop(REGISTRY_LOGIN)
                    continue
                if item.has_keys and node.value == "":  # null asks for a value, and this is one
                    variables.given(node, name, node.text())
                    continue
                has_value = item.has_keys and not node.has_keys and node.text()
                why = "Its value was not copied." if has_value else "It comes from your environment."
                variables.secret(node, name, why)


def _as_passed(node: Node) -> str:
    """SkyPilot reads YAML 1.1 and passes Python's spelling of the result."""
    typed = passed = node.text()
    if typed.lower() in (*TRUE, *FALSE) and typed in (typed.lower(), typed.upper(), typed.title()):
        passed = str(typed.lower() in TRUE)
    elif re.fullmatch(r"[-+]?(0[0-7]{1,20}|[1-9][0-9_]{0,20})", typed):
        passed = str(int(typed.replace("_", ""), 8 if typed.lstrip("+-").startswith("0") else 10))
    elif re.fullmatch(r"([-+]?[0-9]{1,20}\.[0-9]{0,20}|\.[0-9]{1,20})([eE][-+][0-9]{1,2})?", typed):
        passed = str(float(typed))
    if passed == typed or not node.is_unquoted:
        return typed
    node.changed("SkyPilot respelled this unquoted value, and `env` has what the job got.")
    return passed


def _expanded(node: Node, text: str, variables: Variables) -> str | None:
    plain = variables.plain
    text = re.sub(r"\$\{(\w+)\}|\$(\w+)", lambda found: plain.get(found[1] or found[2], found[0]), text)
    if unknown := re.search(r"\$\{?(\w+)", text):
        node.drop(f"It depends on {unknown[1]}, whose value is not known. Fill that in and import again.")
        return None
    return text


def _remote(path: str) -> str:
    path = posixpath.normpath(path)
    return "." if path == _WORKDIR else path.removeprefix(f"{_WORKDIR}/")


def _workdir(node: Node, layout: Layout, variables: Variables) -> None:
    if node.has_keys:
        if not node["url"]:
            raise node.error("`url` is missing", "Give a folder, or `{url, ref}`.")
        url, ref = (_expanded(node[key], node[key].text(), variables) for key in ("url", "ref"))
        if url:
            layout.clone(node, url, ref or "")
    elif node and (folder := _expanded(node, node.text(), variables)):
        layout.upload(node, folder)
        if os.path.exists(layout.local(folder) / ".skyignore"):  # noqa: PTH110
            node.changed("dayfly does not read .skyignore. Copy it to .dayflyignore.")


def _volume(node: Node, path: str, layout: Layout, variables: Variables) -> None:
    node.drop("SkyPilot's volumes cannot be attached.")
    if expanded := _expanded(node, path, variables):
        layout.volume(node, _remote(expanded))


def _mount(node: Node, layout: Layout, variables: Variables) -> None:
    if (path := _expanded(node, node.key, variables)) is None:
        return
    path = _remote(path)
    if not node.has_keys:
        if not node.text():
            node.drop("It names no source.")
        elif source := _expanded(node, node.text(), variables):
            layout.stage(node, source, path)
        return
    is_live = not node["mode"] or node["mode"].choice({"mount": True, "mount_cached": True, "copy": False})
    why = "No bucket is made or kept for this; the run has one `storage`."
    node.drop_each({"name store persistent": why})
    sources = node["source"]
    if not sources or (is_live and is_for_results(path) and "://" in str(sources.value)):
        if sources:
            sources.drop("The path's name suggests that the job writes here, so this bucket is not read.")
        layout.save(node, path)
        return
    found = [
        (item, source, "" if item is sources else posixpath.basename(source.rstrip("/")))
        for item in sources.items()
        if (source := _expanded(item, item.text(), variables))
    ]
    if is_live:
        layout.mount(node, path, found)
    else:
        for item, source, inside in found:
            layout.stage(item, source, f"{path}/{inside}")


def _scripts(task: Node, draft: Draft, layout: Layout, variables: Variables) -> None:
    texts = {name: task[name].text().strip("\n").rstrip() for name in _PROVIDED}
    if "sky_workdir" in " ".join([*texts.values(), *variables.plain.values()]):
        layout.alias(_WORKDIR)
    for name, before in (("setup", layout.setup()), ("run", layout.enter())):
        own = [*exported(_PROVIDED[name]), *variables.exports, _LENIENT]
        draft.fields[name] = script(before, own, [texts[name]]) if texts[name] else script(before)
        variables.review(task[name], texts[name], "SKYPILOT_", _PROVIDED[name])
    if not texts["run"]:
        draft.fields["run"] = "exit 0"
        task.changed("The task has no `run`, so the job ends after `setup`.")
    if re.search(r"(?m)(?<!&)&[ \t]*$", texts["setup"]):
        task["setup"].changed("What `setup` leaves in the background ends with it. Start that in `run`.")
    if ".bashrc" in texts["setup"]:
        task["setup"].changed("`run` does not read ~/.bashrc. Repeat there what it needs.")
    layout.review(task, " ".join(texts.values()))
