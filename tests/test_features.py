import itertools

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple

import qflock
from probes import Guess
from qflock.experience.spaces import Packer
from qflock.methods.features.building import build_basis
from support import job_for

SQUARE = Box(np.array([0, -2]), np.array([1, 2]), dtype=np.float64)


def features_of(space, observations, **options):
    kwargs = {"observation_space": space, "action_space": Discrete(2), "pairs": [(observations[0], 0)] * 2}
    _, job = job_for(Guess, env_kwargs=kwargs, algo="td", features=options)
    packer = Packer(job.layout, len(observations))
    for observation in observations:
        packer.add(observation)
    return build_basis(job).spread(packer.take())[:, 0]


def test_a_table_numbers_every_combination():
    space = Tuple([Discrete(2, start=-1), MultiDiscrete([3])])
    assert features_of(space, [(a, [b]) for a in (-1, 0) for b in range(3)]).tolist() == np.eye(6).tolist()


def test_raw_features():
    space = Tuple([SQUARE, Discrete(3, start=1)])
    assert features_of(space, [([0.25, 1], 3)], kind="raw").tolist() == [[0.25, 1, 0, 0, 1]]
    assert features_of(space, [([0.25, 1], 1)], kind="raw", rescale=True, constant=True).tolist() == [
        [1, -0.5, 0.5, 1, 0, 0]
    ]


def test_aggregation_makes_equal_groups():
    groups = features_of(Discrete(1000, start=1), range(1, 1001), kind="aggregate", bins=10)
    assert groups.argmax(1).tolist() == np.repeat(range(10), 100).tolist()


def test_tiles_overlap_as_far_as_points_are_near():
    points = [[0.5 + shift, 0.01] for shift in (0.001, 0.033, 0.064, 0.127)] + [[9, 9], [1, 2]]
    tiles = features_of(SQUARE, points, kind="tiles", tilings=8)
    assert tiles.shape[1] == 8 * 9 * 9
    assert tiles.sum(1).tolist() == [8] * 6
    assert (tiles[:4] @ tiles[0]).tolist() == [8, 6, 4, 0]
    assert tiles[4] @ tiles[5] == 8


def test_smooth_features_by_their_formulas():
    (x, y), grid = (0.3, 0.75), list(itertools.product(range(3), range(2)))  # y = 1 is 0.75 of its range
    expected = {
        "polynomial": [(2 * x - 1) ** i * (2 * y - 1) ** j for i, j in grid],
        "fourier": [np.cos(np.pi * (i * x + j * y)) for i, j in grid],
        "rbf": [np.exp(-((2 * x - i) ** 2 + (y - j) ** 2) / (2 * 0.5**2)) for i, j in grid],
    }
    for kind, values in expected.items():
        options = {"bins": [3, 2], "width": 0.5} if kind == "rbf" else {"degree": [2, 1]}
        assert features_of(SQUARE, [[0.3, 1]], kind=kind, **options)[0] == pytest.approx(values)


def test_wavelets_are_haar_functions_and_their_products():
    haar = [[1, 1, 1, 0], [1, 1, -1, 0], [1, -1, 0, 1], [1, -1, 0, -1]]
    assert features_of(Discrete(4), range(4), kind="wavelet", degree=2).tolist() == haar
    both = features_of(MultiDiscrete([4, 2]), list(np.ndindex(4, 2)), kind="wavelet", degree=[2, 1])
    assert both.tolist() == np.kron(haar, [[1, 1], [1, -1]]).tolist()


@pytest.mark.parametrize("space", [Discrete(50), Box(0, 49, (), np.float64)], ids=["looked up", "called"])
@pytest.mark.parametrize("function", [lambda s: [s, 1], lambda s: np.eye(50)[int(s)] * s], ids=["dense", "sparse"])
def test_the_users_features_are_what_they_return(space, function):
    assert features_of(space, [0, 7, 49], kind=function).tolist() == [list(function(s)) for s in (0, 7, 49)]


def test_missing_bounds_are_named_and_can_be_given():
    with pytest.raises(qflock.BadInput, match=r"features.bounds: .* none for observation\[1\], observation\[3\]\."):
        job_for("CartPole-v1", algo="sarsa")
    huge = Box(np.array([0, -3.4e38], np.float32), np.array([1, 3.4e38], np.float32))
    with pytest.raises(qflock.BadInput, match=r"none for observation\[1\]\."):
        features_of(huge, [[0, 0]], kind="fourier")
    assert features_of(huge, [[1, 5]], kind="polynomial", degree=1, bounds=[None, [0, 20]]).tolist() == [
        [1, -0.5, 1, -0.5]
    ]
