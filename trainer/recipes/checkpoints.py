"""Saves and loads all that a run needs to resume exactly, as one file in the checkpoint folder.

The file holds whole tensors, so any number of processes can take it up. Only one is in host memory at a time.
"""

import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch.distributed.tensor import DTensor, distribute_tensor

from dayfly.errors import DayflyError
from dayfly.trainer.recipes import save_timer, tensor_file
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.model import Model
from dayfly.trainer.recipes.settings import folder


@dataclass
class Position:
    step: int = 0  # decides the learning rate
    rows: int = 0  # with the seed, decides which rows come next
    tokens: int = 0
    seconds: float = 0  # in steps
    usd: float = 0  # for those seconds
    carried: Any = None  # plain values that the recipe's next step needs, the same in every process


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
        world = self.model.world
        state = {
            "identity": self._identity(),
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
        """Loads the leader's newest checkpoint, whatever the other nodes have on their disks."""
        world, state = self.model.world, {}
        if world.leads and (saved := _saved()):
            state = tensor_file.outline(saved[-1])
            for name, value in self._identity().items():
                if (was := state["identity"][name]) != value:
                    what = f"{saved[-1].name} was trained with `recipe.{name}` {was}, not {value}"
                    raise DayflyError(what, "Keep that setting, or start a new run.")
            state["rng"] = [[one.read() for one in of_rank] for of_rank in state.get("rng", ())]
        if not (state := world.share(state)):
            return None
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
            _set_random_state(states[world.rank], world.device)
        else:
            seed(self.model.settings.seed + state["position"]["step"], world)
        known = {key: value for key, value in state["position"].items() if hasattr(Position, key)}
        return Position(**known), state.get("history", "").splitlines()

    def _identity(self) -> dict[str, Any]:
        """The settings that must not change between saving and loading."""
        settings = self.model.settings
        names = ("model", "tuning", *(("lora_rank", "lora_alpha") if settings.tuning == "lora" else ()))
        return {name: getattr(settings, name) for name in names}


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


def _set_random_state(state: list[torch.Tensor], device: torch.device) -> None:
    torch.set_rng_state(state[0].clone())
    if device.type == "cuda" and state[1:]:
        torch.cuda.set_rng_state(state[1].clone(), device)


def _saved() -> list[Path]:
    found = (path for path in folder("CHECKPOINT").glob("step-*.pt") if path.stem[5:].isdecimal())
    return sorted(found, key=lambda path: int(path.stem[5:]))
