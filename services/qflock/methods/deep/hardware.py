"""Chooses the learner's device, precision and threads."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import torch

from qflock.errors import BadInput
from qflock.job import Job
from qflock.machine import cores
from qflock.methods.deep.recipe import has_images, is_built_in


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
    return fastest_dtype(job, device)


def fastest_dtype(job: Job, device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native and has_images(job) else torch.float32


def choose_threads(job: Job, device: torch.device) -> int:
    """The cores that actors leave.

    Dense networks gain nothing from a second thread. Actors can share their cores behind the larger networks,
    where they mostly wait, and with a helper, which gives way.
    """
    settings = job.settings
    if settings.learner_threads:
        return settings.learner_threads
    if device.type == "cuda" or not has_images(job):
        return 1
    sharing = settings.network in ("nature", "impala") or splits_into_jobs(job)
    return max(1, min(cores() - (settings.actors // 2 if sharing else settings.actors), 8))


def splits_into_jobs(job: Job) -> bool:
    """Whether minibatches can be made ahead of time, and each layer can be stepped alone."""
    settings, target = job.settings, job.settings.target_network
    known = is_built_in(settings)  # Each layer is then used once.
    frozen = target.enabled and target.period_updates > 1
    return has_images(job) and known and frozen and not (settings.noisy or settings.optimizer.max_gradient_norm)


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
def threads(job: Job, device: torch.device) -> Iterator[Executor | None]:
    """Use the job's threads for a while, and give the helper if half of them are one's.

    The process may be the user's, so their count comes back.
    """
    before, count = torch.get_num_threads(), choose_threads(job, device)
    helped = count > 1 and device.type == "cpu" and splits_into_jobs(job)
    torch.set_num_threads(count // 2 if helped else count)
    try:
        with ThreadPoolExecutor(1) if helped else nullcontext() as helper:
            yield helper
    finally:
        torch.set_num_threads(before)
