"""Saves and loads all that a run needs to resume exactly, as one file in the checkpoint folder.

The file holds whole tensors, so any number of processes can take it up. Only one is in host memory at a time.
"""

import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import torch
from torch.distributed.tensor import DTensor, distribute_tensor

from dayfly.errors import DayflyError
from dayfly.plan import resuming
from dayfly.trainer.recipes import save_timer, tensor_file
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.model import Model
from dayfly.trainer.recipes.model_source import Source, commit_of
from dayfly.trainer.recipes.settings import Settings, folder


@dataclass
class Position:
    step: int = 0  # decides the learning rate
    rows: int = 0  # with the seed, decides which rows come next
    tokens: int = 0
    seconds: float = 0  # in steps
    usd: float = 0  # for those seconds
    carried: Any = None  # plain values that the recipe's next step needs, the same in every process
    dataset: str = ""  # the hash of its files
    rows_before: int = 0  # of other datasets
    held_out: list[int] = field(default_factory=list)  # the keys of those rows
    trained: bytearray = field(default_factory=bytearray)  # the origin of each row so far, in 8 bytes


@dataclass(frozen=True)
class Checkpoints:
    model: Model
    optimizer: torch.optim.Optimizer

    def expected_seconds(self) -> float:
        """How long a save should take, before one has been timed."""
        world, size = self.model.world, 3 * sum(4 * one.numel() for one in self.model.weights.values())
        return world.share(save_timer.seconds_to_write(size, folder("CHECKPOINT")) if world.leads else 0)

    def save(self, position: Position, history: list[str], random_state: list[torch.Tensor]) -> bool:
        """Writes a checkpoint, and returns whether that worked."""
        world, settings = self.model.world, self.model.settings
        base = {"revision": settings.revision, "commit": self.model.source.commit}
        state = {
            "identity": resuming.fixed(settings) | base,
            "position": asdict(position),
            "history": "\n".join(history),
            "weights": self.model.weights,
            "optimizer": {"state": self.optimizer.state_dict()["state"]},
            "rng": world.gather(random_state),
        }
        values = (whole(one, world) for one in tensor_file.leaves(state))
        is_written = world.leads and _write(state, values, position.step)
        for _ in values:  # the others help to gather them, and so does a leader whose disk is full
            pass
        return world.share(is_written)

    def load(self) -> tuple[Position, list[str]] | None:
        """Loads the leader's newest checkpoint, whatever other nodes have. `source_for` has checked it."""
        world, state = self.model.world, {}
        if world.leads and (saved := _saved()):
            state = tensor_file.outline(saved[-1])
            state["rng"] = [[one.read() for one in of_rank] for of_rank in state.get("rng", ())]
        if not (state := world.share(state)):
            return None
        if state["weights"].keys() != self.model.weights.keys():
            what = "the checkpoint trained other weights: only a run on images leaves the vision part out"
            raise DayflyError(what, "Keep to rows with images, or to rows without, or start a new run.")
        restored = {}
        for number, (name, weight) in enumerate(self.model.weights.items()):
            with torch.no_grad():
                weight.copy_(_placed_like(weight, _read(state["weights"][name], world)))
            if moments := state["optimizer"]["state"].get(number):
                restored[number] = {
                    key: _read(one, world) if key == "step" else _placed_like(weight, _read(one, world))
                    for key, one in moments.items()
                }
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": restored})
        if len(states := state["rng"]) == world.size:
            set_random_state(states[world.rank], world.device)
        else:
            seed(self.model.settings.seed + state["position"]["step"], world)
        known = {
            one.name: state["position"][one.name] for one in fields(Position) if one.name in state["position"]
        }
        return Position(**known), state.get("history", "").splitlines()


def source_for(settings: Settings, world: World) -> Source:
    """The same commit in every process: the checkpoint's, if there is one, wherever its branch is now."""
    commit = world.share(_commit(settings) if world.leads else None)
    return Source.of(replace(settings, revision=commit))


def _commit(settings: Settings) -> str | None:
    """Refuses a checkpoint that belongs to other settings, before any long download."""
    if not (saved := _saved()):
        return commit_of(settings)
    state, file = tensor_file.outline(saved[-1]), saved[-1].name
    # An earlier release's checkpoint has no commit, and only its metrics tell its kind.
    was = {"kind": "grpo" if '"reward"' in state.get("history", "") else "sft"} | state["identity"]
    if why := resuming.objection(was, settings):
        raise DayflyError(f"{file} {why}", resuming.HINT)
    trained: str | None = was.get("commit")
    if trained and (was["revision"] or "main") == (settings.revision or "main"):
        return trained
    commit = commit_of(settings)
    if trained and commit != trained:
        what = f"{file} was trained on the commit {trained}, but `recipe.revision` now means {commit}"
        raise DayflyError(what, f"Set it to {trained}, or start a new run.")
    return commit


def _write(state: dict[str, Any], values: Iterator[torch.Tensor], step: int) -> bool:
    """A full disk does not end the run, since the final result takes far less room than a checkpoint."""
    draft = folder("CHECKPOINT") / f"step-{step}.pt.tmp"
    # A killed save leaves its draft.
    for old in {*_saved()[:-1], *draft.parent.glob("step-*.pt.tmp")} - {draft}:
        old.unlink()
    try:
        tensor_file.write(draft, state, values)
    except OSError as error:
        draft.unlink(missing_ok=True)
        free, why = shutil.disk_usage(draft.parent).free / 2**30, str(error).partition("\n")[0]
        print(f"WARNING: {draft.stem} could not be written, with {free:.1f} GB of `disk` free: {why}")
        return False
    draft.replace(draft.with_suffix(""))
    return True


def whole(tensor: torch.Tensor, world: World) -> torch.Tensor:
    """Gathers a sharded tensor on the leader's CPU. The other processes only help."""
    tensor = tensor.detach()
    if isinstance(tensor, DTensor):
        world.wait()  # NCCL would time out on gathers that queue up while the leader writes
        tensor = tensor.full_tensor()
    return tensor.cpu() if world.leads else torch.empty(0)


def _read(stored: tensor_file.Stored, world: World) -> torch.Tensor:
    shape_only = torch.empty(stored.shape, dtype=stored.dtype, device="meta")
    return world.broadcast(stored.read() if world.leads else shape_only)


def _placed_like(weight: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    if isinstance(weight, DTensor):
        return distribute_tensor(value, weight.device_mesh, weight.placements, src_data_rank=None).clone()
    return value


def seed(number: int, world: World) -> None:
    torch.manual_seed(hash((number, world.rank)) % 2**32)


def random_state(device: torch.device) -> list[torch.Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]


def set_random_state(state: list[torch.Tensor], device: torch.device) -> None:
    torch.set_rng_state(state[0].clone())
    if device.type == "cuda" and state[1:]:
        torch.cuda.set_rng_state(state[1].clone(), device)


def _saved() -> list[Path]:
    found = (path for path in folder("CHECKPOINT").glob("step-*.pt") if path.stem[5:].isdecimal())
    return sorted(found, key=lambda path: int(path.stem[5:]))
