"""The Open Inference Protocol, through Triton's own client."""

import json

import numpy as np
import pytest
import tritonclient.http as triton
from runtime_rows import assert_same, random_rows, take
from server_support import Server
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import teb_deploy as teb
from teb_deploy.runtime.results import Step
from teb_deploy.schema import FIELDS

OUTPUTS = (*FIELDS, "step", "alarm", "alarm_columns", "alarms")


@pytest.fixture(scope="module")
def models(mixed_model, frame_model):
    return {"mixed": mixed_model, "frames": frame_model}


@pytest.fixture(scope="module")
def server(tmp_path_factory, models):
    named = (f"{name}={file}" for name, file in models.items())
    with Server(tmp_path_factory.mktemp("triton"), *named) as server:
        yield server


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as client:
        yield client


@pytest.fixture(scope="module")
def rows(mixed_model):
    return random_rows(teb.load(mixed_model).schema, 4)


def infer(client, values, model="mixed", binary=True, **settings):
    inputs = [
        triton.InferInput(role, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, binary_data=binary
        )
        for role, array in values.items()
    ]
    outputs = None if binary else [triton.InferRequestedOutput(name, False) for name in OUTPUTS]
    result = client.infer(model, inputs, outputs=outputs, **settings)
    return {name: result.as_numpy(name) for name in OUTPUTS}


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("name", ["mixed", "frames"])
def test_interleaved_sequences_get_the_librarys_numbers(client, models, name, binary):
    model = teb.load(models[name])
    sequences = {key: random_rows(model.schema, 8, seed=n) for n, key in enumerate((7, 8, "left"))}
    sequences[8]["target"][3] = np.nan
    answers = {key: [] for key in sequences}
    for tick in range(8):
        for key, values in sequences.items():
            sequence = {"sequence_id": key, "sequence_start": tick == 0, "sequence_end": tick == 7}
            answers[key].append(infer(client, take(values, [tick]), name, binary, **sequence))
    for key, values in sequences.items():
        got = {name: np.concatenate([answer[name] for answer in answers[key]]) for name in OUTPUTS}
        expected = teb.Monitor(model).run(**values)
        assert_same(Step(*(got[field] for field in FIELDS)), expected)
        assert list(got["step"]) == list(range(8))
        assert list(got["alarm"].astype(str)) == [alarm or "" for alarm in expected.alarm]
        assert [tuple(json.loads(text)) for text in got["alarm_columns"]] == [
            *expected.alarm_columns
        ]
        assert [*map(json.loads, got["alarms"])] == expected.to_dict()["alarms"]


def test_json_data_hold_only_numbers_strings_and_booleans(server, rows):
    inputs = [
        {"name": role, "datatype": "FP64", "shape": values.shape, "data": values.tolist()}
        for role, values in rows.items()
    ]
    inputs[1]["data"][3][0] = "NaN"
    asked = {"sequence_id": "json", "sequence_start": True, "quantile": 0.5}
    _, answer = server.call(
        "POST", "/v2/models/mixed/infer", {"inputs": inputs, "parameters": asked}
    )
    json.dumps(answer, allow_nan=False)
    data = {output["name"]: output["data"] for output in answer["outputs"]}
    assert all(None not in values for values in data.values())
    assert data["kl"][0] == "NaN" and all(isinstance(each, float) for each in data["kl"][1:])
    assert data["gain"][::3] == ["NaN", "NaN"] and isinstance(data["gain"][2], float)
    assert data["quantiles"][0] == "NaN"


@pytest.mark.parametrize(
    "parameters",
    [
        {"classification": 2},
        {"shared_memory_region": "out", "shared_memory_byte_size": 8},
        {"content_type": "np"},
        {"binary_data": "false"},
    ],
)
def test_an_output_parameter_that_would_be_ignored_is_refused(server, parameters):
    body = {"inputs": [], "outputs": [{"name": "kl", "parameters": parameters}]}
    status, answer = server.call("POST", "/v2/models/mixed/infer", body)
    assert status == 400 and f"cannot take '{next(iter(parameters))}'" in answer["error"]


def test_sequences_start_and_end_as_in_triton(client, rows):
    def steps(index, **settings):
        return list(infer(client, take(rows, index), sequence_id=1, **settings)["step"])

    with pytest.raises(InferenceServerException, match=r"400.*sequence_start"):
        steps([0])
    assert steps([0, 1], sequence_start=True) == [0, 1]
    assert steps(2, parameters={"step": 2}) == steps([2], parameters={"step": 2}) == [2]
    assert steps([0], sequence_start=True) == [0]
    assert steps([1], sequence_end=True) == [1]
    with pytest.raises(InferenceServerException, match=r"400.*sequence_start"):
        steps([2])


def test_a_long_pause_restarts_the_history(client, rows):
    infer(client, take(rows, [0, 1]), sequence_id=2, sequence_start=True)
    ready = [
        infer(client, take(rows, [2]), sequence_id=2, parameters={"time": time})["ready"][0]
        for time in ("2024-01-01T00:00", "2024-01-01T13:00+12:00", "2024-01-03T00:00")
    ]
    assert ready == [True, True, False]


def test_the_server_describes_itself(client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("mixed")
    assert not client.is_model_ready("other") and not client.is_model_ready("mixed", "2")
    assert "sequence" in client.get_server_metadata()["extensions"]
    assert [model["name"] for model in client.get_model_repository_index()] == ["mixed", "frames"]
    metadata = client.get_model_metadata("mixed", "1")
    assert metadata["inputs"][0] == {"name": "source", "datatype": "FP64", "shape": [-1, 3]}
    assert metadata["outputs"][0] == {"name": "prediction", "datatype": "FP64", "shape": [-1, 3, 2]}
    assert client.get_model_config("frames")["output"][-1]["data_type"] == "TYPE_STRING"


def test_bad_requests_are_refused(client, server, rows):
    start = {"sequence_id": "bad", "sequence_start": True}
    for values, settings, cause in (
        (rows, {}, "sequence_id"),
        ({"source": rows["source"]}, start, "exactly the inputs"),
        (rows | {"target": rows["source"]}, start, "shape"),
        (rows | {"source": rows["source"] + 0.5}, start, "no class"),
        (rows | {"given": np.zeros((2001, 1))}, start, "413"),
        (rows, start | {"request_compression_algorithm": "gzip"}, "compression"),
    ):
        with pytest.raises(InferenceServerException, match=cause):
            infer(client, values, **settings)
    tensor = {"name": "source", "datatype": "FP64", "shape": [1, 3]}
    for change in (
        {},
        {"data": [1]},
        {"data": [1, 2, "x"]},
        {"datatype": "BYTES"},
        {"shape": [-1]},
        {"parameters": {"binary_data_size": 24}},
    ):
        assert (
            server.call("POST", "/v2/models/mixed/infer", {"inputs": [tensor | change]})[0] == 400
        )
    assert server.call("GET", "/streams/bad?model=mixed")[0] == 404
