"""Value-based reinforcement learning on one actor-learner pipeline."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from qflock.errors import BadInput, RunFailed
from qflock.extending import Features

if TYPE_CHECKING:
    from qflock.experience.episodes import Episode
    from qflock.experiments.reporting import report
    from qflock.experiments.sweeping import sweep
    from qflock.exporting.onnx import export_onnx
    from qflock.exporting.rllib import export_rllib
    from qflock.launch.training import resume, train
    from qflock.learner.progress import Progress
    from qflock.methods.deep.losses import Batch, Loss
    from qflock.policy import Policy
    from qflock.results import Run, episodes, evaluate, load
    from qflock.studies.conducting import study

__version__ = "0.1.0"
__all__ = [
    "BadInput",
    "Batch",
    "Episode",
    "Features",
    "Loss",
    "Policy",
    "Progress",
    "Run",
    "RunFailed",
    "episodes",
    "evaluate",
    "export_onnx",
    "export_rllib",
    "load",
    "report",
    "resume",
    "study",
    "sweep",
    "train",
]

# Names are imported on first use, so that `qflock --help` and each service load only what they need.
_MODULES = {
    "Batch": "methods.deep.losses",
    "Episode": "experience.episodes",
    "Loss": "methods.deep.losses",
    "Policy": "policy",
    "Progress": "learner.progress",
    "Run": "results",
    "episodes": "results",
    "evaluate": "results",
    "export_onnx": "exporting.onnx",
    "export_rllib": "exporting.rllib",
    "load": "results",
    "report": "experiments.reporting",
    "resume": "launch.training",
    "study": "studies.conducting",
    "sweep": "experiments.sweeping",
    "train": "launch.training",
}

if "gymnasium" in sys.modules:  # Then it costs nothing to make the `qflock/…` ids known.
    import_module("qflock.problems")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'qflock' has no attribute {name!r}")
    return getattr(import_module(f"qflock.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
