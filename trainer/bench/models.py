"""The built-in workloads. A change to one must change its `settings`, or old results would be compared."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional

from dayfly.trainer.recipes.distributed import World


@dataclass
class Workload:
    """Trains on one batch that stays on the device, so that no data loader is timed."""

    model: nn.Module
    inputs: Tensor
    targets: Tensor
    world: World
    settings: dict[str, object]
    half: bool = False  # fp16, since older GPUs have no bf16
    optimizer: torch.optim.Optimizer = field(init=False)

    def __post_init__(self) -> None:
        device = self.world.device
        self.model.to(device)
        self.inputs, self.targets = self.inputs.to(device), self.targets.to(device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=1e-4)
        self._scaler = torch.GradScaler(device.type, enabled=self.half)
        self._forward = nn.parallel.DistributedDataParallel(self.model) if self.world.size > 1 else self.model
        self.settings |= {"batch": len(self.inputs), "precision": "fp16" if self.half else "fp32"}

    @property
    def samples_per_step(self) -> int:
        return len(self.inputs) * self.world.size

    def step(self) -> Tensor:
        with torch.autocast(self.world.device.type, torch.float16, enabled=self.half):
            outputs = self._forward(self.inputs)
            if self.targets.is_floating_point():
                loss = functional.mse_loss(outputs, self.targets)
            else:
                loss = functional.cross_entropy(outputs.flatten(0, 1), self.targets.flatten())
        self.optimizer.zero_grad()
        torch.autograd.backward(self._scaler.scale(loss))
        self._scaler.step(self.optimizer)
        self._scaler.update()
        return loss.detach()


class _Decoder(nn.Module):
    def __init__(self, width: int, layers: int, length: int, vocabulary: int, device: torch.device) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocabulary, width), nn.Parameter(torch.randn(length, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, width // 64, 4 * width, 0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))
        # Not a buffer, which DDP would broadcast in every step.
        self.mask = nn.Transformer.generate_square_subsequent_mask(length, device)

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = self.tokens(tokens) + self.places
        for layer in self.layers:
            hidden = layer(hidden, self.mask, is_causal=True)
        logits: Tensor = self.head(hidden)
        return logits


def mlp(world: World) -> Workload:
    torch.manual_seed(world.rank)
    model = nn.Sequential(nn.Linear(1024, 4096), nn.ReLU(), nn.Linear(4096, 1024))
    return Workload(model, torch.randn(64, 1024), torch.randn(64, 1024), world, {"layers": "1024-4096-1024"})


def transformer(world: World, tiny: bool = False) -> Workload:
    """What a CPU can train in seconds would leave a GPU idle, so there are two sizes."""
    torch.manual_seed(world.rank)
    is_large = world.device.type == "cuda" and not tiny
    width, layers, length, vocabulary = (768, 6, 512, 8192) if is_large else (128, 2, 64, 1024)
    inputs, targets = torch.randint(vocabulary, (2, 16, length))
    settings = {"width": width, "layers": layers, "length": length, "vocabulary": vocabulary}
    model = _Decoder(width, layers, length, vocabulary, world.device)
    return Workload(model, inputs, targets, world, dict(settings), is_large)
