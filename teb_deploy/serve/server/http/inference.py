"""The Open Inference Protocol over HTTP, with Triton's sequences. A sequence is a stream."""

import asyncio
from contextlib import nullcontext
from dataclasses import replace
from importlib.metadata import version
from time import perf_counter

import msgspec
import numpy as np
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from teb_deploy.answers.whole import BAND
from teb_deploy.data.recording import Array
from teb_deploy.data.table.raw import listing, quote
from teb_deploy.data.values import decode_time
from teb_deploy.errors import TebError
from teb_deploy.monitor.lines import ALARM_FIELDS
from teb_deploy.runtime.inputs import as_recording
from teb_deploy.serve.server.http import tensors
from teb_deploy.serve.server.http.requests import (
    as_json,
    body_of,
    metrics_of,
    service_of,
    services_of,
    shared_by,
)
from teb_deploy.serve.server.limits import Refusal, checked_id
from teb_deploy.serve.server.streams.layouts import converted
from teb_deploy.serve.server.streams.records import Records
from teb_deploy.serve.server.streams.served import Job
from teb_deploy.serve.server.streams.service import Service
from teb_deploy.serve.server.streams.workload import is_short


class TensorMetadata(msgspec.Struct, frozen=True):
    name: str
    datatype: str
    shape: list[int]

    def in_configuration(self) -> dict[str, object]:
        """Triton's model configuration has other words for the same things."""
        data_type = "TYPE_STRING" if self.datatype == "BYTES" else f"TYPE_{self.datatype}"
        return {"name": self.name, "data_type": data_type, "dims": self.shape}


async def infer(request: Request) -> Response:
    service, workload = service_of(request), shared_by(request).workload
    body, start = await body_of(request), perf_counter()
    workload.take(body)
    try:
        asked, inputs = tensors.decode(body, request.headers.get(tensors.HEADER_LENGTH))
        rows = (
            inputs["target"].size // service.model.schema.target.size if "target" in inputs else 0
        )
        is_quick = is_short(rows, service.records)
        async with nullcontext() if is_quick else workload.room_for(rows, service.records):
            outputs = await _infer(service, asked, inputs)
            async with nullcontext() if is_quick else workload.writing:
                if not is_quick:
                    await asyncio.sleep(0)  # so that one long answer is written in each turn
                header, binary = tensors.encode(asked, service.name, outputs)
    finally:
        workload.release(body)
    metrics_of(request).latency["infer"].observe(perf_counter() - start)
    if not binary:
        return Response(header, media_type="application/json")
    length = {tensors.HEADER_LENGTH: str(len(header))}
    return Response(header + binary, headers=length, media_type="application/octet-stream")


async def _infer(
    service: Service, asked: tensors.InferenceRequest, inputs: dict[str, Array]
) -> dict[str, Array]:
    """Every output that `asked` could name."""
    records = service.records
    quantile, above = str(asked.parameters.quantile), str(asked.parameters.above)
    if not quantile and any(output.name == "quantiles" for output in asked.outputs):
        quantile = ",".join(map(str, service.model.info.quantile_levels or BAND))
    questions = service.deployment.questions(quantile, above)
    answered = [name for name, some in vars(questions).items() if some]
    offered = [*records.fields, *ALARM_FIELDS, *answered]
    for output in asked.outputs:
        if output.name not in offered:
            raise TebError(f"There is no output {quote(output.name)}, only {listing(offered)}.")
    if len(asked.outputs) > len({output.name for output in asked.outputs}):
        raise TebError("Ask for each output once.")
    job = _job(service, asked.parameters, inputs)
    job.asked, job.wants_lines = questions, bool(questions)
    try:
        await service.run(job)
    except Refusal as refusal:
        if refusal.status != 404:
            raise
        raise TebError(f"{refusal} Its first request must set sequence_start.") from refusal
    results = job.records.unpack(job.answers)
    outputs = _outputs(job.records, results)
    if job.records is not records:  # the model is being replaced, by one that may give other scores
        outputs = _outputs(records, converted(results, records.record)) | outputs
    forecasts = outputs["prediction"]
    for name in answered:
        by_row = np.array([[*getattr(line, name).values()] for line in job.lines], float)
        outputs[name] = by_row.reshape(len(forecasts), -1, *forecasts.shape[1:])
    return outputs


def _job(service: Service, sequence: tensors.SequenceParameters, inputs: dict[str, Array]) -> Job:
    schema = service.model.schema
    if not sequence.sequence_id:
        raise TebError("The request needs a sequence_id other than 0: it names the stream.")
    if inputs.keys() != set(service.records.inputs):
        raise TebError(f"The model takes exactly the inputs {listing(service.records.inputs)}.")
    if schema.calendar and sequence.time is None:
        raise TebError("This model has a calendar, so each request needs the parameter `time`.")
    ahead = inputs.pop("ahead", None)
    rows = {
        role: array[None] if array.shape == schema.signals[role].shape else array
        for role, array in inputs.items()
    }
    service.records.check_count(max(len(np.atleast_1d(array)) for array in rows.values()))
    with np.errstate(over="ignore"):  # the model takes an infinity for a missing value
        recording = as_recording(schema, rows["source"], rows["target"], rows.get("given"))
    if ahead is not None:
        lead = (len(recording),) if ahead.ndim > 2 or len(recording) > 1 else ()
        values = {"ahead": service.model.extras.ahead(lead, ahead)}
        recording = replace(recording, values=recording.values | values)
    time, utc_offset = decode_time(sequence.time)
    if sequence.time is not None:
        if len(recording) > 1:
            raise TebError("The parameter `time` is for a request of one step. Send them singly.")
        recording = replace(recording, time=np.array([time], "M8[us]"))
    return Job(
        checked_id(str(sequence.sequence_id)),
        service.records.rows_of(recording),
        sequence.step,
        restart=sequence.sequence_start,
        create=sequence.sequence_start,
        end=sequence.sequence_end,
        utc_offsets=[utc_offset] * len(recording),
    )


def _outputs(records: Records, results: Array) -> dict[str, Array]:
    alarms = records.alarms.read(results)
    return {name: results[name] for name in records.fields} | {
        "alarm": np.array([alarm or "" for alarm in alarms["alarm"]], object),
        "alarm_columns": _as_json_texts(alarms["alarm_columns"]),
        "alarms": _as_json_texts(alarms["alarms"]),
    }


def _as_json_texts(values: list[object]) -> Array:
    """A tensor has no ragged axis, and a name may hold any separator."""
    return np.array([msgspec.json.encode(value).decode() for value in values], object)


async def server_metadata(_: Request) -> Response:
    extensions = ["binary_tensor_data", "model_configuration", "parameters", "sequence"]
    return as_json(
        {"name": "teb-deploy", "version": version("teb-deploy"), "extensions": extensions}
    )


async def model_index(request: Request) -> Response:
    names = services_of(request)
    return as_json([{"name": name, "version": "1", "state": "READY"} for name in names])


async def model_ready(request: Request) -> Response:
    return as_json({"name": service_of(request).name, "ready": True})


async def load_model(request: Request) -> Response:
    """Triton's call to load a model again. It is answered once every stream has moved."""
    service, body = service_of(request), await body_of(request)
    if body.translate(None, b" \t\r\n") not in (b"", b"{}", b'{"parameters":{}}'):
        raise TebError("This takes no parameters: a model is loaded from where it first came.")
    await shared_by(request).reloaders[service.name].reload()
    return as_json({"name": service.name, "digest": service.model.digest})


async def model_metadata(request: Request) -> Response:
    service = service_of(request)
    inputs, outputs = _signature(service)
    return as_json(
        {
            "name": service.name,
            "versions": ["1"],
            "platform": "teb-deploy",
            "inputs": inputs,
            "outputs": outputs,
            "parameters": {"digest": service.model.digest, "schema": service.model.schema},
        }
    )


async def model_config(request: Request) -> Response:
    service = service_of(request)
    inputs, outputs = _signature(service)
    return as_json(
        {
            "name": service.name,
            "max_batch_size": 0,
            "input": [tensor.in_configuration() for tensor in inputs],
            "output": [tensor.in_configuration() for tensor in outputs],
            "sequence_batching": {
                "max_sequence_idle_microseconds": int(service.timeouts.idle * 1e6)
            },
        }
    )


def _signature(service: Service) -> tuple[list[TensorMetadata], list[TensorMetadata]]:
    """The inputs and the outputs. Their first axis is of consecutive steps."""
    empty = service.records.unpack([])
    inputs = {name: empty[name] for name in service.records.inputs}
    return _described(inputs), _described(_outputs(service.records, empty))


def _described(arrays: dict[str, Array]) -> list[TensorMetadata]:
    return [
        TensorMetadata(name, tensors.datatype(array.dtype), [-1, *array.shape[1:]])
        for name, array in arrays.items()
    ]


ROUTES = [
    Route("/v2", server_metadata),
    Route("/v2/repository/index", model_index, methods=["POST"]),
    Route("/v2/repository/models/{model}/load", load_model, methods=["POST"]),
]
for _model in ("/v2/models/{model}", "/v2/models/{model}/versions/1"):
    ROUTES += [
        Route(f"{_model}/infer", infer, methods=["POST"]),
        Route(f"{_model}/ready", model_ready),
        Route(f"{_model}/config", model_config),
        Route(_model, model_metadata),
    ]
