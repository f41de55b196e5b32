"""A stand-in for `cuda` in training, which computes on the CPU but keeps the two devices apart.

A tensor is on the fake GPU if its storage carries a mark, so its views are there too. Each call to
torch is checked by CUDA's rules, and what it returns is marked if the call ran there.
"""

import contextlib

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

GPU = torch.device("cuda", 0)

TAKE_A_CPU_SCALAR = """add sub mul div truediv rsub rdiv pow eq ne lt le gt ge and or where
masked_fill fill foreach_mul""".split()  # noqa: SIM905
"""Their other operands may be CPU tensors with no axes."""
CROSS_DEVICES = """copy data has_compatible_shallow_copy_type expand_as view_as reshape_as
parse_to""".split()  # noqa: SIM905
"""They copy from their other arguments or read their shapes, wherever those lie."""


class DeviceError(RuntimeError):
    pass


def is_on_gpu(tensor):
    return hasattr(tensor.untyped_storage(), "is_on_fake_gpu")


def tensors_in(nested):
    if isinstance(nested, Tensor):
        return [nested]
    if isinstance(nested, tuple | list):
        return [tensor for each in nested for tensor in tensors_in(each)]
    return []


def placed(result, on_gpu):
    if on_gpu:
        for tensor in tensors_in(result):
            tensor.untyped_storage().is_on_fake_gpu = True
    return result


def name_of(function):
    """That of the operation or the property, without underscores."""
    is_property = function.__name__ in ("__get__", "__set__")
    return (function.__self__ if is_property else function).__name__.strip("_")


class FakeDevice(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls_on_gpu = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = name_of(function), dict(kwargs or {})
        if name in ("to", "cpu", "cuda", "type_as"):
            return moved(name, *args, **kwargs)
        if name in ("as_tensor", "tensor") or kwargs.get("device") is not None:
            return created(function, args, kwargs)
        operands = tensors_in([args, [*kwargs.values()]])
        on_cpu = [tensor for tensor in operands if not is_on_gpu(tensor)]
        if len(on_cpu) == len(operands) or name in CROSS_DEVICES:
            return function(*args, **kwargs)
        if name in ("device", "is_cuda", "is_cpu"):
            return {"device": GPU, "is_cuda": True, "is_cpu": False}[name]
        if name in ("numpy", "array"):
            if not kwargs.get("force"):
                raise DeviceError("NumPy cannot read a tensor on the GPU.")
            return function(*args, **kwargs).copy()
        if kwargs.get("generator") or (on_cpu and not may_mix(function, args, on_cpu)):
            shapes = [tuple(tensor.shape) for tensor in on_cpu]
            raise DeviceError(f"`{name}` got tensors on the GPU, and on the CPU {shapes}.")
        self.calls_on_gpu.add(name)
        return placed(function(*args, **kwargs), True)


def may_mix(function, args, on_cpu):
    """Whether CUDA lets this call have these operands on the CPU, with others on the GPU."""
    name = name_of(function)
    if name in ("getitem", "setitem"):  # Indices may come from the CPU, but not go to it.
        values = tensors_in(args[2:])
        return is_on_gpu(args[0]) and all(is_on_gpu(each) or not each.ndim for each in values)
    in_place = function.__name__.endswith("_") and not function.__name__.endswith("__")
    if in_place and not all(map(is_on_gpu, tensors_in(args[0]))):
        return False
    return name in TAKE_A_CPU_SCALAR and not any(tensor.ndim for tensor in on_cpu)


def moved(name, tensor, *args, copy=False, **kwargs):
    if name in ("cpu", "cuda"):
        to_gpu, dtype = name == "cuda", None
    elif args and isinstance(args[0], Tensor):
        to_gpu, dtype = is_on_gpu(args[0]), args[0].dtype
    else:
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        to_gpu = device.type == "cuda" if device else is_on_gpu(tensor)
    copy = copy or to_gpu != is_on_gpu(tensor)
    return placed(tensor.to(dtype or tensor.dtype, copy=copy), to_gpu)


def created(function, args, kwargs):
    """The result of a call that makes a tensor, on the device that it names or else its data's."""
    data_is_on_gpu = bool(args) and isinstance(args[0], Tensor) and is_on_gpu(args[0])
    device = kwargs.get("device")
    on_gpu = data_is_on_gpu if device is None else torch.device(device).type == "cuda"
    if on_gpu and kwargs.get("generator"):
        raise DeviceError("A generator on the CPU cannot draw on the GPU.")
    result = function(*args, **kwargs | {"device": "cpu"} if on_gpu else kwargs)
    return placed(result if on_gpu == data_is_on_gpu else result.clone(), on_gpu)


@contextlib.contextmanager
def fake_device(patch):
    """Random numbers come from the CPU's generator, so results are the very same as there."""
    for name, stand_in in {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "device": contextlib.nullcontext,
        "manual_seed": lambda seed: None,
        "get_rng_state": lambda device: None,
        "set_rng_state": lambda state, device: None,
        "default_generators": (torch.default_generator,),
        "is_current_stream_capturing": lambda: False,
    }.items():
        patch.setattr(torch.cuda, name, stand_in)
    patch.setattr(torch.backends.cudnn, "is_acceptable", lambda tensor: False)
    # Optimisers ask the accelerator whether it is capturing a graph.
    patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)
    with FakeDevice() as device:
        yield device
