"""The tensors of the Open Inference Protocol, in JSON and in Triton's binary extension."""

import json
import math
import struct
from typing import Annotated

import msgspec
import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.data.table.raw import listing, quote
from teb_deploy.errors import TebError

HEADER_LENGTH = "Inference-Header-Content-Length"

_DTYPES = {
    "BOOL": "bool",
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"INT{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_DATATYPES = {dtype: datatype for datatype, dtype in _DTYPES.items()} | {"object": "BYTES"}


class InputTensor(msgspec.Struct):
    name: str
    shape: Annotated[list[Annotated[int, msgspec.Meta(ge=1)]], msgspec.Meta(max_length=8)]
    datatype: str
    data: list[object] | None = None
    parameters: dict[str, object] = {}


class RequestedOutput(msgspec.Struct):
    name: str
    parameters: dict[str, object] = {}

    def check(self) -> None:
        """To ignore `classification` or shared memory would answer another question."""
        for name, value in self.parameters.items():
            if name != "binary_data" or not isinstance(value, bool):
                raise TebError(
                    f"The output {quote(self.name)} cannot take {quote(name)} = {quote(value)}. "
                    "Its only parameter is binary_data, which is true or false."
                )


class SequenceParameters(msgspec.Struct):
    sequence_id: int | str = 0
    sequence_start: bool = False
    sequence_end: bool = False
    binary_data_output: bool = False
    step: Annotated[int, msgspec.Meta(ge=0)] | None = None
    time: str | None = None
    quantile: str | float = ""
    above: str | float = ""
    """Triton's parameters cannot be lists, so several numbers have commas between them."""


class InferenceRequest(msgspec.Struct):
    inputs: list[InputTensor]
    id: str | None = None
    outputs: list[RequestedOutput] = []
    parameters: SequenceParameters = msgspec.field(default_factory=SequenceParameters)


def datatype(dtype: np.dtype[np.generic]) -> str:
    return _DATATYPES[dtype.name]


def decode(body: bytes, header_length: str | None) -> tuple[InferenceRequest, dict[str, Array]]:
    """A request, and its inputs by name."""
    try:
        length = len(body) if header_length is None else int(header_length)
        # The standard parser, since Triton's client writes a missing value as NaN.
        request = msgspec.convert(json.loads(body[:length]), InferenceRequest)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise TebError(f"This is not an Open Inference request: {error}.") from error
    for output in request.outputs:
        output.check()
    tensors, rest = {}, memoryview(body)[length:]
    for tensor in request.inputs:
        if tensor.name in tensors:
            raise TebError(f"The input {quote(tensor.name)} comes twice. Send it once.")
        tensors[tensor.name], rest = _read(tensor, rest)
    request.inputs = []  # as lists, they take several times the memory of the body
    if rest:
        raise TebError(f"{len(rest):,} bytes of the body belong to no input. Check their sizes.")
    return request, tensors


def encode(request: InferenceRequest, model: str, outputs: dict[str, Array]) -> tuple[bytes, bytes]:
    """The JSON part of the answer to `request`, and the binary part."""
    described, blobs = [], []
    for output in request.outputs or map(RequestedOutput, outputs):
        array = outputs[output.name]
        tensor: dict[str, object] = {
            "name": output.name,
            "datatype": datatype(array.dtype),
            "shape": array.shape,
        }
        if output.parameters.get("binary_data", request.parameters.binary_data_output):
            blobs.append(_as_bytes(array))
            described.append(tensor | {"parameters": {"binary_data_size": len(blobs[-1])}})
        else:
            described.append(tensor | {"data": _as_json_data(array)})
    answer = {"model_name": model, "model_version": "1", "outputs": described}
    if request.id is not None:
        answer["id"] = request.id.encode(errors="replace").decode()
    return msgspec.json.encode(answer), b"".join(blobs)


def _read(tensor: InputTensor, binary: memoryview) -> tuple[Array, memoryview]:
    """The input's values, and what it leaves of `binary`."""
    if tensor.datatype not in _DTYPES:
        raise TebError(f"Send {quote(tensor.name)} as one of {listing([*_DTYPES])}.")
    if any(name.startswith("shared_memory") for name in tensor.parameters):
        raise TebError(f"There is no shared memory. Send the data of {quote(tensor.name)} itself.")
    dtype = np.dtype(_DTYPES[tensor.datatype])
    size = math.prod(tensor.shape) * dtype.itemsize
    try:
        if tensor.data is not None:
            return np.array(tensor.data, float).reshape(tensor.shape), binary
        if tensor.parameters.get("binary_data_size") == size:
            return np.frombuffer(binary[:size], dtype).reshape(tensor.shape), binary[size:]
    except (ValueError, TypeError, OverflowError):
        pass
    raise TebError(
        f"The data of {quote(tensor.name)} are not {tensor.datatype} of the shape {tensor.shape}."
    )


def _as_json_data(array: Array) -> list[object]:
    """The protocol allows numbers, strings and booleans. Some clients would read a null as 0."""
    data: list[object] = array.ravel().tolist()
    if array.dtype.kind == "f":
        for index in np.flatnonzero(~np.isfinite(array)).tolist():
            data[index] = json.dumps(data[index])  # "NaN", "Infinity" or "-Infinity"
    return data


def _as_bytes(array: Array) -> bytes:
    if array.dtype != object:
        return array.tobytes()
    return b"".join(struct.pack("<I", len(text)) + text for text in map(str.encode, array))
