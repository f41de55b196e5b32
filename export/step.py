"""Step an exported model with ONNX Runtime alone: python step.py model.onnx < ticks.jsonl"""

import json
import os
import sys

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read as the library starts
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
*inputs, memory = session.get_inputs()
fields = [output.name for output in session.get_outputs()[:-1]]
dtype = np.float64 if memory.type == "tensor(double)" else np.float32

state = np.zeros((1, memory.shape[1]), dtype)  # a fresh stream, in a batch of one
for line in sys.stdin:
    tick = json.loads(line)
    feed = {i.name: np.array(tick[i.name], dtype).reshape(1, *i.shape[1:]) for i in inputs}
    *results, state = session.run(None, feed | {"state": state})
    lists = (np.where(np.isfinite(result), result, None).ravel().tolist() for result in results)
    print(json.dumps(dict(zip(fields, lists, strict=True))), flush=True)
