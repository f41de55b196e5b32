"""Run by `make test-node`. It needs Node.js, so its name keeps it out of pytest's own search."""

import pytest
from runtime_rows import EXAMPLES, FORMAT_1, FORMAT_2, assert_embeds

NODE = ["node", EXAMPLES / "step.mjs"]


@pytest.mark.parametrize("fixture", ["mixed_model", "frame_model"])
def test_node_with_onnx_runtime_alone(request, fixture):
    assert_embeds(NODE, request.getfixturevalue(fixture))


@pytest.mark.parametrize("file", [FORMAT_1, FORMAT_2], ids=["1", "2"])
def test_node_steps_earlier_formats(file):
    assert_embeds(NODE, file)
