"""The classic experiments of value-function approximation, each run afresh with qflock's own methods.

A study is a module with the members of `Study`. This one imports none of them, so listing them is instant.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

from qflock.errors import BadInput

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from qflock.studies.lab import Lab

type Results = dict[str, Any]  # plain data, as in results.json

STUDIES = {
    "mountain-car": "Sarsa's cost-to-go as it learns, with tiles and with RBFs, and its learning curves",
    "lambda": "Performance against λ on four problems, with accumulating and replacing traces",
    "baird": "Off-policy TD's weights diverging, beside GTD2, TDC and emphatic TD",
    "convergence": "Five tables of which methods converge, each cell decided by runs",
    "random-walk": "MC, TD(λ), replay, LSMC and LSTD against the true values and the data used",
    "lspi-chain": "LSPI's action values and policy on the 50-state chain, at each iteration",
    "grid-world": "Value maps from polynomials and RBFs; online against replay TD; three batch rules",
    "dqn-ablation": "DQN with and without replay and a target network",
}


class Study(Protocol):
    Plan: type[Any]  # A dataclass of the study's sizes. It raises BadInput for any that cannot work.

    def measure(self, lab: Lab, plan: Any) -> Results: ...

    def draw(self, results: Results) -> dict[str, Figure]:
        """By the name of each figure's file."""

    def summarise(self, results: Results) -> str: ...


def find(name: str) -> Study:
    if name not in STUDIES:
        raise BadInput(f"there is no study {name!r}; choose from {', '.join(STUDIES)}")
    return cast(Study, import_module(f"{__name__}.{'lambdas' if name == 'lambda' else name.replace('-', '_')}"))
