"""When the tests that need a real GPU are skipped."""

import os

import onnxruntime
import pytest
import torch

IS_REQUIRED = bool(os.environ.get("TEB_REQUIRE_GPU"))
"""`make test-gpu` has seen a GPU, so a library that cannot reach it must fail the tests."""

TORCH_HAS_CUDA = torch.cuda.is_available()
ONNX_HAS_CUDA = TORCH_HAS_CUDA and "CUDAExecutionProvider" in onnxruntime.get_available_providers()

with_torch = pytest.mark.skipif(not (TORCH_HAS_CUDA or IS_REQUIRED), reason="needs a GPU")
with_onnx = pytest.mark.skipif(not (ONNX_HAS_CUDA or IS_REQUIRED), reason="needs a GPU")
