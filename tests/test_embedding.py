"""The programs in export/ give the runtime's numbers. `make test-node` runs the Node.js one."""

import sys

import pytest
from runtime_rows import EXAMPLES, assert_embeds


@pytest.mark.parametrize("fixture", ["table_model", "mixed_model", "frame_model"])
def test_python_with_onnx_runtime_alone(request, fixture):
    assert_embeds([sys.executable, EXAMPLES / "step.py"], request.getfixturevalue(fixture))
