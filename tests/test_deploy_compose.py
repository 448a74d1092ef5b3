"""docker-compose.yml as Compose resolves it, and the linting of the protos. test_deploy_training.py runs it."""

from deploy_tools import compose, tool
from qflock.settings.reading import from_file
from qflock.settings.schema import validate
from support import ROOT


def test_only_the_dashboards_are_published_and_only_on_loopback():
    services = compose(GRAFANA_PORT="3001")
    ports = {(name, at["host_ip"], at["published"]) for name, each in services.items() for at in each.get("ports", [])}
    assert ports == {("grafana", "127.0.0.1", "3001"), ("prometheus", "127.0.0.1", "9090")}
    private = services["redis"]["networks"].keys()
    assert {name for name, each in services.items() if private & each.get("networks", {})} == {"redis", "replay"}


def test_secrets_come_only_from_files_that_setup_makes():
    services = compose()
    made = {volume["target"]: volume["source"] for volume in services.pop("setup")["volumes"]}
    files = set()
    for service in services.values():
        assert service["depends_on"]["setup"]["condition"] == "service_completed_successfully"
        mounted = {volume["target"]: volume["source"] for volume in service["volumes"]}
        for name, value in service.get("environment", {}).items():
            if "PASSWORD" in name or "TOKEN" in name:
                folder = value.removesuffix("/value")
                assert name.endswith("_FILE")
                assert mounted[folder] == made[folder]
                files.add(value)
    assert len(files) == 3


def test_what_is_mounted_from_the_clone_exists():
    volumes = [volume for service in compose().values() for volume in service["volumes"] if volume["type"] == "bind"]
    assert {volume["source"] for volume in volumes if volume["target"] == "/runs"} == {str(ROOT / "results")}
    assert all((ROOT / volume["source"]).exists() for volume in volumes if volume["target"] != "/runs")


def test_a_simulator_may_load_code_from_its_home():
    """Docker mounts a tmpfs noexec unless it is told otherwise."""
    services = compose()
    for role in ("learner", "actor"):
        (mount,) = services[role]["tmpfs"]
        assert "exec" in mount.removeprefix("/tmp:").split(",")


def test_adding_actors_does_not_depend_on_the_job():
    """Otherwise `up --scale actor=8 actor`, in a shell without QFLOCK_JOB, would restart what is running."""
    usual, other = compose(), compose(QFLOCK_JOB="cartpole", QFLOCK_RUN="again")
    assert [name for name in usual if usual[name] != other[name]] == ["learner"]
    assert list(usual["actor"]["depends_on"]) == ["setup"]
    assert not {"container_name", "ports"} & usual["actor"].keys()


def test_the_override_gives_a_gpu_to_the_learner_alone():
    usual, changed = compose(), compose("docker-compose.gpu.yml")
    assert [name for name in usual if usual[name] != changed[name]] == ["learner"]
    learner = changed["learner"]
    assert learner["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert learner["build"]["args"]["VARIANT"] == "cuda"
    assert learner["image"] != usual["learner"]["image"]


def test_the_jobs_are_valid_and_the_default_is_pong():
    jobs = {path.stem: validate(from_file(path)) for path in (ROOT / "deploy/jobs").glob("*.yaml")}
    default = jobs[compose()["learner"]["environment"]["JOB"]]
    assert (default.env, default.until_return) == ("PongNoFrameskip-v4", 18)


def test_the_protos_are_clean_under_buf(tmp_path):
    assert tool("buf", "lint", "protos", env={"HOME": str(tmp_path)}).stdout == ""
