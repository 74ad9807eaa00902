"""Faults to put into a traced recipe, each of which one of its checks must find."""

from unittest import mock


def hub_kernels():
    import transformers

    return mock.patch.object(
        transformers.PreTrainedModel,
        "set_use_kernels",
        lambda model, *_, real=transformers.PreTrainedModel.set_use_kernels, **__: real(model, True),
    )


def _in_the_head(change):
    from dayfly.trainer.recipes import kernels

    real = kernels.log_probabilities
    return mock.patch.object(kernels, "log_probabilities", lambda hidden, *rest: real(change(hidden), *rest))


def inductor():
    import torch

    return _in_the_head(torch.compile(torch.tanh))


def outer_product():
    """Which torch itself hands to Triton."""
    return _in_the_head(lambda hidden: hidden[:, :, None].bmm(hidden[:, None, :1])[:, :, 0])


def outer_product_with_torchs_defaults():
    import contextlib

    from dayfly.trainer.recipes import kernels

    stack = contextlib.ExitStack()
    stack.enter_context(mock.patch.object(kernels, "use_only_installed"))
    stack.enter_context(outer_product())
    return stack


def fp32_states():
    return _in_the_head(lambda hidden: hidden.float())


def host_tensor():
    import torch

    return _in_the_head(lambda hidden: hidden * torch.ones(hidden.shape[1], dtype=hidden.dtype))


def all_logits():
    from dayfly.trainer.recipes import kernels

    return mock.patch.dict(kernels.LOGITS_AT_ONCE, cuda=2**40)
