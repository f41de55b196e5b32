"""Forecast distributions: a module for each kind of target, and one that joins them.

All but `distribution` are formulas that `tracing` can follow, with a fixed number of operations.
In ONNX Runtime one stream pays for each operation, so they work on wide arrays in few rounds.
Some update their widest arrays with `+=` or `*=`, as fresh memory costs NumPy more than the sums.
"""
