"""Speaks to a replay service as a learner and its actors would."""

import uuid
from contextlib import closing, contextmanager

import grpc
import pytest

from qflock.access import Access
from qflock.experience import codec
from qflock.experience.chunk import subscription_id
from qflock.replay.server import ReplayServer
from qflock.rpc.address import Address
from qflock.rpc.client import REPLAY, Peer
from qflock.v1 import replay_pb2 as pb
from qflock.v1.replay_pb2_grpc import ReplayServiceStub
from support import small_chunk


@contextmanager
def replay_service(redis_url=None, access=None):
    """One in this process. Yields the `Peer` by which to call it."""
    access = access or Access().privately()
    with closing(ReplayServer(Address(), access, redis_url, Address())) as server:
        yield Peer(REPLAY, server.address(), access)


def refusal(call, *arguments):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments)
    return caught.value.code()


class LogClient:
    def __init__(self, channel):
        self.channel, self.stub, self.run = channel, ReplayServiceStub(channel), uuid.uuid4().hex

    def open(self, after_epoch=0, learner="one", first_epoch=0):
        request = pb.OpenRequest(run=self.run, after_epoch=after_epoch, learner=learner, first_epoch=first_epoch)
        opened = self.stub.Open(request)
        self.epoch = opened.epoch
        return opened.epoch, (opened.last.epoch, opened.last.number)

    def append(self, epoch, actor, sequence):
        data = codec.encode(small_chunk(subscription_id(epoch, actor), sequence))
        self.send(data)
        return data

    def send(self, *chunks):
        replies = self.stub.Append((pb.AppendRequest(run=self.run, chunk=data) for data in chunks), 30)
        assert len(list(replies)) == len(chunks)

    def seal(self, epoch, actor):
        self.stub.Seal(pb.SealRequest(run=self.run, subscription=subscription_id(epoch, actor)))

    def follow(self, epoch=0, number=0):
        request = pb.FollowRequest(run=self.run, after={"epoch": epoch, "number": number}, epoch=self.epoch)
        entries = (entry for batch in self.stub.Follow(request, 30) for entry in batch.entries)
        return ((e.position.epoch, e.position.number, e.chunk or e.sealed) for e in entries)

    def trim(self, epoch, *through):
        position = pb.Position(epoch=through[0], number=through[1])
        self.stub.Trim(pb.TrimRequest(run=self.run, epoch=epoch, through=position))

    def close(self, epoch):
        self.stub.Close(pb.CloseRequest(run=self.run, epoch=epoch))
