"""Chooses the learner's device, precision and threads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from qflock.errors import BadInput
from qflock.job import Job
from qflock.methods.deep.recipe import has_images


def choose_device(job: Job) -> torch.device:
    name, gpus = job.settings.device, torch.cuda.device_count()
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= gpus:
        raise BadInput(f"device: {name} needs {(device.index or 0) + 1} GPU(s), and PyTorch finds {gpus}")
    return device


def choose_dtype(job: Job, device: torch.device) -> torch.dtype:
    if job.settings.precision != "auto":
        return torch.bfloat16 if job.settings.precision == "bfloat16" else torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native and has_images(job) else torch.float32


def choose_threads(job: Job, device: torch.device) -> int:
    """The cores that actors leave.

    Dense networks gain nothing from a second thread. Behind the Nature network actors mostly wait,
    so they need fewer cores than there are of them.
    """
    settings = job.settings
    if settings.learner_threads:
        return settings.learner_threads
    if device.type == "cuda" or not has_images(job):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    taken = settings.actors // 2 if settings.network == "nature" else settings.actors
    return max(1, min(cores - taken, 8))


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Use so many threads for a while. The process may be the user's, so their count comes back."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
