"""The problems that each kind of model is put to, in the study of convergence."""

from dataclasses import dataclass
from typing import Any

from qflock.problems import features
from qflock.studies import baird, lspi_chain

ON, OFF, CONTROL = "On-policy", "Off-policy", "Control"
MODELS = TABLE, LINEAR, NON_LINEAR = "Table", "Linear", "Non-linear"


@dataclass(frozen=True)
class Trial:
    problem: str
    settings: dict[str, Any]
    steps: int = 0  # With none, the model stands in for experience.
    rate: float = 0  # the first step size
    wild_returns: bool = False  # Weighted by importance ratios, they have infinite variance.
    growth: float = 10  # A run diverges if its error grows so many times over.
    only: str | None = None  # the one method that it is aimed at

    def suits(self, algo: str) -> bool:
        if self.only:
            return algo == self.only
        if algo in ("lsmc", "lstd", "lspi") and "network" in self.settings:
            return False
        if algo in ("mc", "lsmc"):
            return not self.wild_returns
        return not (algo in ("mc-control", "sarsa") and "behaviour" in self.settings)  # They follow their own policy.


def _on(env: str, gamma: float, **settings: Any) -> dict[str, Any]:
    return {"env": f"qflock/{env}-v0", "gamma": gamma, **settings}


_TABLE = {"features": "table"}
_ONES = _TABLE | {"initial_weights": 1.0}  # For problems whose true values are 0.
_GROUPS = {"features": {"kind": "aggregate", "bins": 5}}
_SHARED = {"features": features.Chattering}
_BLIND = {"features": features.Corridor}
_SPIRAL = {"network": "qflock.problems.spiral:Spiral", "optimizer.kind": "sgd"}
_TANH = {"network": "mlp", "hidden_sizes": [8], "optimizer.kind": "sgd"}
_LEANING = {"behaviour": [0.6, 0.4]}

_WALK = _on("RandomWalk19", 0.8, env_kwargs={"random_start": True})
_DOUBLING = _on("Doubling", 1, policy=[0, 1], behaviour=[[0.95, 0.05], [0, 1]])
_KOLTER = _on("Kolter", 0.99, behaviour=[3417.44 / 4993.44, 1576 / 4993.44])  # These shares make LSTD's A zero.
_GORDON = _on("Chattering", 1, exploration={"start": 0.2, "end": 0.2})
_CORRIDOR = _on("Corridor", 1, exploration={"start": 0.5, "end": 0.5})
_LOST = 1000  # A bad policy's sound values in the corridor are themselves ten times the optimal ones.
_CHAIN = lspi_chain.CHAIN | {"gamma": 0.95, "policy": [1, 0]}

TRIALS: dict[tuple[str, str], list[Trial]] = {
    (ON, TABLE): [
        Trial("Boyan's chain", _on("BoyanChain", 1) | _TABLE, 40_000, 0.2),
        Trial("spiral's chain", _on("Spiral", 0.9) | _ONES, 40_000, 0.1),
    ],
    (ON, LINEAR): [
        Trial("19-state walk", _WALK | _GROUPS, 100_000, 0.003),
        Trial("Boyan's chain", _on("BoyanChain", 1, features=features.Boyan), 20_000, 0.1),
    ],
    (ON, NON_LINEAR): [
        Trial("spiral", _on("Spiral", 0.9) | _SPIRAL, 2400, 0.06),
        Trial("Gordon's fork", _on("Chattering", 1) | _TANH, 1000, 0.02),
    ],
    (OFF, TABLE): [
        Trial("spiral's chain", _on("SteeredSpiral", 0.9) | _LEANING | _ONES, 40_000, 0.1),
        Trial("Gordon's fork", _on("Chattering", 1) | _LEANING | _TABLE, 20_000, 0.1),
        Trial("w → 2w", _DOUBLING | _ONES, 100_000, 0.03),
        Trial("Baird's star", baird.PREDICTION | _ONES | {"gamma": 0.7}, 60_000, 0.05, wild_returns=True),
    ],
    (OFF, LINEAR): [
        Trial("19-state walk", _WALK | _LEANING | _GROUPS, 100_000, 0.003),
        Trial("w → 2w", _DOUBLING | {"features": features.Doubling, "initial_weights": 1.0}, 20_000, 0.003),
        Trial("Baird's star", baird.PREDICTION, 20_000, 0.005, wild_returns=True),
        Trial("Kolter's pair", _KOLTER | {"features": features.Kolter}, 200_000, 0.03, wild_returns=True),
    ],
    (OFF, NON_LINEAR): [
        Trial("spiral", _on("SteeredSpiral", 0.9) | _LEANING | _SPIRAL, 2400, 0.06),
        Trial("Gordon's fork", _on("Chattering", 1) | _LEANING | _TANH, 1000, 0.02),
    ],
    (CONTROL, TABLE): [
        Trial("Gordon's fork", _GORDON | _TABLE, 10_000, 0.1),
        Trial("corridor", _CORRIDOR | _TABLE, 20_000, 0.02),
        Trial("50-state chain", _CHAIN | _TABLE, only="lspi"),
    ],
    (CONTROL, LINEAR): [
        Trial("Gordon's fork", _GORDON | _SHARED, 10_000, 0.1),
        Trial("corridor", _CORRIDOR | _BLIND, 30_000, 0.005, growth=_LOST, only="mc-control"),
        Trial("Baird's star", baird.CONTROL, 20_000, 0.01),
        Trial("50-state chain", _CHAIN, only="lspi"),
    ],
    (CONTROL, NON_LINEAR): [
        Trial("one-action spiral", _on("Spiral", 0.9) | _SPIRAL, 2400, 0.06),
        Trial("Gordon's fork", _GORDON | _SHARED | _TANH, 1600, 0.05),
        Trial("corridor", _CORRIDOR | _BLIND | _TANH, 8000, 0.002, growth=_LOST, only="mc-control"),
    ],
}
