"""Keeps a GPU busy. A kernel of a small network takes less time to run than Python takes to launch it."""

import gc
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qflock.arrays import Array


def pinned(array: Array) -> Tensor:
    """A copy from which the GPU can fetch in its own time, so that the host need not wait for its queue."""
    staged = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=True)
    np.copyto(staged.numpy(), array)
    return staged


class _Recording[Result](NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    result: Result


class Graphed[Result]:
    """Calls a method of tensors through CUDA graphs, one for each set of shapes.

    Its Python runs only twice for each: to warm up, and to be recorded. So it must change nothing on the host, and
    read nothing there that changes. A result lasts until the next call.
    """

    def __init__(self, method: Callable[..., Result], device: torch.device) -> None:
        gc.collect()  # Freeing an earlier run's graphs later could spoil a recording.
        self._method = weakref.WeakMethod(method)  # A cycle would hold on to its owner's GPU memory.
        self._device = device
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._recordings: dict[object, _Recording[Result] | None] = {}

    def __call__(self, *arrays: Array) -> Result:
        shapes = tuple(array.shape for array in arrays)
        with torch.cuda.device(self._device):
            if shapes not in self._recordings:
                self._recordings[shapes] = None
                return self._warm_up(arrays)
            recording = self._recordings[shapes] = self._recordings[shapes] or self._record(arrays)
            for tensor, array in zip(recording.inputs, arrays, strict=True):
                tensor.copy_(pinned(array), non_blocking=True)
            recording.graph.replay()
            return recording.result

    def _function(self, *tensors: Tensor) -> Result:
        method = self._method()
        assert method
        return method(*tensors)

    def _warm_up(self, arrays: tuple[Array, ...]) -> Result:
        """Libraries choose their kernels, and take their workspaces, on the stream that will be recorded."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._function(*(torch.tensor(array, device=self._device) for array in arrays))
        torch.cuda.current_stream().wait_stream(self._stream)
        return result

    def _record(self, arrays: tuple[Array, ...]) -> _Recording[Result]:
        graph, inputs = torch.cuda.CUDAGraph(), [torch.tensor(array, device=self._device) for array in arrays]
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            return _Recording(graph, inputs, self._function(*inputs))
