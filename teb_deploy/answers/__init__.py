"""What a monitor says beyond the forecast: the band, the scores and the alarms.

Each is written once, in plain NumPy. `tracing` runs that same code on the values of an ONNX graph
and on torch's tensors, so it also serves every exported file, and training.
"""
