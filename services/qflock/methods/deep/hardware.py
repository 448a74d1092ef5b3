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

    Dense networks gain nothing from a second thread. Behind the larger networks actors mostly wait,
    so they need fewer cores than there are of them.
    """
    settings = job.settings
    if settings.learner_threads:
        return settings.learner_threads
    if device.type == "cuda" or not has_images(job):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    taken = settings.actors // 2 if settings.network in ("nature", "impala") else settings.actors
    return max(1, min(cores - taken, 8))


def keep_freed_pages() -> None:
    """glibc gives large blocks back to the system at once, so each update would fault its activations in anew.

    Once it has seen a block of almost 32 MiB freed, it keeps those up to that size.
    """
    torch.empty(31 << 20, dtype=torch.uint8)


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """A user's network or loss may draw from torch's own generator. The process's stream is left as it was."""
    generator = torch.default_generator
    if device.type == "cuda":
        generator = torch.cuda.default_generators[torch.cuda.current_device() if device.index is None else device.index]
    before = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(before)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Use so many threads for a while. The process may be the user's, so their count comes back."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
