"""`qflock serve`: each role a real process."""

import json
import shutil
import signal
import sys
from dataclasses import replace

import pytest

import qflock
from fleet import job_arguments
from qflock.experience import codec
from qflock.experience.chunk import Rows
from qflock.store.directory import RunDirectory
from support import command, eventually, survivors

WITHOUT_RAY = (sys.executable, "-c", "import sys; sys.modules['ray'] = None; from qflock.cli.main import app; app()")


def under_way(fleet, *arguments, **settings):
    for role in ("redis", "replay", "actor"):
        fleet.start(role)
    fleet.start("learner", *job_arguments(**settings), *arguments)
    return fleet.advance()


def test_roles_start_in_any_order_need_no_ray_and_idle_between_jobs(fleet):
    job = job_arguments(steps=1000)
    fleet.start("actor", program=WITHOUT_RAY)
    fleet.start("learner", *job, program=WITHOUT_RAY)
    eventually(lambda: "Waiting for the replay service" in fleet.log("learner"))
    fleet.start("replay", program=WITHOUT_RAY)
    eventually(lambda: "Waiting for Redis" in fleet.log("replay"))
    health = [
        command("health", fleet.address("replay"), *flag, cwd=fleet.folder, env=fleet.secrets).returncode
        for flag in ([], ["--ready"])
    ]
    assert health == [0, 1]
    fleet.start("redis")
    assert fleet.wait("learner") == 0, fleet.log("learner")
    assert (summary := fleet.run.summary())["steps"] == 1000
    assert [0 < fleet.redis.ttl(key) <= 600 for key in fleet.redis.scan_iter()] == [True, True]

    assert fleet.restart("learner").wait() == 0
    assert fleet.run.summary() == summary
    assert fleet.start("learner", *job, "--steps", 1500).wait() == 0
    assert fleet.run.summary()["steps"] == 1500

    # Another job, on another environment, with a trained run that must travel to the actor.
    given = qflock.train("probes:Mask-v0", algo="q-learning", steps=500, out=fleet.folder / "given", quiet=True)
    other = ["probes:Mask-v0", "--algo", "lstd", "--steps", 400, "--set", f"policy={given.directory}", "--out", "other"]
    assert fleet.start("learner", *other).wait() == 0, fleet.log("learner")
    assert {tuple(episode.actions) for episode in qflock.episodes(fleet.folder / "other")} == {
        tuple(given.policy.act(state, mask=[0, 1, 1]) for state in (0, 1))
    }
    assert fleet.restart("learner").wait() == 0, fleet.log("learner")
    assert [fleet.stop(role, signal.SIGTERM) for role in ("actor", "replay")] == [0, 0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["probes:Loop-v0"], "whose algo is 'td', not 'dqn'"),
        (["probes:Endless-v0", "--algo", "td"], "whose env is 'probes:Loop-v0'"),
        (["probes:Loop-v0", "--algo", "td", "--set", "gamma=0.5"], "whose gamma is 0.99, not 0.5"),
        (["probes:Loop-v0", "--algo", "td", "--set", "redis=redis://a"], "uses neither Redis nor Ray"),
    ],
)
def test_a_directory_that_holds_another_job_is_left_alone(train, tmp_path, arguments, cause):
    run = train("probes:Loop-v0", algo="td", steps=100)
    before = {path: path.read_bytes() for path in run.directory.rglob("*") if path.is_file()}
    done = command("serve", "learner", *arguments, "--out", run.directory, cwd=tmp_path)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert before == {path: path.read_bytes() for path in run.directory.rglob("*") if path.is_file()}


def test_a_job_that_reached_its_target_is_finished(train, tmp_path):
    run = train("probes:Mask-v0", algo="q-learning", until_return=-2, steps=5000, eval={"episodes": 1})
    job = ["probes:Mask-v0", "--algo", "q-learning", "--until-return", -2, "--steps", 5000]
    assert command("serve", "learner", *job, "--out", run.directory, cwd=tmp_path).returncode == 0
    assert RunDirectory(run).summary() == run.summary


def test_sigterm_checkpoints_first_and_the_job_goes_on_with_its_stored_settings(fleet):
    under_way(fleet, actors=4, window_steps=100, **{"checkpoint.every_seconds": 600})
    assert fleet.stop("learner", signal.SIGTERM) == 143
    saved = fleet.run.latest_checkpoint().ledger.steps
    assert saved == fleet.run.summary()["steps"] >= 500
    fleet.start("learner", *job_arguments())
    assert fleet.until(lambda status: status["steps"] > saved + 500)["lost_steps"] == 0
    assert (fleet.run.config()["actors"], fleet.run.config()["window_steps"]) == (4, 100)


@pytest.mark.parametrize("copied", [False, pytest.param(True, marks=pytest.mark.full)], ids=["same directory", "copy"])
def test_a_second_learner_fences_out_the_first(fleet, copied):
    first = under_way(fleet)
    if copied:
        shutil.copytree(fleet.run.path, fleet.folder / "copy")
    else:  # One that cannot start must leave the first alone.
        assert fleet.start("learner2", *job_arguments(window_steps=1)).wait(120) == 2
        assert fleet.advance()["epoch"] == first["epoch"]
    fleet.start("learner2", *job_arguments(), *["--out", "copy"] * copied)
    assert fleet.wait("learner") == 1
    assert "another learner has taken over this run" in fleet.log("learner")

    fleet.start("actor2", "--learner", fleet.address("learner2"))
    second = fleet.until(lambda status: status["steps"] > first["steps"] + 2000, "learner2")
    assert (second["epoch"] > first["epoch"], second["lost_steps"]) == (True, 0)
    assert fleet.run.summary() is None  # The first wrote nothing on its way out.


def test_two_jobs_share_a_redis_and_a_replay_service(fleet):
    fleet.start("redis"), fleet.start("replay")
    for name, factor in (("", 1), ("2", 100)):
        wrappers = f"[probes:Doubled: {{factor: {factor}}}, probes:Paced: {{seconds: 0.001}}]"
        job = job_arguments("probes:BothFlags-v0", steps=2000, wrappers=wrappers)
        fleet.start(f"learner{name}", *job, "--out", f"run{name}")
        fleet.start(f"actor{name}", "--learner", fleet.address(f"learner{name}"))
    assert (fleet.wait("learner"), fleet.wait("learner2")) == (0, 0)
    for name, factor in (("run", 1), ("run2", 100)):
        assert [episode.rewards[0] for episode in qflock.episodes(fleet.folder / name)] == [factor] * 2000


def test_a_redis_that_may_evict_is_refused_at_the_start_and_later(fleet):
    under_way(fleet)
    fleet.redis.config_set("maxmemory-policy", "allkeys-lru")
    assert fleet.wait("learner") == 1
    assert "may evict experience: its maxmemory-policy is allkeys-lru" in fleet.log("learner")
    fleet.stop("replay")
    assert fleet.restart("replay").wait(60) == 1
    assert "Set it to noeviction" in fleet.log("replay").splitlines()[-1]


def test_a_full_redis_ends_the_run_in_words_and_loses_nothing(fleet):
    under_way(fleet)
    fleet.redis.config_set("maxmemory", 1)
    assert fleet.wait("learner") == 1
    assert "is out of memory. Raise its maxmemory" in fleet.log("learner")
    fleet.redis.config_set("maxmemory", 0)
    fleet.restart("learner")
    assert fleet.advance()["lost_steps"] == 0


@pytest.mark.parametrize(
    "damage", ["garbage", *(pytest.param(kind, marks=pytest.mark.full) for kind in ("gap", "misfit"))]
)
def test_a_faulty_entry_in_redis_is_passed_over(fleet, damage):
    under_way(fleet)
    log, state = (f"qflock:{{{fleet.run.identity()[0]}}}:{key}" for key in ("log", "state"))
    chunk = codec.decode(fleet.redis.xrevrange(log, count=1)[0][1][b"chunk"])
    chunk = replace(chunk, subscription=chunk.subscription + 7, rows=Rows.join([chunk.rows]))
    chunk.rows.events["action"] = 1 << 30
    script = "local n = redis.call('HINCRBY', KEYS[2], 'number', 1)"
    script += " redis.call('XADD', KEYS[1], '1-' .. n, 'chunk', ARGV[1])" * (damage != "gap")
    fleet.redis.eval(script, 2, log, state, codec.encode(chunk) if damage == "misfit" else b"garbage")
    fleet.until(lambda status: status["epoch"] == 2)
    assert "The replay log is faulty at entry 1-" in fleet.log("learner")
    fleet.stop("learner"), fleet.restart("learner")
    assert fleet.advance()["epoch"] == 3


def test_a_damaged_checkpoint_loses_nothing_that_redis_holds(fleet):
    under_way(fleet, **{"checkpoint.every_seconds": 600})
    fleet.stop("replay")
    assert fleet.until(lambda status: status["bottleneck"] == "outage")["waiting_for"].startswith("the replay service")
    fleet.restart("replay")
    fleet.until(lambda status: status["epoch"] > 1)
    furthest = fleet.advance()["steps"]
    fleet.stop("learner")
    max(fleet.run.checkpoint_folder.glob("*.safetensors")).write_bytes(b"")
    fleet.restart("learner")
    assert fleet.until(lambda status: status["steps"] > furthest + 100)["lost_steps"] == 0
    assert "is damaged" in fleet.log("learner")


@pytest.mark.full
def test_an_error_while_the_learner_is_away_does_not_end_its_next_start(fleet):
    shape = {"envs_per_actor": 1, "chunk_length": 290, "pause": 0.008}  # Its first credit reaches past the error.
    job = job_arguments("probes:Flaky-v0", env_kwargs=f"{{folder: {fleet.folder}, times: 1}}", **shape)
    fleet.start("redis"), fleet.start("replay"), fleet.start("learner", *job)
    fleet.until(lambda status: status["epoch"])
    fleet.start("actor")
    fleet.until(lambda status: status["steps"])
    fleet.processes["learner"].send_signal(signal.SIGSTOP)
    eventually(lambda: "Telling the learner" in fleet.log("actor"))
    fleet.stop("learner"), fleet.restart("learner")
    fleet.until(lambda status: status["steps"] > 500)


@pytest.mark.parametrize("algo", ["mc-control", pytest.param("dqn", marks=pytest.mark.full)])
def test_episodes_carry_on_through_a_fault_of_another_role(fleet, algo):
    limit = {"max_episode_steps": 1000, "envs_per_actor": 1, "pause": 0.002}
    under_way(fleet, env="probes:Endless-v0", algo=algo, **limit)
    while fleet.advance(100)["epoch"] < 3:
        fleet.redis.flushall()
    assert fleet.until(lambda status: status["episodes"] and status["updates"])["episode_return"] == 1000
    fleet.stop("learner", signal.SIGTERM)
    chunks = list(fleet.run.chunks(fleet.run.latest_checkpoint().segments))
    begins = [bool(chunk.rows.events["first"][0]) for chunk in chunks if chunk.sequence == 0]
    assert (begins[0], sum(begins)) == (True, 1)
    assert len(begins) >= 3


def test_without_redis_a_new_replay_service_costs_only_the_steps_in_flight(fleet):
    fleet.start("replay", "--redis", ""), fleet.start("actor")
    fleet.start("learner", *job_arguments())
    before = fleet.advance()
    fleet.stop("replay"), fleet.restart("replay")
    after = fleet.until(lambda status: status["epoch"] > 1 and status["steps"] > before["steps"] + 500)
    assert 0 < after["lost_steps"] <= 32


def test_actors_come_and_go_and_ray_actors_are_replaced(fleet):
    under_way(fleet)
    fleet.start("actors", "--actors", 2)
    fleet.until(lambda status: status["actors"] == 3)
    assert fleet.stop("actor", signal.SIGTERM) == 0
    fleet.until(lambda status: status["actors"] == 2)
    for worker in fleet.family("actors"):
        if worker.name().startswith("ray::RayActor"):
            worker.kill()
    fleet.until(lambda status: status["actors"] == 0)
    fleet.until(lambda status: status["actors"] == 2)
    assert (fleet.advance()["lost_steps"], fleet.status()["epoch"]) == (0, 1)
    fleet.close()
    eventually(lambda: not survivors(fleet.folder), 15)


def test_an_actor_that_cannot_do_the_job_says_why_and_the_run_goes_on(fleet):
    under_way(fleet, env="probes:Fussy-v0")
    fleet.start("actor-unlicensed", env={"NO_LICENCE": "1"})
    other_version = "import qflock; qflock.__version__ = '0.0.1'; from qflock.cli.main import app; app()"
    fleet.start("actor-old", program=(sys.executable, "-c", other_version))
    fleet.start("actor-bare", env={"PYTHONPATH": ""})
    fleet.start("actor-stranger", env={"QFLOCK_TOKEN": "x" * 32})
    for role, cause in [("old", "runs qflock '0.0.1'"), ("bare", "probes"), ("stranger", "token is missing or wrong")]:
        assert fleet.wait(f"actor-{role}") == 2
        assert cause in fleet.log(f"actor-{role}")
    assert (fleet.wait("actor-unlicensed"), "no licence" in fleet.log("actor-unlicensed")) == (1, True)
    assert fleet.advance()["actors"] == 1


def test_an_environments_traceback_reaches_the_learner_and_the_actor_lives_on(fleet):
    fleet.start("redis"), fleet.start("replay"), fleet.start("actor")
    assert fleet.start("learner", *job_arguments("probes:Faulty-v0", env_kwargs="{fault: raise}")).wait(120) == 1
    assert "the gearbox seized" in json.dumps(fleet.run.summary())
    assert fleet.start("learner", *job_arguments(steps=200), "--out", "next").wait(120) == 0
