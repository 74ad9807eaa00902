"""Makes the CPU run out of memory as a GPU does. Each function returns the arguments of a patch."""

import itertools
import json
import sys
from unittest import mock

import torch

from dayfly.trainer.recipes import grpo_sampling
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.model import Model


def _fail(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


def _hooked(hook, most, after):
    """Passes of over `most` rows fail, once `after` have been made. Checkpointing makes room for one more."""
    real, count = Model.log_probabilities, itertools.count()

    def log_probabilities(model, rows, *more):
        if next(count) < after or len(rows) <= most + model.sizes.checkpointing:
            return real(model, rows, *more)
        with hook(model.net.get_decoder().layers):
            return real(model, rows, *more)

    return Model, "log_probabilities", log_probabilities


def in_forward(most, after=0):
    return _hooked(lambda layers: layers[-1].mlp.register_forward_hook(_fail), most, after)


def in_backward(most, after=0):
    """The last layer has its gradients by then."""

    def mark(_, __, output):
        if output.requires_grad:
            output.register_hook(_fail)

    return _hooked(lambda layers: layers[0].register_forward_hook(mark), most, after)


def in_sampling(most):
    real = grpo_sampling._Batch._next_logits

    def next_logits(batch):
        return _fail() if len(batch.tokens) > most else real(batch)

    return grpo_sampling._Batch, "_next_logits", next_logits


if __name__ == "__main__":  # under torchrun, where only one of the processes is short
    from tests.recipes import tiny  # which needs more than the GPU tests may import

    with World.joined() as world:
        for folder, given, rank, fault, *arguments in json.loads(sys.argv[1]):
            target, name, faulty = globals()[fault](*arguments)
            with mock.patch.object(target, name, faulty if world.rank == rank else getattr(target, name)):
                tiny.train(folder, given, world)
