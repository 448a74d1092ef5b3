"""`qflock serve`, which runs one role a process, and the commands that ask after such a process."""

import json
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import qflock
from qflock.cli.common import (
    Algo,
    AsJson,
    Assignments,
    Preset,
    Seed,
    Steps,
    Target,
    Until,
    gathered,
    print_outcome,
    reporting,
)
from qflock.interrupts import Interrupted, Interrupts
from qflock.rpc.address import Address

if TYPE_CHECKING:
    from qflock.rpc.client import Peer

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Run one role. The roles start in any order, and find each other again after any fault.\n\n"
    "Secrets come from QFLOCK_TOKEN and QFLOCK_REDIS_PASSWORD, or their _FILE forms, and TLS from QFLOCK_TLS_CERT, "
    "_KEY and _CA; see docs/reliability.md.",
)

_LEARNER, _REPLAY = "127.0.0.1:7400", "127.0.0.1:7401"
Listen = Annotated[str, Option(metavar="HOST:PORT", help="Beyond loopback it needs a token.")]
Learner = Annotated[str, Option(metavar="HOST:PORT", envvar="QFLOCK_LEARNER", help="Where the learner is.")]
Replay = Annotated[str, Option(metavar="HOST:PORT", envvar="QFLOCK_REPLAY", help="Where the replay service is.")]
MetricsPort = Annotated[
    int | None, Option(metavar="PORT", min=1, max=65534, help="Serve Prometheus metrics here, on the host of --listen.")
]


@app.command()
def replay(
    listen: Listen = _REPLAY,
    redis: Annotated[
        str | None, Option(metavar="URL", envvar="QFLOCK_REDIS", help="Keep the log in this Redis, not in memory.")
    ] = None,
    metrics_port: MetricsPort = None,
) -> None:
    """Keep the log of experience, for any number of jobs."""
    with _until_stopped():
        from qflock.access import Access
        from qflock.replay.server import ReplayServer

        address = Address.parse("--listen", listen)
        metrics = address._replace(port=metrics_port or 0)
        with closing(ReplayServer(address, Access.from_environment(), redis, metrics, patient=True)) as server:
            logging.getLogger(__name__).info("Serving replay at %s, from %s.", address, "Redis" if redis else "memory")
            server.wait()


@app.command()
def learner(
    target: Target,
    out: Annotated[Path, Option(metavar="DIR", help="The run directory.")],
    listen: Listen = _LEARNER,
    replay: Replay = _REPLAY,
    algo: Algo = None,
    preset: Preset = None,
    steps: Steps = None,
    seed: Seed = None,
    until_return: Until = None,
    metrics_port: MetricsPort = None,
    assignments: Assignments = None,
) -> None:
    """Start a job, resume it if DIR holds it, or exit 0 if it is finished."""
    _log_with_times()
    with reporting(out), Interrupts().caught():
        numbers = {"steps": steps, "seed": seed, "until_return": until_return}
        settings = gathered(assignments, numbers, algo=algo, preset=preset, metrics_port=metrics_port)
        address, peer = Address.parse("--listen", listen), _peer("the replay service", "--replay", replay)
        from qflock.launch.served_learner import serve_learner

        print_outcome(serve_learner(target, settings, out, address, peer))


@app.command()
def actor(
    learner: Learner = _LEARNER,
    replay: Replay = _REPLAY,
    actors: Annotated[
        int | None, Option(metavar="K", min=1, max=1024, help="Ray actors. Without it, one process that needs no Ray.")
    ] = None,
    listen: Annotated[str | None, Option(metavar="HOST:PORT", help="Answer health checks here.")] = None,
) -> None:
    """Collect experience for whichever job the learner has, and idle between jobs."""
    with _until_stopped():
        peers = _peer("the learner", "--learner", learner), _peer("the replay service", "--replay", replay)
        from qflock.launch.served_actor import serve_actor

        serve_actor(*peers, actors, Address.parse("--listen", listen) if listen else None)


def health(
    address: Annotated[str, Argument(metavar="HOST:PORT", help="Where a role listens.")],
    ready: Annotated[bool, Option("--ready", help="Ask whether it can work, not just whether it lives.")] = False,
) -> None:
    """Exit 0 if a served role is healthy, by the standard gRPC health check."""
    with reporting(None):
        import grpc

        from qflock.rpc.client import is_serving

        peer = _peer("the service", "address", address)
        try:
            with peer.channel() as channel:
                serving = is_serving(channel, ready)
        except grpc.RpcError as error:
            raise qflock.RunFailed(f"{peer} does not answer: {error.details()}") from None
        if not serving:
            raise qflock.RunFailed(f"{peer} is alive, but not ready")
    print("serving")


def status(
    target: Annotated[
        str,
        Argument(metavar="DIR|HOST:PORT", envvar="QFLOCK_LEARNER", help="A run directory, or a served learner."),
    ] = _LEARNER,
    as_json: AsJson = False,
) -> None:
    """Show how a job is doing, and name its bottleneck."""
    from qflock.status import describe, of_directory, of_learner

    live = ":" in target and "/" not in target and not Path(target).exists()
    with reporting(None if live else Path(target)):
        found = of_learner(_peer("the learner", "address", target)) if live else of_directory(target)
    print(json.dumps(found) if as_json else describe(found))


def _peer(name: str, option: str, address: str) -> "Peer":
    from qflock.access import Access
    from qflock.rpc.client import Peer

    return Peer(name, Address.parse(option, address), Access.from_environment())


def _log_with_times() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("qflock").setLevel(logging.INFO)


@contextmanager
def _until_stopped() -> Iterator[None]:
    """For a role with no work of its own to finish, a signal is the normal end."""
    _log_with_times()
    with reporting(None), suppress(Interrupted), Interrupts().caught():
        yield
