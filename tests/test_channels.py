"""One thread may close a channel while another is about to use it."""

import sys

import pytest

from redis_server import free_port
from support import command

LATE_CALLS = """
import sys
from qflock.access import Access
from qflock.rpc.address import Address
from qflock.rpc.client import Peer
from qflock.v1 import replay_pb2 as pb
from qflock.v1.replay_pb2_grpc import ReplayServiceStub

peer = Peer("", Address("127.0.0.1", int(sys.argv[1])), Access(sys.argv[2] or None))
used, unused = peer.channel(), peer.channel()
early = ReplayServiceStub(used)
used.close(), unused.close()
for stub in (early, ReplayServiceStub(unused)):
    for call, request in ((stub.Seal, pb.SealRequest()), (stub.Follow, pb.FollowRequest()), (stub.Append, iter(()))):
        try:
            next(call(request, 5))
        except ValueError as error:
            print(error)
"""


@pytest.mark.parametrize("token", ["", "t" * 32], ids=["no token", "token"])
def test_a_call_on_a_closed_channel_is_an_error_and_not_a_crash(tmp_path, token):
    done = command(free_port(), token, program=(sys.executable, "-c", LATE_CALLS), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert ["closed" in line for line in done.stdout.splitlines()] == [True] * 6, done.stdout
