"""Run by `make test-node`. It needs Node.js, so its name keeps it out of pytest's own search."""

import pytest
from runtime_rows import EXAMPLES, assert_embeds


@pytest.mark.parametrize("fixture", ["mixed_model", "frame_model"])
def test_node_with_onnx_runtime_alone(request, fixture):
    assert_embeds(["node", EXAMPLES / "step.mjs"], request.getfixturevalue(fixture))
