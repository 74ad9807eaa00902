"""A GPU without memory: tensors on torch's meta device that say that they are on `cuda:0`.

Floats have only a shape. Integers that came from the host keep their values, since masks and indices decide
what is allocated. Every allocation is counted until it is freed. torch's own fake tensors will not do,
because a build without CUDA can neither index them nor run their backward pass.
"""

import weakref

import torch
from torch._native import registry
from torch.utils._python_dispatch import TorchDispatchMode

aten, CUDA, META, CPU = torch.ops.aten, torch.device("cuda", 0), torch.device("meta"), torch.device("cpu")
_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCUDA)
_BLOCK = 512  # to which CUDA's allocator rounds
# CUDA's kernels for these refuse floats of two types, and most of their meta kernels do not.
_OF_ONE_DTYPE = {
    *("mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot", "_grouped_mm", "linalg_solve_triangular"),
    *("convolution", "convolution_backward", "native_layer_norm", "native_group_norm", "lerp"),
    *("index_put", "_index_put_impl", "index_add", "index_copy", "scatter", "scatter_add", "masked_scatter"),
    *("_fused_adamw", "_scaled_dot_product_flash_attention", "_scaled_dot_product_efficient_attention"),
}
_TAKE_HOST_TENSORS = {"copy", "_to_copy", "index", "index_put", "_index_put_impl"}
_SHAPED_BY_VALUES = (aten.nonzero.default, aten.repeat_interleave.Tensor, aten.bincount.default)


class UnfitError(BaseException):
    """What a real machine would refuse. No Exception, so that no library falls back in silence."""


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cuda, is_meta = CUDA, True, False

    @classmethod
    def __torch_dispatch__(cls, operation, *_):
        raise UnfitError(f"{operation} ran outside of the trace")

    def __repr__(self):
        return f"OnGpu({tuple(self.shape)}, {self.dtype})"

    def to(self, *args, **kwargs):
        """To C++ it is on the meta device, and moving it to CUDA would copy it."""

        def own(value):
            return META if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value

        return super().to(*map(own, args), **{name: own(value) for name, value in kwargs.items()})

    def tolist(self):
        return self.cpu().tolist()


def _mapped(function, value):
    if isinstance(value, list | tuple):
        return tuple([_mapped(function, one) for one in value])
    return function(value)


def _tensors(value):
    if isinstance(value, list | tuple):
        return [tensor for one in value for tensor in _tensors(one)]
    return [value] if isinstance(value, torch.Tensor) else []


def _layout(tensor):
    return tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype


def _signature(value):
    return (type(value), _layout(value) if isinstance(value, torch.Tensor) else value)


class Gpu(TorchDispatchMode):
    """Runs the operations on `OnGpu` tensors. `peak` is in bytes."""

    _results = {}  # by operation and arguments: meta kernels are slow, and layers repeat

    def __init__(self):
        super().__init__()
        self.now = self.peak = 0
        self._values = {}  # of integer tensors, by storage

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # which would take as long as the rest

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors, target = _tensors([args, [*kwargs.values()]]), kwargs.get("device")
        # Until the first weight is read, a meta tensor belongs to a model that is being built.
        stays = target is None or target == CPU or (target == META and not self.peak)
        if stays and not any(type(one) is OnGpu for one in tensors):
            return operation(*args, **kwargs)
        if operation is aten.equal.default:
            return True
        if operation is aten._local_scalar_dense.default:
            return self._on_host(args[0]).item()
        if operation is aten._to_copy.default and target == CPU:
            return self._on_host(args[0]).to(kwargs.get("dtype"), copy=True)
        if operation is aten.index.Tensor:
            args = args[0], [part for index in args[1] for part in self._positions(index)]
            tensors = _tensors(args)

        def for_real():
            options = {name: _mapped(self._on_host, value) for name, value in kwargs.items()}
            return operation(*_mapped(self._on_host, args), **options | ({"device": CPU} if target else {}))

        if operation in _SHAPED_BY_VALUES:
            return self._moved(for_real())
        is_known = all(type(one) is not OnGpu or self._key(one) in self._values for one in tensors)
        result = self._result(operation, args, kwargs, tensors)
        if operation.is_view or operation is aten._unsafe_view.default:
            return result
        if operation._schema.is_mutable:
            if is_known:
                for_real()
            elif self._values and isinstance(args[0], OnGpu):
                self._values.pop(self._key(args[0]), None)
        elif is_known and not any(one.is_floating_point() for one in _tensors(result)):
            for made, value in zip(_tensors(result), _tensors(for_real()), strict=True):
                self._remember(made, value)
        return result

    def _result(self, operation, args, kwargs, tensors):
        key = operation, _mapped(_signature, args), *kwargs, _mapped(_signature, [*kwargs.values()])
        for override in registry._graphs.get((operation._opname, "CUDA"), ()):
            if registry._filter_state.check_enabled(override) and override.cond_fn(*args, **kwargs):
                raise UnfitError(f"needs a compiler: torch runs {operation} with {override.dsl_name}")
        key += (torch.get_default_dtype(),)
        if key not in self._results:
            _check(operation, tensors)
            self._results[key] = _plan(operation, args, kwargs)
        return self._built(self._results[key], tensors)

    def _built(self, plan, tensors):
        if isinstance(plan, list):
            return [self._built(one, tensors) for one in plan]
        if not isinstance(plan, dict):
            return plan
        if plan["is_input"]:
            return tensors[plan["source"]]
        shape, stride, offset, dtype = plan["layout"]
        made = torch.Tensor._make_wrapper_subclass(
            OnGpu, shape, stride, offset, dtype=dtype, device=META, _extra_dispatch_keys=_AUTOCAST
        )
        if plan["source"] is not None:
            torch._functionalize_unsafe_set(made, tensors[plan["source"]])
            return made
        size = -(-plan["bytes"] // _BLOCK) * _BLOCK
        self.now += size
        self.peak = max(self.peak, self.now)
        weakref.finalize(made.untyped_storage(), self._free, self._key(made), size).atexit = False
        return made

    def _free(self, key, size):
        self.now -= size
        self._values.pop(key, None)

    @staticmethod
    def _key(tensor):
        return tensor.untyped_storage()._cdata

    def _remember(self, tensor, value):
        self._values[self._key(tensor)] = torch.empty(tensor.untyped_storage().nbytes(), dtype=torch.uint8)
        self._on_host(tensor).copy_(value)

    def _moved(self, value):
        return self.__torch_dispatch__(aten._to_copy.default, (), (value,), {"device": CUDA})

    def _on_host(self, value):
        """What depends on floats is made up: 1 for a loss, and different numbers for the tokens drawn."""
        if type(value) is not OnGpu:
            return value
        if (memory := self._values.get(self._key(value))) is not None:
            return memory.view(value.dtype).as_strided(*_layout(value)[:3])
        if value.is_floating_point():
            return torch.ones(value.shape, dtype=value.dtype)
        return (torch.arange(value.numel()) % 100 + 100).view(value.shape).to(value.dtype)

    def _positions(self, index):
        if index is None or index.dtype != torch.bool:
            return [index]
        return [self._moved(one) for one in self._on_host(index).nonzero(as_tuple=True)]


def _check(operation, tensors):
    name = operation._opname.rstrip("_")
    floats = {one.dtype for one in tensors if one.is_floating_point()}
    if name in _OF_ONE_DTYPE and len(floats) > 1:
        raise UnfitError(f"mixes dtypes: {operation} got {tensors}")
    if name not in _TAKE_HOST_TENSORS and any(type(one) is not OnGpu and one.ndim for one in tensors):
        raise UnfitError(f"mixes devices: {operation} got {[one.device for one in tensors]}")


def _plan(operation, args, kwargs):
    """Runs the meta kernel, and describes each output: its layout, and the input whose memory it shares."""
    inputs = []

    def meta(value):
        if isinstance(value, torch.device):
            return META
        if not isinstance(value, torch.Tensor):
            return value
        if type(value) is OnGpu or value.ndim or operation is aten._to_copy.default:
            shape, stride, offset, dtype = _layout(value)
            value = torch.empty(2**40, dtype=dtype, device=META).as_strided(shape, stride, offset)
        inputs.append(value)
        return value

    def described(value):
        if isinstance(value, list | tuple):
            return [described(one) for one in value]
        if not isinstance(value, torch.Tensor):
            return value
        source = next((at for at, one in enumerate(inputs) if torch._C._is_alias_of(one, value)), None)
        is_input = source is not None and operation._schema.is_mutable
        size = value.untyped_storage().nbytes()
        return {"layout": _layout(value), "bytes": size, "source": source, "is_input": is_input}

    args, kwargs = _mapped(meta, args), {name: _mapped(meta, value) for name, value in kwargs.items()}
    if operation is aten._grouped_mm.default:  # its meta kernel takes only bf16, and CUDA's also fp32
        dtype, args = args[0].dtype, (args[0].bfloat16(), args[1].bfloat16(), *args[2:])
        return described(operation(*args, **kwargs).to(dtype))
    return described(operation(*args, **kwargs))
