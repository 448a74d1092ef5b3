"""`serve actor`: one plain process, or Ray actors on a loopback Ray of their own."""

import math
import os
from contextlib import ExitStack, closing
from functools import partial

from qflock.launch.child import ONE_THREAD
from qflock.launch.flock import start_flock
from qflock.launch.keeper import Keeper
from qflock.rpc.address import Address
from qflock.rpc.client import Peer
from qflock.rpc.server import Server


def serve_actor(learner: Peer, replay: Peer, ray_actors: int | None, listen: Address | None) -> None:
    """It ends only in an error or a signal."""
    with ExitStack() as stack:
        if listen:
            stack.enter_context(closing(Server(listen, learner.access))).set_ready(True)
        if ray_actors:
            flock = stack.enter_context(closing(Keeper(partial(start_flock, ray_actors))))
            flock.call("work", learner, replay, None, math.inf).result()
            return
        os.environ.update(ONE_THREAD | os.environ)  # Before the libraries that read them are imported.
        from qflock.actor.client import Client

        stack.enter_context(closing(Client(learner, replay))).serve()
