"""The same tests for both logs, through a real gRPC server."""

import itertools
import uuid
from contextlib import closing

import grpc
import pytest
import redis

from qflock import rpc
from qflock.experience import codec
from qflock.experience.chunk import subscription_id
from qflock.replay.service import ReplayServer
from qflock.v1 import replay_pb2 as pb
from qflock.v1.replay_pb2_grpc import ReplayServiceStub
from support import small_chunk


class Client:
    def __init__(self, stub):
        self.stub, self.run = stub, uuid.uuid4().hex

    def open(self, after_epoch=0):
        opened = self.stub.Open(pb.OpenRequest(run=self.run, after_epoch=after_epoch))
        return opened.epoch, (opened.last.epoch, opened.last.number)

    def append(self, epoch, actor, sequence):
        data = codec.encode(small_chunk(subscription_id(epoch, actor), sequence))
        self.stub.Append(pb.AppendRequest(run=self.run, chunk=data))
        return data

    def follow(self, epoch=0, number=0):
        stream = self.stub.Follow(pb.FollowRequest(run=self.run, after={"epoch": epoch, "number": number}), 30)
        return ((e.position.epoch, e.position.number, e.chunk) for batch in stream for e in batch.entries)

    def trim(self, epoch, *through):
        position = pb.Position(epoch=through[0], number=through[1])
        self.stub.Trim(pb.TrimRequest(run=self.run, epoch=epoch, through=position))

    def close(self, epoch):
        self.stub.Close(pb.CloseRequest(run=self.run, epoch=epoch))


@pytest.fixture(params=["embedded", "redis"])
def log(request):
    url = request.getfixturevalue("redis_url") if request.param == "redis" else None
    with closing(ReplayServer(url, None)) as server, rpc.channel(server.address()) as channel:
        yield Client(ReplayServiceStub(channel))


def refusal(call, *arguments):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments)
    return caught.value.code()


def test_followers_get_every_chunk_in_order(log):
    assert log.open() == (1, (0, 0))
    early = log.follow()
    sent = [(1, n + 1, log.append(1, n % 2, n // 2)) for n in range(100)]
    assert list(itertools.islice(early, 100)) == sent
    assert list(itertools.islice(log.follow(1, 60), 40)) == sent[60:]


def test_a_repeated_chunk_is_kept_once(log):
    log.open()
    sent = [log.append(1, 0, sequence) for sequence in (0, 0, 1, 0, 1, 2)]
    assert list(itertools.islice(log.follow(), 3)) == [(1, 1, sent[0]), (1, 2, sent[2]), (1, 3, sent[5])]


def test_a_new_epoch_shuts_out_the_old_and_keeps_its_chunks(log):
    log.open()
    old = log.append(1, 0, 0)
    assert log.open() == (2, (1, 1))
    for stale in [(log.append, 1, 0, 1), (log.trim, 1, 1, 1), (log.close, 1)]:
        assert refusal(*stale) == grpc.StatusCode.ABORTED
    new = log.append(2, 0, 0)
    assert list(itertools.islice(log.follow(), 2)) == [(1, 1, old), (2, 1, new)]
    assert log.open(after_epoch=7) == (8, (2, 1))


def test_trimming_drops_entries_through_a_position(log):
    log.open()
    sent = [log.append(1, 0, sequence) for sequence in range(5)]
    log.trim(1, 1, 3)
    assert next(log.follow()) == (1, 4, sent[3])


def test_runs_do_not_see_each_other(log):
    other = Client(log.stub)
    log.open(), other.open()
    log.append(1, 0, 0)
    theirs = other.append(1, 0, 5)
    assert next(other.follow()) == (1, 1, theirs)


def test_a_damaged_chunk_is_refused_and_the_service_goes_on(log):
    log.open()
    damaged = codec.encode(small_chunk(subscription_id(1, 0), 0))[:-9]
    request = pb.AppendRequest(run=log.run, chunk=damaged)
    assert refusal(log.stub.Append, request) == grpc.StatusCode.INVALID_ARGUMENT
    sound = log.append(1, 0, 0)
    assert next(log.follow()) == (1, 1, sound)


@pytest.mark.parametrize("log", ["redis"], indirect=True)
def test_a_closed_log_expires_unless_it_is_opened_again(log, redis_url):
    log.open()
    log.append(1, 0, 0)
    with redis.from_url(redis_url) as client:
        keys = client.keys(f"*{log.run}*")
        log.close(1)
        assert [0 < client.ttl(key) <= 600 for key in keys] == [True, True]
        log.open()
        assert [client.ttl(key) for key in keys] == [-1, -1]
