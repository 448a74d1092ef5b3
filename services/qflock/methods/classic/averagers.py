"""Trees and nearest neighbours, from scikit-learn, kept as plain arrays.

Both predict a weighted mean of training targets. Once their structure is fixed, that is two sparse
matrices: `pool` from targets to stored values, and `reach` from stored values to predictions.
"""

from typing import Protocol

import numba
import numpy as np
import scipy.sparse

from qflock.arrays import Array, Weights
from qflock.job import Job
from qflock.methods.classic.solvers import Matrix
from qflock.methods.features.building import build_basis
from qflock.settings.schema import Settings


class Averager(Protocol):
    arrays: Weights  # the structure, and the stored "values"; empty until it has been grown
    adapts: bool  # whether the structure depends on the targets

    def grow(self, points: Array, counts: Array, targets: Array, seed: int) -> Matrix:
        """Fit the structure to distinct points that were each seen so many times. Gives `pool`."""

    def reach(self, points: Array) -> Matrix: ...


def _means(columns: Array, shares: Array, width: int) -> Matrix:
    ends = np.arange(len(columns) + 1) * columns.shape[1]
    shares = shares / shares.sum(1, keepdims=True)
    return scipy.sparse.csr_array((shares.ravel(), columns.ravel(), ends), (len(columns), width))


class Trees:
    """Extremely randomised trees (Ernst et al. 2005)."""

    adapts = True

    def __init__(self, settings: Settings) -> None:
        self._options = settings.averager
        self.arrays: Weights = {}

    def grow(self, points: Array, counts: Array, targets: Array, seed: int) -> Matrix:
        from sklearn.ensemble import ExtraTreesRegressor

        least = min(0.5, self._options.samples / counts.sum())
        forest = ExtraTreesRegressor(self._options.trees, min_weight_fraction_leaf=least, random_state=seed, n_jobs=-1)
        trees = [estimator.tree_ for estimator in forest.fit(points, targets, counts).estimators_]
        roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
        children = [
            np.stack([tree.children_left, tree.children_right], 1) + root
            for tree, root in zip(trees, roots, strict=True)
        ]
        self.arrays = {
            "roots": roots,
            "children": np.concatenate(children),
            "features": np.concatenate([tree.feature for tree in trees]),  # negative at a leaf
            "thresholds": np.concatenate([tree.threshold for tree in trees]),
        }
        members = self.reach(points).T.multiply(counts).tocsr()
        sizes = members.sum(1)
        return members.multiply(1 / np.where(sizes, sizes, 1)[:, None]).tocsr()

    def reach(self, points: Array) -> Matrix:
        nodes = [self.arrays[name] for name in ("roots", "children", "features", "thresholds")]
        leaves = _leaves(points.astype(np.float32), *nodes)  # The precision in which the trees were grown.
        return _means(leaves, np.ones(leaves.shape), len(nodes[1]))


@numba.njit(cache=True, nogil=True)
def _leaves(points: Array, roots: Array, children: Array, features: Array, thresholds: Array) -> Array:
    leaves = np.empty((len(points), len(roots)), np.int64)
    for tree, root in enumerate(roots):
        for row in range(len(points)):
            node = root
            while features[node] >= 0:
                node = children[node, int(points[row, features[node]] > thresholds[node])]
            leaves[row, tree] = node
    return leaves


class Neighbours:
    """The nearest standardised points, each weighted by its count over its distance."""

    adapts = False

    def __init__(self, settings: Settings) -> None:
        self._count = settings.averager.samples
        self.arrays: Weights = {}
        self._indexed: Array | None = None

    def grow(self, points: Array, counts: Array, targets: Array, seed: int) -> Matrix:
        scale = 1 / np.where(np.ptp(points, axis=0) > 0, points.std(0), 1)
        self.arrays = {"points": points * scale, "scale": scale, "counts": counts}
        return scipy.sparse.eye_array(len(points), format="csr")

    def reach(self, points: Array) -> Matrix:
        from sklearn.neighbors import KDTree

        known = self.arrays["points"]
        if self._indexed is not known:
            self._index, self._indexed = KDTree(np.array(known)), known
        distances, nearest = self._index.query(points * self.arrays["scale"], min(self._count, len(known)))
        return _means(nearest, self.arrays["counts"][nearest] / (distances + 1e-12), len(known))


class AveragedQ:
    """One averager for each action, or a single one that takes the action among its inputs."""

    def __init__(self, job: Job) -> None:
        self._basis, self.heads = build_basis(job), job.actions.count
        self.shared = job.settings.head == "action-in" or self._basis.joint
        kind = Trees if job.settings.model == "trees" else Neighbours
        self.parts: list[Averager] = [kind(job.settings) for _ in range(1 if self.shared else self.heads)]

    def inputs(self, observations: Array, head: int) -> Array:
        features = self._basis.spread(observations)[:, head * self._basis.joint]
        if self._basis.joint or not self.shared:
            return features
        return np.hstack([features, np.tile(np.arange(self.heads) == head, (len(features), 1))])

    def part(self, head: int) -> Averager:
        return self.parts[0 if self.shared else head]

    def export(self) -> Weights:
        return {f"{i}.{name}": array for i, part in enumerate(self.parts) for name, array in part.arrays.items()}

    def load(self, weights: Weights) -> None:
        for i, part in enumerate(self.parts):
            part.arrays = {name.partition(".")[2]: weights[name] for name in weights if name.startswith(f"{i}.")}

    def __call__(self, stacks: Array) -> Array:
        values = np.zeros((len(stacks), self.heads))
        for head in range(self.heads):
            if (part := self.part(head)).arrays:
                values[:, head] = part.reach(self.inputs(stacks[:, -1], head)) @ part.arrays["values"]
        return values
