"""Turns this process, for good, into one on a machine with a GPU, no network and no compiler."""

import importlib
import re
import sys
import types
from pathlib import Path
from unittest import mock

import torch
from torch._native import registry, triton_utils
from torch._native.ops.bmm_outer_product import triton_impl
from torch._vendor.packaging.version import Version
from torch.utils.checkpoint import DefaultDeviceType

from tests.recipes.meta.device import CUDA, OnGpu, UnfitError, aten

_NETWORK = ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect", "socket.sendto")
_PROGRAMS = ("subprocess.Popen", "os.system", "os.posix_spawn")
_library = torch.library.Library("aten", "IMPL")


def install():
    torch.compile = _compile
    sys.addaudithook(_refuse)
    _import_bitsandbytes()
    _report_cuda()
    _autocast()
    _library.impl("scaled_dot_product_attention", _attention, "AutogradMeta")
    # What torch does on import, if its wheel is for CUDA and so comes with Triton.
    triton_utils._check_runtime_available = lambda: (True, Version("3.6"))
    triton_utils._version_is_sufficient.cache_clear()
    triton_impl.register_to_dispatch()


def restart():
    """Forgets what the last recipe turned off."""
    registry._filter_state._dsl_names.clear()


def _import_bitsandbytes():
    """While there is no GPU, since its CUDA backend needs torch's. Its operations have meta kernels."""
    kernels = importlib.import_module("kernels")
    with mock.patch.object(kernels, "get_kernel", side_effect=ImportError):  # as the recipes have it by then
        importlib.import_module("bitsandbytes")


def _refuse(event, arguments):
    """Before the call is made."""
    if event in _NETWORK:
        raise UnfitError(f"asks the network: {event}{arguments}")
    if event in _PROGRAMS:
        raise UnfitError(f"needs a compiler or another program: {arguments[:2]}")


def _compile(function=None, **_):
    def compiled(*_, **__):
        raise UnfitError(f"needs a compiler: torch.compile of {function}")

    return compiled if function else _compile


def _report_cuda():
    # The faster its memory, the more tokens transformers makes a copy of their experts for: this is 8 TB/s.
    card = types.SimpleNamespace(name="a GPU", memory_clock_rate=4e6, memory_bus_width=8000)
    answers = {
        **{"is_available": True, "is_bf16_supported": True, "device_count": 1, "current_device": 0},
        **{"get_device_name": card.name, "get_device_capability": (8, 9), "get_device_properties": card},
        **{"get_rng_state": torch.zeros(16, dtype=torch.uint8), "is_current_stream_capturing": False},
        **{"mem_get_info": (2**50, 2**50), "memory_reserved": 0},
        **dict.fromkeys(("_lazy_init", "set_device", "set_rng_state", "synchronize", "empty_cache")),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    DefaultDeviceType.set_device_type("cuda")  # which is otherwise read from the build
    # So that `torch.tensor` makes its result on the host, and then moves it where the trace can see it.
    torch._C._set_only_lift_cpu_tensors(True)
    OnGpu.new_tensor = lambda self, data, dtype=None: torch.tensor(data, dtype=dtype or self.dtype).to(CUDA)


def _autocast():
    """CUDA's, which leaves meta tensors alone. Its lists of operations are read from torch's header."""
    header = Path(torch.__file__).with_name("include").joinpath("ATen", "autocast_mode.h").read_text()
    off = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCUDA)
    copies, clear = {}, torch.clear_autocast_cache
    torch.clear_autocast_cache = lambda: (copies.clear(), clear())

    def cast(value, dtype):
        if isinstance(value, list):
            return [cast(one, dtype) for one in value]
        if not (isinstance(value, OnGpu) and value.is_floating_point()):
            return value
        is_weight = value.requires_grad and value.is_leaf and not value._is_view()
        if not (is_weight and dtype != value.dtype == torch.float32 and torch.is_autocast_cache_enabled()):
            return value.to(dtype)
        if id(value) not in copies:
            copies[id(value)] = value.to(dtype)
        return copies[id(value)]

    def kernel(operation, policy):
        def run(*args, **kwargs):
            floats = [one.dtype for one in args if isinstance(one, OnGpu) and one.is_floating_point()]
            with torch._C._ExcludeDispatchKeyGuard(off):
                if policy == "FP32_SET_OPT_DTYPE":
                    is_given = kwargs.get("dtype") or any(isinstance(one, torch.dtype) for one in args)
                    kwargs |= {"dtype": torch.float32} if floats and not is_given else {}
                    return operation(*args, **kwargs)
                is_wide = policy == "FP32" or (policy == "PROMOTE" and torch.float32 in floats)
                dtype = torch.float32 if is_wide else torch.get_autocast_dtype("cuda")
                return operation(*cast([*args], dtype), **kwargs)

        return run

    for policy in ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
        listed = header.partition(f"#define AT_FORALL_{policy}(_)")[2].partition("\n\n")[0]
        for name, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", listed):
            operation = getattr(getattr(aten, name), overload or "default")
            _library.impl(operation, kernel(operation, policy), "AutocastCUDA")


def _attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, **options):
    """CUDA's choice of kernel, from `sdp_utils.cpp`. The last one holds every score, in fp32."""
    is_grouped, head = query.shape[1] != key.shape[1], query.shape[-1]
    if len({query.dtype, key.dtype, value.dtype}) > 1:
        raise UnfitError(f"mixes dtypes: attention got {query}, {key} and {value}")
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, query.new_zeros(()), query.new_zeros(()))
    is_trained = torch.is_grad_enabled() and any(one.requires_grad for one in (query, key, value))
    most = 192 if is_trained and (head <= 224 or dropout_p) else 256  # on a consumer's GPU
    if attn_mask is None and query.dtype == torch.bfloat16 and head == value.shape[-1] <= most:
        flash = aten._scaled_dot_product_flash_attention
        return flash(query, key, value, dropout_p, is_causal, scale=scale)[0]
    if not is_grouped and all(one.shape[-1] * one.itemsize % 16 == 0 for one in (query, value)):
        bias = attn_mask if attn_mask is None else attn_mask.expand(*query.shape[:3], key.shape[2])
        efficient = aten._scaled_dot_product_efficient_attention
        return efficient(query, key, value, bias, is_trained, dropout_p, is_causal, scale=scale)[0]
    plain = aten._scaled_dot_product_attention_math
    return plain(query, key, value, attn_mask, dropout_p, is_causal, scale=scale, **options)[0]
