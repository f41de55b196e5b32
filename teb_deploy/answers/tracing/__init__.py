"""Stand-ins for NumPy's arrays, through which one formula becomes ONNX or runs in torch.

A formula must not branch or loop on the values of its arrays, and must not change one in place.
Only one axis of an array may vary in length: the batch's, which `shape` gives as −1.
ONNX Runtime drops an added number that is 0 in float32, so keep a value from zero with `clip`.
Its version 1.22 cannot load a float64 product `@` whose operand has just been transposed.
"""
