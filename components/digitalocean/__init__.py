"""DigitalOcean: GPU Droplets, with Spaces as the store."""

from typing import TYPE_CHECKING

from dayfly.components.public import lazily

__all__ = ["TrainingMachine", "TrainingMachineArgs"]

if TYPE_CHECKING:
    from dayfly.stacks.standalone.training_machine import TrainingMachine, TrainingMachineArgs
else:
    __getattr__ = lazily(__name__)
