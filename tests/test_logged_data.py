"""From episodes, as users give them, to a log, and back."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import qflock
from probes import Guess
from qflock.experience import codec
from qflock.experience.checking import check_sense
from qflock.experience.chunk import EVENT, Chunk, Counters, Rows
from qflock.experience.episodes import to_episode, whole_episodes
from qflock.experience.log import part, renumbered
from qflock.experience.spaces import Actions, Layout, Space
from qflock.offline.episodes import to_chunks
from support import small_chunk

TINY = {"algo": "q-learning", "features": {"kind": "raw"}, "steps": 60}


@given(st.lists(st.text("fse", max_size=8), min_size=1, max_size=4), st.lists(st.integers(1, 32)))
def test_the_parts_of_a_chunk_have_the_steps_asked_for_and_join_up_to_it(lanes, cuts):
    """A row is a first, a step or an end."""
    kinds = np.array([*"".join(lanes), "s"])
    lane_rows = np.array([*map(len, lanes), 1])
    events = np.zeros(len(kinds), EVENT)
    events["first"], events["terminated"], events["reward"] = kinds == "f", kinds == "e", np.arange(len(kinds))
    ends = np.flatnonzero(kinds == "e").tolist()
    rows = Rows(np.zeros((len(kinds), 1), np.uint8), events, np.ones((len(kinds), 2), bool))
    chunk = Chunk(0, 0, 0, lane_rows, rows, Counters(ends, ends))
    stops = sorted({cut for cut in cuts if cut < chunk.steps} | {chunk.steps})

    parts = [part(chunk, start, stop) for start, stop in zip([0, *stops], stops, strict=False)]
    assert np.cumsum([piece.steps for piece in parts]).tolist() == stops
    for lane, whole in enumerate(chunk.lanes()):
        np.testing.assert_equal(Rows.join([piece.lanes()[lane] for piece in parts]).events, whole.events)
    for piece in parts:
        ended = piece.rows.events[piece.rows.events["terminated"]]
        assert piece.counters.episode_returns == ended["reward"].tolist()


def test_a_subscription_that_skips_a_chunk_goes_on_as_another():
    chunks = [small_chunk(*pair) for pair in [(9, 4), (7, 0), (9, 5), (7, 2), (7, 3), (9, 6)]]
    assert [chunk.subscription for chunk in renumbered(chunks)] == [0, 1, 0, 2, 2, 0]


@settings(max_examples=40)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=6), st.sampled_from([1, 20_000, 70_000]), st.integers(0, 99))
def test_episodes_come_back_from_their_chunks(lengths, width, seed):
    """The widths make chunks of 1,024, 13 and 3 rows."""
    rng, layout = np.random.default_rng(seed), Layout(Space(kind="numbers", shape=(width,), dtype="float32"))
    actions, episodes = Actions(Space(kind="categories", starts=(-1,), sizes=(3,))), []
    for steps in lengths:
        taken, masks = rng.integers(3, size=steps + 1), rng.random((steps + 1, 3)) < 0.5
        masks[np.arange(steps + 1), taken] = True
        seen = rng.random((steps + 1, 1), np.float32).repeat(width, 1)
        chances = 1 - rng.random(steps, np.float32) if seed % 2 else None
        episodes.append(qflock.Episode(seen, taken[:-1] - 1, rng.random(steps), rng.random() < 0.5, chances, masks))

    chunks = [codec.decode(codec.encode(chunk)) for chunk in to_chunks(episodes, layout, actions, False)]
    for number, chunk in enumerate(chunks):
        check_sense(chunk)
        assert chunk.steps and chunk.sequence == number
    for rows, episode in zip(whole_episodes(chunks), episodes, strict=True):
        back = vars(to_episode(rows, layout, actions, 1))
        assert all(np.array_equal(back[name], value) for name, value in vars(episode).items())


def clean(seed=0):
    rng = np.random.default_rng(seed)
    return {
        "observations": rng.random((5, 2)),
        "actions": np.array([0, 1, 1, 0]),
        "rewards": rng.integers(5, size=4).astype(float),
        "terminated": seed % 2 == 0,
        "masks": np.array([[1, 1], [1, 1], [0, 1], [1, 0], [1, 1]], bool),
    }


def world():
    return Guess(spaces.Box(0, 1, (2,), np.float64), spaces.Discrete(2), [(np.zeros(2), 0)] * 2)


def each(change):
    return lambda episodes: [episode | change(SimpleNamespace(**episode)) for episode in episodes]


def in_one_buffer(episodes):
    buffer = clean()
    for episode in episodes:
        for key in ("observations", "rewards"):
            buffer[key][:] = episode[key]
        yield buffer | {"terminated": episode["terminated"]}


SLOPPY = {
    "objects": lambda episodes: (SimpleNamespace(**episode) for episode in episodes),
    "lists": lambda episodes: [{key: np.array(value).tolist() for key, value in e.items()} for e in episodes],
    "tuples": each(lambda e: {"observations": tuple(map(tuple, e.observations)), "actions": tuple(e.actions)}),
    "other types": each(
        lambda e: {"actions": e.actions * 1.0, "rewards": e.rewards.astype(int), "terminated": e.terminated * 1.0}
    ),
    "columns": each(lambda e: {"rewards": e.rewards[:, None], "actions": e.actions[:, None]}),
    "pandas": each(
        lambda e: {
            "observations": pd.DataFrame(e.observations, columns=["x", "y"]),
            "actions": pd.Series(e.actions, index=[9, 8, 7, 6]),
            "rewards": pd.Series(e.rewards, index=[9, 8, 7, 6]),
            "masks": pd.DataFrame(e.masks, columns=["left", "right"]),
        }
    ),
    "a series of arrays": each(lambda e: {"observations": pd.Series(list(e.observations), index=range(3, 8))}),
    "an empty last mask": each(lambda e: {"masks": [*e.masks[:-1], [0, 0]]}),
    "one buffer": in_one_buffer,
}


@pytest.mark.parametrize("env", [None, world])
def test_sloppy_but_sound_data_gives_the_same_result_as_clean(train, env):
    episodes = [clean(seed) for seed in range(3)]
    wanted = train(env, data=episodes, **TINY).policy
    assert wanted.weights.all()
    for name, spoil in SLOPPY.items():
        policy = train(env, data=spoil(episodes), **TINY).policy
        assert policy.job.task == wanted.job.task, name
        np.testing.assert_array_equal(policy.weights, wanted.weights, name)


@pytest.mark.parametrize("env", [None, world])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"observations": np.zeros((4, 2))}, "episode 1: 4 actions need 5 observations, with the one after the last"),
        ({"rewards": [1, 2, 3]}, r"episode 1: 4 actions need 4 rewards \(got 3\)"),
        ({"rewards": None}, "episode 1: it has no `rewards`"),
        ({"rewards": [1, np.nan, 3, 4]}, "episode 1: a reward is NaN"),
        ({"rewards": list("abcd")}, "episode 1: could not convert"),
        ({"observations": np.full((5, 2), np.inf)}, "episode 1: observation holds NaN or infinity"),
        ({"observations": [[0, 1], [0, 1], [0], [0, 1], [0, 1]]}, "shape"),
        ({"observations": [["a", "b"]] * 5}, "must be numbers|could not convert"),
        ({"observations": {"x": [0] * 5, "y": [0] * 4}}, "episode 1: the columns 'x', 'y' must all have one length"),
        ({"actions": [0, 0.5, 1, 0]}, "must be whole numbers|episode 1: the action of step 1 is outside its space"),
        ({"actions": [0, np.nan, 1, 0]}, "must be whole numbers|episode 1: the action of step 1 is outside its space"),
        ({"actions": [0, 10**9, 1, 0]}, "Number them from 0|episode 1: the action of step 1 is outside its space"),
        ({"actions": [0, [0, 1], 1, 0]}, "shape"),
        ({"actions": []}, "episode 1: it has no steps"),
        ({"actions": 1}, "episode 1: .*one entry for each step"),
        ({"actions": [0, 1, 0, 0]}, "episode 1: its mask forbids the action of step 2"),
        ({"terminated": [False, False, False, True]}, "episode 1: `terminated` is one flag"),
        ({"terminated": "False"}, "episode 1: `terminated` is one flag"),
        ({"probabilities": [0.5, 0, 1, 1]}, "episode 1: each of the probabilities should be above 0"),
    ],
)
def test_a_bad_episode_is_refused_with_its_cause(train, tmp_path, env, change, cause):
    with pytest.raises(qflock.BadInput, match=f"^data: .*({cause})"):
        train(env, data=[clean(), clean() | change], **TINY)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("env", [None, world])
def test_what_is_not_episodes_is_refused(train, tmp_path, env):
    def failing():
        yield clean()
        raise ValueError("the database went away")

    with pytest.raises(ValueError, match=r"^the database went away$"):
        train(env, data=failing(), **TINY)
    for data, cause in [
        ([], "it holds no steps"),
        (clean(), "expected a run directory, or episodes"),
        (7, "expected a run directory, or episodes"),
        (pd.DataFrame({"actions": [0]}), "episode 0: it has no `observations`"),
        (tmp_path / "absent", "is not a run directory"),
    ]:
        with pytest.raises(qflock.BadInput, match=f"^data: .*{cause}"):
            train(env, data=data, **TINY)
    assert not any(tmp_path.iterdir())


def test_inferred_spaces_serve_in_the_real_environment(train):
    """Its keys have another order, and its numbers are narrower than Python's."""
    seen = spaces.Dict([("x", spaces.Box(0, 1, (2,))), ("kind", spaces.Discrete(2))])
    pairs = [({"x": np.float32([i, 0.5]), "kind": i}, 1 - i) for i in range(2)]
    episodes = [
        {"observations": {"x": [[i, 0.5]] * 2, "kind": [i, i]}, "actions": [a], "rewards": [a != i], "terminated": True}
        for i in range(2)
        for a in range(2)
    ]

    def real():
        return Guess(seen, spaces.Discrete(2), pairs)

    run = train(None, data=episodes, algo="lspi")
    assert qflock.evaluate(run, 8, env=real) == [1] * 8
    assert train(real, data=run, algo="lspi", eval={"episodes": 8}).summary["eval_return"] == 1
    tuned = train(real, start_from=run, algo="q-learning", steps=20)
    assert qflock.resume(tuned, steps=40, env=real, quiet=True).summary["steps"] == 40
    with pytest.raises(qflock.BadInput, match="not the one that this run was trained on"):
        qflock.evaluate(run, env="CartPole-v1")


def test_a_log_without_probabilities_can_be_passed_on(train, tmp_path):
    run = train(None, data=[clean()], **TINY)
    (episode,) = qflock.episodes(run)
    assert episode.probabilities is None
    np.testing.assert_array_equal(train(None, data=[episode], **TINY).policy.weights, run.policy.weights)
    assert qflock.export_rllib(run, tmp_path / "out") == (1, 4)
    with pytest.raises(qflock.BadInput, match="must know each action's chance"):
        train(None, data=run, algo="lstd")
    train(None, data=[replace(episode, probabilities=[0.5, 0.5, 1, 1])], algo="lstd")
