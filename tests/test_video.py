"""The video shows the episode that was scored, and changes no score."""

import json
import sys

import av
import numpy as np
import pytest

import qflock
from probes import Probe
from qflock.envs.atari import SCREEN, AtariSimulator
from qflock.experience.chunk import ends_episode
from support import command, job_for

TINY = {"algo": "sarsa", "steps": 20}


class Painter(Probe):
    """Pays 1 a step, for a number of steps that no seed decides, and grows brighter with each."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 12.5}  # noqa: RUF012

    def __init__(self, render_mode=None, fault=None):
        self.render_mode, self.fault = render_mode, fault

    def start(self):
        self.length = np.random.default_rng().integers(3, 10)
        return 0, {}

    def move(self, action):
        assert self.fault != "step" or self.t < 3, "the brush broke"
        return 0, 1, self.t == self.length, False, {}

    def render(self):
        return None if self.fault == "blank" else np.full((31, 45, 3), (25 * self.t, 0, 255), np.uint8)


def watch(path):
    with av.open(path) as file:
        stream = file.streams.video[0]
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in file.decode(stream)])
        return frames, stream.guessed_rate, (stream.cctx.codec.canonical_name, stream.cctx.pix_fmt)


@pytest.fixture
def videos(tmp_path):
    (tmp_path / "videos").mkdir()
    return tmp_path / "videos"


@pytest.mark.parametrize(
    ("name", "size", "kind"),
    [
        ("a.MP4", (32, 46), ("h264", "yuv420p")),
        ("a.webm", (32, 46), ("vp9", "yuv420p")),
        ("a.gif", (31, 45), ("gif", "bgra")),
    ],
)
def test_it_shows_the_first_episode_from_its_reset_to_its_end(train, videos, name, size, kind):
    returns = qflock.evaluate(train(Painter, **TINY), 5, video=videos / name, eval={"envs": 3})
    frames, rate, found = watch(videos / name)
    assert (frames.shape, rate, found) == ((returns[0] + 1, *size, 3), 12.5, kind)
    assert frames.mean((1, 2)) == pytest.approx(np.array([(25 * t, 0, 255) for t in range(len(frames))]), abs=12)
    assert list(videos.iterdir()) == [videos / name]


def test_the_command_films_and_still_prints_json(train, videos):
    run = train("CartPole-v1", features={"kind": "raw"}, **TINY)
    done = command("eval", run.directory, "--episodes", 2, "--json", "--video", "a.mp4", cwd=videos)
    assert len(watch(videos / "a.mp4")[0]) == json.loads(done.stdout)["returns"][0] + 1


@pytest.mark.parametrize("env", ["CartPole-v1", pytest.param("LunarLander-v3", marks=pytest.mark.full)])
def test_the_returns_are_the_same_and_no_screen_is_needed(train, videos, monkeypatch, env):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    run, plan = train(env, features={"kind": "raw"}, **TINY), {"epsilon": 1, "envs": 2}
    returns = qflock.evaluate(run, 5, video=videos / "a.mp4", eval=plan)
    assert returns == qflock.evaluate(run, 5, eval=plan)
    assert len(set(returns)) > 1
    frames, rate, _ = watch(videos / "a.mp4")
    assert (frames.shape[1:], rate) == ((400, 600, 3), 50)


def test_atari_is_filmed_in_colour_with_the_scored_seed_and_actions(train, videos, monkeypatch):
    run = train("ALE/Pong-v5", steps=32, envs_per_actor=1, max_episode_steps=60, replay={"capacity": 5000})
    plan, seen, step = {"epsilon": 1, "envs": 2}, {}, AtariSimulator.step
    unfilmed = qflock.evaluate(run, 3, eval=plan)

    def spy(self, lanes, actions):
        arrivals, starts = step(self, lanes, actions)
        seen.setdefault(arrivals.observations.shape[1], []).append(arrivals.observations[0])
        return arrivals, starts

    monkeypatch.setattr(AtariSimulator, "step", spy)
    assert qflock.evaluate(run, 3, video=videos / "a.mp4", eval=plan) == unfilmed
    frames, rate, _ = watch(videos / "a.mp4")
    assert (frames.shape, rate) == ((61, *SCREEN), 15)
    assert frames[-1, 100, 5] == pytest.approx([144, 72, 17], abs=8)  # the brown of the court
    assert_same_game(seen[84 * 84][:60], seen[np.prod(SCREEN)])


def assert_same_game(inputs, screens):
    """Each screen, turned grey and shrunk, is the policy's input."""
    edges = [np.linspace(0, side, 85) for side in SCREEN[:2]]
    down, across = (np.diff(np.clip(e[:, None] - np.arange(e[-1]), 0, 1), axis=0) / e[1] for e in edges)
    shrunk = down @ (np.reshape(screens, (-1, *SCREEN)) @ [0.299, 0.587, 0.114]) @ across.T
    assert np.abs(shrunk - np.reshape(inputs, (-1, 84, 84))).max() < 40


@pytest.mark.parametrize("env", [pytest.param("BreakoutNoFrameskip-v4", marks=pytest.mark.full), "ALE/Breakout-v5"])
def test_the_colour_emulator_stays_in_step_for_a_whole_game(env):
    spec, job = job_for(env)
    grey, colour = AtariSimulator(spec, job.settings, 2), AtariSimulator(spec, job.settings, 1, full_screen=True)
    grey.reset([7, 8]), colour.reset([7])
    rng, inputs, screens, over = np.random.default_rng(0), [], [], False
    while not over:
        actions = rng.integers(4, size=2)
        scored, filmed = grey.step(np.arange(2), actions)[0], colour.step(np.arange(1), actions[:1])[0]
        assert scored.events[0] == filmed.events[0]
        inputs.append(scored.observations[0]), screens.append(filmed.observations[0])
        over = ends_episode(scored.events)[0]
    assert_same_game(inputs, screens)


@pytest.mark.parametrize(
    ("env", "name", "cause"),
    [
        ("probes:Loop-v0", "a.mp4", "cannot draw itself.*rgb_array"),
        (lambda: Painter(), "a.mp4", "must take render_mode"),
        (lambda: Painter("rgb_array", "blank"), "a.mp4", "should give uint8"),
        ("FrozenLake-v1", "a.mp4", "pygame is not installed"),
        (Painter, "a.avi", r"should end in one of \.mp4"),
        (Painter, "nowhere/a.mp4", "cannot write .*No such file"),
        (Painter, ".", "is not a file"),
    ],
)
def test_what_cannot_be_filmed_is_refused_before_any_step(train, videos, monkeypatch, env, name, cause):
    run = train(env, **TINY)
    monkeypatch.setitem(sys.modules, "pygame", None)
    monkeypatch.setattr("qflock.envs.lanes.Lanes.step", lambda *_: pytest.fail("an episode was played"))
    with pytest.raises(qflock.BadInput, match=cause):
        qflock.evaluate(run, 1, video=videos / name, env=env)
    assert not any(videos.iterdir())


def test_a_failure_leaves_the_earlier_video(train, videos):
    run = train(Painter, **TINY)
    (videos / "a.mp4").write_text("earlier")
    with pytest.raises(qflock.RunFailed, match="the brush broke"):
        qflock.evaluate(run, 1, video=videos / "a.mp4", env_kwargs={"fault": "step"})
    assert [path.read_text() for path in videos.iterdir()] == ["earlier"]
