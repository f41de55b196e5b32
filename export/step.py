"""Step an exported model with ONNX Runtime alone: python step.py model.onnx < ticks.jsonl"""

import json
import os
import sys

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read as the library starts
import onnxruntime

ALARMS = ["no_data", "link_lost", "unusual", "surge"]  # gravest first

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
inputs = {each.name: each for each in session.get_inputs()}
memory = inputs.pop("state")
fields = [output.name for output in session.get_outputs()]
dtype = np.float64 if memory.type == "tensor(double)" else np.float32

info = json.loads(session.get_modelmeta().custom_metadata_map["teb_deploy"])
watched = []
for role in ("source", "target", "given"):
    if signal := info["schema"][role]:
        # A frame has no columns, and counts as one.
        watched += [column["name"] for column in signal["columns"]] or [role]


def alarms_by_name(alarms, blame):
    """Each alarm in force with its columns, the most to blame first, and each of them once."""
    worst_first = np.argsort(-blame, kind="stable")
    return {
        alarm: [*dict.fromkeys(watched[at] for at in order if is_named[at])]
        for alarm, is_named, order in zip(ALARMS, alarms, worst_first, strict=True)
        if is_named.any()
    }


state = np.zeros((1, memory.shape[1]), dtype)  # a fresh stream, in a batch of one
for line in sys.stdin:
    tick = json.loads(line)
    feed = {n: np.array(tick[n], dtype).reshape(1, *i.shape[1:]) for n, i in inputs.items()}
    results = dict(zip(fields, session.run(None, feed | {"state": state}), strict=True))
    state = results.pop("next_state")
    lists = {n: np.where(np.isfinite(r), r, None).ravel().tolist() for n, r in results.items()}
    if "quantiles" in results:  # files of formats 1 and 2 have neither these nor alarms
        lists["quantile_levels"] = info["quantile_levels"]
    if "alarms" in results:
        lists["alarms_by_name"] = alarms_by_name(results["alarms"][0], results["blame"][0])
    print(json.dumps(lists), flush=True)
