"""A formula gives NumPy's result as an ONNX graph and in torch."""

import numpy as np
import pytest
import torch
from tracing_support import graph_of, in_numpy, in_onnx_runtime, in_torch

from teb_deploy.answers.tracing.in_torch import InTorch

FORMULAS = {
    "arithmetic": lambda x: (1 - x) / (2 + abs(x)) ** 1.5 * np.arange(4) + -x,
    "functions": lambda x: np.log(np.sqrt(np.exp(np.sin(x)))).clip(-0.1, 0.2),
    "tiny constants": lambda x: np.log(x.clip(min=1e-300)),
    "flags": lambda x: (x > 0) & ~(x >= 1) | (x < -1) | (x <= -2) | (x == x[:, :1]),
    "flags as numbers": lambda x: (x > 0) * x + (x > 0).sum(-1, keepdims=True) * 1.0,
    "choice": lambda x: np.where(x > 0, 1.0, np.nan) + np.where(np.arange(4) > 1, x, 0),
    "reductions": lambda x: x.sum(1) + x.prod(-2) + x.max(1) + x.min(2, keepdims=True)[:, 0],
    "running sums": lambda x: x.cumsum(1) + np.rint(3 * x).cumsum(-1),
    "any": lambda x: (x > 1).any(2) & (x[:, :1, 0] > 0).any(1, keepdims=True),
    "indexing": lambda x: x[:, None, 1:, ::2][..., -1] + x[:, 0, [[3, 0]]],
    "layout": lambda x: x.transpose(2, 0, 1).reshape(2, 2, -1, 3).transpose(2, 0, 1, 3),
    "joining": lambda x: np.concatenate([*np.split(x, [1, 3], -1)[::-1], *np.split(x, 2, 2)], -1),
    "sorting": lambda x: np.sort(x, 1),
    "product": lambda x: x @ np.arange(8.0).reshape(4, 2),
    "single precision": lambda x: x.astype(np.float32) * 0.5,
}


@pytest.mark.parametrize("run", [in_onnx_runtime, in_torch])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_gives_what_numpy_gives(name, run):
    values = np.random.default_rng(0).normal(size=(5, 3, 4))
    found, wanted = run(FORMULAS[name], values), in_numpy(FORMULAS[name], values)
    np.testing.assert_allclose(found, wanted, rtol=1e-12, strict=True)


def test_gradients_pass_through_a_formula():
    values = torch.tensor([[1.0, 2.0]], dtype=torch.float64, requires_grad=True)
    np.log(InTorch(values)).sum(1).tensor.backward()
    assert values.grad.tolist() == [[1.0, 0.5]]


def test_equal_work_is_done_once():
    graph = graph_of(lambda x: np.exp(x + 1) * np.exp(x + 1), np.zeros((2, 3))).graph
    assert [node.op_type for node in graph.node] == ["Add", "Exp", "Mul", "Identity"]


@pytest.mark.parametrize("formula", [lambda x: x if x > 0 else -x, np.cos, np.cumsum])
def test_what_a_graph_cannot_hold_is_refused(formula):
    with pytest.raises(TypeError):
        graph_of(formula, np.zeros((1, 1)))
