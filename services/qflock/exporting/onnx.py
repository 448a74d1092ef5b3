"""A DQN policy as an ONNX model: observations in, as the environment gives them, and Q-values out."""

import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from qflock.arrays import Array
from qflock.errors import BadInput, RunFailed
from qflock.methods.deep.inputs import Input, Numbers
from qflock.methods.deep.network import FrozenQ, QNetwork
from qflock.policy import Policy
from qflock.results import drafted, load

OUTPUT = "q_values"
TOLERANCE = 1e-4  # of the largest value, if that is above 1
_TRACED_BATCH, _CHECKED_BATCHES = 3, (1, 2, 32)


def export_onnx(source: str | os.PathLike[str] | Policy, file: str | os.PathLike[str], **live: Any) -> float:
    """Write a run's policy to `file`. Gives how far ONNX Runtime's values were from the policy's own, at most."""
    policy = source if isinstance(source, Policy) else load(source, **live)
    if not isinstance(policy.q, FrozenQ):
        raise BadInput(
            f"onnx: only dqn's networks can be exported, and this run used {policy.job.settings.algo}, whose features "
            "are computed outside any network. Serve it with qflock.load, or train dqn on its experience (data)"
        )
    network = policy.q.network
    if OUTPUT in network.sources:
        raise BadInput(f"onnx: the observation has a key {OUTPUT!r}, which is the name of the output")
    with drafted("onnx", file) as draft:
        _write(policy, network, draft)
        return _check(policy, network, draft)


class _Served(nn.Module):
    """Puts the arrays in the order in which they are stored, which is where a network's inputs begin."""

    def __init__(self, network: QNetwork, depth: int) -> None:
        super().__init__()
        self.network, self._depth = network, depth

    def forward(self, arrays: list[Tensor]) -> Tensor:
        inputs = {}
        for (name, source), array in zip(self.network.sources.items(), arrays, strict=True):
            stacks, leaf = array.unsqueeze(1) if self._depth == 1 else array, source.leaf
            if leaf.axes:
                stacks = stacks.permute(0, 1, *(2 + axis for axis in leaf.axes))
            inputs[name] = source.encode(stacks.reshape(-1, self._depth, leaf.size), torch.float32)
        return self.network.values(inputs)


def _write(policy: Policy, network: QNetwork, path: Path) -> None:
    depth = policy.job.settings.frame_stack
    arrays = _arrays(network, _rows(network, policy.job.layout.width, _TRACED_BATCH * depth), depth)
    batch = torch.export.Dim("batch")
    try:
        with _quietly():
            program = torch.onnx.export(
                _Served(network, depth).eval(),
                ([torch.from_numpy(array) for array in arrays.values()],),
                input_names=list(arrays),
                output_names=[OUTPUT],
                dynamic_shapes=([{0: batch}] * len(arrays),),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise BadInput(f"onnx: PyTorch cannot export this network: {_first_cause(error)}") from error
    assert program
    try:
        program.save(path, external_data=False)
    except OSError as error:
        raise RunFailed(f"onnx: cannot write the model: {error.strerror}") from error


def _first_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0][:400]


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter speaks at length of its own workings."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _check(policy: Policy, network: QNetwork, path: Path) -> float:
    depth, worst = policy.job.settings.frame_stack, 0.0
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = None
    for count in _CHECKED_BATCHES:
        rows = _rows(network, policy.job.layout.width, count * depth)
        try:
            session = session or onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            (theirs,) = session.run([OUTPUT], _arrays(network, rows, depth))
        except Exception as error:  # Its errors have no base of their own.
            raise BadInput(f"onnx: ONNX Runtime cannot run this network on a batch of {count}: {error}") from error
        ours = policy.q(rows.reshape(count, depth, -1))
        gap = float(np.abs(theirs - ours).max()) if theirs.shape == ours.shape else np.inf
        if not gap <= TOLERANCE * max(1, np.abs(ours).max()):
            raise BadInput(
                f"onnx: the exported network's values differ from the policy's by {gap:.3g}, so nothing was written. "
                "Does the network draw random numbers, or keep a state?"
            )
        worst = max(worst, gap)
    return worst


def _rows(network: QNetwork, width: int, count: int) -> Array:
    """Packed observations, spread as those that the inputs were scaled to."""
    rng, rows = np.random.default_rng(count), np.zeros((count, width), np.uint8)
    for source in network.sources.values():
        rows[:, source.leaf.span] = _likely(source, count, rng).astype(source.leaf.dtype).view(np.uint8)
    return rows


def _likely(source: Input, count: int, rng: np.random.Generator) -> Array:
    leaf, shape = source.leaf, (count, source.leaf.size)
    if not isinstance(source, Numbers):
        return np.asarray(leaf.space.starts + rng.integers(leaf.space.sizes, size=shape))
    values: Array = source.centre.numpy() + rng.standard_normal(shape) / source.scale.numpy()
    if leaf.dtype.kind == "b":
        return values > 0.5
    limits = np.finfo(leaf.dtype) if leaf.dtype.kind == "f" else np.iinfo(leaf.dtype)
    return values.clip(limits.min, limits.max)


def _arrays(network: QNetwork, rows: Array, depth: int) -> dict[str, Array]:
    stack = (depth,) if depth > 1 else ()
    return {
        name: np.array(source.leaf.view(rows), order="C").reshape(-1, *stack, *source.leaf.space.shape)
        for name, source in network.sources.items()
    }
