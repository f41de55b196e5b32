"""The step module, and the ONNX and TorchScript files made from it."""
