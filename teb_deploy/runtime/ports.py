"""The graph's inputs and outputs. Every engine and the C source take them from here."""

import math
from dataclasses import dataclass

import numpy as np

from teb_deploy.answers.alarms.columns import watched_names
from teb_deploy.data.recording import Array
from teb_deploy.schema import FIELDS, GRAVEST_FIRST, ModelInfo

FORECASTS, SCORES = FIELDS[:3], FIELDS[3:]


@dataclass(frozen=True)
class Port:
    """One stream's part of a tensor, whose first axis is that of the streams."""

    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def zeros(self, *lead: int) -> Array:
        return np.zeros((*lead, *self.shape), self.dtype)


@dataclass(frozen=True)
class Ports:
    inputs: dict[str, Port]
    """What a caller passes at each tick."""
    outputs: dict[str, Port]
    """What a caller may read after it."""
    state: Port
    later_inputs: tuple[str, ...] = ()
    """Those of `inputs` that follow the state in the graph, since only some models have them."""

    @classmethod
    def of(cls, info: ModelInfo) -> "Ports":
        schema, dtype = info.schema, info.schema.dtype
        signals = schema.signals | schema.extras
        inputs = {name: Port(signal.shape, dtype) for name, signal in signals.items()}
        outputs = dict.fromkeys(FORECASTS, Port(schema.forecast_shape, dtype))
        outputs |= {"kl": Port((), dtype), "gain": Port((), dtype), "ready": Port((), "bool")}
        if info.freedom:
            parameters = sum(column.parameters for column in schema.target.columns)
            outputs["distribution"] = Port((2, schema.horizon, parameters), dtype)
            outputs["last_distribution"] = Port((parameters,), dtype)
        if schema.recent is not None:
            outputs["stages"] = outputs["distribution"]
            outputs["last_stage"] = outputs["last_distribution"]
            outputs["rejected"] = Port((sum(each.size for each in schema.signals.values()),), dtype)
            outputs["misses"] = Port((2, schema.target.size), dtype)
        if info.context_size:
            outputs["context"] = outputs["last_context"] = Port((info.context_size,), dtype)
        if info.is_whole:
            outputs |= _answers(info)
        return cls(inputs, outputs, Port((info.state_size,), dtype), tuple(schema.extras))

    @classmethod
    def of_left_out(cls, info: ModelInfo) -> tuple[dict[str, Port], dict[str, Port]]:
        """The inputs and the outputs of the second function, which leaves out a source."""
        step = cls.of(info)
        source, target, outputs = step.inputs["source"], step.inputs["target"], step.outputs
        inputs = {"context": outputs["context"], "omitted": source, "target": target}
        return inputs, {
            "prediction": outputs["prediction"],
            "scale": outputs["scale"],
            "distribution": Port(outputs["distribution"].shape[1:], target.dtype),
            "log_likelihood": outputs["gain"],
            "miss": target,
        }

    @property
    def graph_inputs(self) -> dict[str, Port]:
        streams = {
            name: port for name, port in self.inputs.items() if name not in self.later_inputs
        }
        return streams | {"state": self.state} | self.inputs

    @property
    def graph_outputs(self) -> dict[str, Port]:
        return (
            {name: self.outputs[name] for name in FIELDS}
            | {"next_state": self.state}
            | self.outputs
        )


def _answers(info: ModelInfo) -> dict[str, Port]:
    """The outputs that a whole step has beyond the bare one's."""
    schema, dtype = info.schema, info.schema.dtype
    outputs = dict.fromkeys(info.derived_scores, Port((), dtype))
    if info.quantile_levels:
        # Outside a table, a class is forecast as its chances, but its quantile is one index.
        each_lead = schema.target.shape if schema.target.columns else schema.forecast_shape[1:]
        outputs["quantiles"] = Port((len(info.quantile_levels), schema.horizon, *each_lead), dtype)
    by_column = len(GRAVEST_FIRST), len(watched_names(schema))
    outputs |= {"alarms": Port(by_column, "bool"), "blame": Port(by_column, dtype)}
    if info.has_expected_gain_by_source:
        outputs["expected_gain_by_source"] = Port(schema.signals["source"].shape, dtype)
    if info.follows_sources:
        outputs["gain_by_source"] = Port(schema.signals["source"].shape, dtype)
    return outputs
