"""Tokens, TLS and passwords: who is let in, and that no secret gets out."""

import urllib.request
from contextlib import closing

import grpc
import psutil
import pytest
import trustme
from grpc_health.v1 import health_pb2

from fleet import job_arguments
from log_client import refusal, replay_service
from qflock import BadInput, RunFailed
from qflock.access import Access
from qflock.rpc.address import Address
from qflock.rpc.client import Peer, is_serving
from qflock.rpc.server import Server
from qflock.v1 import learner_pb2, replay_pb2
from redis_server import free_port
from support import command, eventually

TOKEN = "correct-horse-battery"


def calls(*modules):
    """The path of every RPC that these protos declare."""
    services = [service for module in (*modules, health_pb2) for service in module.DESCRIPTOR.services_by_name.values()]
    return [f"/{service.full_name}/{method.name}" for service in services for method in service.methods]


def first_answer(channel, path, metadata=(), request=b""):
    return next(channel.unary_stream(path)(request, 10, metadata))


@pytest.fixture
def certificates(tmp_path):
    """The variables that name a new authority, and its certificate for loopback."""
    authority = trustme.CA()
    server = authority.issue_cert("127.0.0.1", "localhost", "qflock")
    files = {"CA": authority.cert_pem, "CERT": server.cert_chain_pems[0], "KEY": server.private_key_pem}
    for name, pem in files.items():
        pem.write_to_path(tmp_path / f"{name}.pem")
    return {f"QFLOCK_TLS_{name}": str(tmp_path / f"{name}.pem") for name in files}


def test_every_rpc_refuses_a_missing_or_wrong_token(fleet):
    fleet.start("redis"), fleet.start("replay"), fleet.start("actor", "--listen", fleet.address("actor"))
    fleet.start("learner", *job_arguments())
    before, token = fleet.advance(), fleet.access.token
    wrong = ["", "Bearer ", token, f"Bearer {token[:-1]}", f"Bearer {token}x", f"Bearer {token.upper()}", "Bearer None"]
    paths = {"replay": calls(replay_pb2), "learner": calls(learner_pb2), "actor": calls()}
    assert sum(map(len, paths.values())) >= 16
    for role in paths:
        with grpc.insecure_channel(str(fleet.address(role))) as channel:
            for path in paths[role]:
                for metadata in [(), *([("authorization", text)] for text in wrong)]:
                    assert refusal(first_answer, channel, path, metadata) == grpc.StatusCode.UNAUTHENTICATED, path
            assert first_answer(channel, "/grpc.health.v1.Health/Check", [("authorization", f"Bearer {token}")])
    assert fleet.advance()["epoch"] == before["epoch"]


def test_the_servers_of_a_local_run_have_a_token_too(train):
    def ports():
        """Those of this process and its children, apart from the child that drives Ray."""
        own = [psutil.Process(), *(child for child in psutil.Process().children() if not child.children())]
        return {c.laddr.port for process in own for c in process.net_connections() if c.status == "LISTEN"}

    codes, before = [], ports()

    def knock(progress):
        for port in ports() - before:
            with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
                codes.append(refusal(first_answer, channel, "/grpc.health.v1.Health/Check"))
        progress.stop()

    train("probes:Loop-v0", algo="sarsa", actors=1, callback=knock)
    assert codes == [grpc.StatusCode.UNAUTHENTICATED] * 2


@pytest.mark.parametrize(
    "role", [["replay"], ["actor"], ["learner", "CartPole-v1", "--out", "run"]], ids=lambda r: r[0]
)
def test_a_server_does_not_listen_beyond_loopback_without_a_token(tmp_path, role):
    done = command("serve", *role, "--listen", f"0.0.0.0:{free_port()}", cwd=tmp_path, env={"QFLOCK_TOKEN": ""})
    assert (done.returncode, "it needs a token" in done.stderr) == (2, True), done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("host", "inside"),
    [("127.0.0.1", True), ("127.8.8.8", True), ("localhost", True), ("::1", True), ("::", False), ("0", False)],
)
def test_which_hosts_count_as_loopback(host, inside):
    assert Address(host, 1).is_loopback() == inside


def test_a_used_port_is_an_error():
    with closing(Server(Address(), Access())) as first, pytest.raises(RunFailed, match="it is in use"):
        Server(first.address, Access())


def test_a_whole_job_runs_over_tls_with_secrets_in_files_and_leaks_none(fleet, certificates):
    secrets = {name: fleet.environment.pop(name) for name in fleet.secrets}
    for name, secret in secrets.items():
        (fleet.folder / name).write_bytes(b"\xef\xbb\xbf" + secret.encode() + b"\r\n")
    fleet.environment |= certificates | {f"{name}_FILE": str(fleet.folder / name) for name in secrets}
    authority, certificate, key = certificates.values()
    tls = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    fleet.start("redis", "--port", 0, "--tls-port", fleet.address("redis").port, *tls)
    url, ports = f"rediss://{fleet.address('redis')}?ssl_ca_certs={authority}", [free_port(), free_port()]
    fleet.start("replay", "--redis", url, "--metrics-port", ports[0])
    fleet.start("learner", *job_arguments(), "--metrics-port", ports[1])
    fleet.start("actor")
    eventually(lambda: fleet.run.metrics_file.exists() and fleet.run.metrics())

    said = [urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read() for port in ports]
    assert b"qflock_redis_used_bytes" in said[0]
    assert b"qflock_lost_steps_total 0" in said[1]
    asked = command("status", fleet.address("learner"), "--json", cwd=fleet.folder, env=fleet.environment)
    assert '"actors": 1' in asked.stdout, asked.stderr
    fleet.stop("learner", 15)
    said += [asked.stdout.encode(), *(path.read_bytes() for path in fleet.folder.glob("*.log"))]
    said += [path.read_bytes() for path in fleet.run.path.rglob("*") if path.is_file()]
    assert [secret for secret in secrets.values() if secret.encode() in b"".join(said)] == []


def test_tls_turns_away_plain_text_and_clients_turn_away_strangers(certificates, monkeypatch):
    for name, value in (certificates | {"QFLOCK_TOKEN": TOKEN}).items():
        monkeypatch.setenv(name, value)
    access, authority = Access.from_environment(), Access.from_environment().authority
    clients = [
        (access, True),
        (Access(TOKEN, authority=authority, server_name="qflock"), True),
        (Access(TOKEN), False),
        (Access(TOKEN, authority=trustme.CA().cert_pem.bytes()), False),
        (Access(TOKEN, authority=authority, server_name="another"), False),
    ]
    with replay_service(access=access) as peer:
        for client, welcome in clients:
            with Peer("", peer.address, client).channel() as channel:
                if welcome:
                    assert is_serving(channel, ready=False)
                else:
                    assert refusal(is_serving, channel, False) == grpc.StatusCode.UNAVAILABLE
    assert TOKEN not in repr(peer)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"QFLOCK_TOKEN": "hunter2"}, "16 to 1024 ASCII characters"),
        ({"QFLOCK_TOKEN": "hunter2 hunter2 hunter2"}, "without spaces"),
        ({"QFLOCK_TOKEN_FILE": "hunter2"}, "cannot read the file"),
        ({"QFLOCK_TOKEN_FILE": "empty"}, "is empty"),
        ({"QFLOCK_TOKEN_FILE": "CA.pem", "QFLOCK_TOKEN": "hunter2" * 3}, "set only one"),
        ({"QFLOCK_TLS_CERT": "CERT.pem"}, "set both"),
        ({"QFLOCK_TLS_CERT": "CA.pem", "QFLOCK_TLS_KEY": "KEY.pem"}, "its own key"),
        ({"QFLOCK_TLS_CA": "KEY.pem"}, "expected PEM certificates"),
        ({"QFLOCK_TLS_CA": "CA.pem"}, "a server needs them"),
    ],
)
def test_a_bad_secret_is_named_and_not_shown(certificates, tmp_path, monkeypatch, variables, cause):
    (tmp_path / "empty").write_text("\n")
    monkeypatch.chdir(tmp_path)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BadInput, match=cause) as caught:
        Server(Address(), Access.from_environment())
    assert "hunter2" not in str(caught.value)


def test_a_wrong_redis_password_is_named_and_not_shown(fleet):
    fleet.start("redis")
    eventually(lambda: "Ready to accept" in fleet.log("redis"))
    assert fleet.start("replay", env={"QFLOCK_REDIS_PASSWORD": "hunter2"}).wait(60) == 1
    assert "refuses the password" in fleet.log("replay")
    assert "hunter2" not in fleet.log("replay")


@pytest.mark.parametrize("password", ["hunter2/x", "{}/hunter2", "{}#hunter2", "{}?hunter2", "[hunter2"])
def test_a_password_that_breaks_the_url_is_not_shown(password):
    port = free_port()
    with pytest.raises(BadInput) as caught, replay_service(f"redis://:{password.format(port)}@127.0.0.1:{port}"):
        pass
    assert "hunter2" not in str(caught.value)
    assert str(port) not in str(caught.value)


@pytest.mark.parametrize(
    "text",
    ["redis: redis://:hunter2@a\nredis: redis://:hunter2@b", "redis: 'redis://:hunter2@a", "redis: [a, :hunter2"],
)
def test_a_faulty_settings_file_is_not_quoted(train, tmp_path, text):
    (tmp_path / "job.yaml").write_text(f"env: CartPole-v1\n{text}\n")
    with pytest.raises(BadInput, match=r"job.yaml: line \d") as caught:
        train(tmp_path / "job.yaml")
    assert "hunter2" not in str(caught.value)
