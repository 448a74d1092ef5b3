"""Whatever bytes are appended, the replay service keeps them whole or refuses them, and lives on."""

import random
import resource
from dataclasses import replace

import grpc
import psutil
import pytest
import zstandard

from log_client import LogClient
from qflock.experience import codec
from qflock.experience.chunk import subscription_id
from qflock.rpc.client import Peer
from qflock.v1 import chunk_pb2
from support import built, eventually, small_chunk

SPARE_BYTES = 1 << 30
EDGES = (0, 1, 2, 7, 255, 4097, 2**20, 2**31, 2**32 - 1)
Code = grpc.StatusCode


@pytest.fixture
def log(fleet):
    """A served replay service on Redis, which is then given little more memory than it has."""
    fleet.start("redis", "--appendonly", "no")
    service = psutil.Process(fleet.start("replay", env={"MALLOC_ARENA_MAX": "2"}).pid)
    with Peer("", fleet.address("replay"), fleet.access).channel() as channel:
        client = LogClient(channel)
        eventually(lambda: outcome(client.open) == Code.OK)
        service.rlimit(resource.RLIMIT_AS, (service.memory_info().vms + SPARE_BYTES,) * 2)
        yield client
        client.append(client.open()[0], 0, 0)
    assert "Error" not in fleet.log("replay").replace("Error 111", "")


def outcome(call, *arguments):
    try:
        call(*arguments)
    except grpc.RpcError as error:
        return error.code()
    return Code.OK


def append(log, data):
    """The deadline is there to fail a hang."""
    return outcome(log.send, data)


def scramble(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 8])):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 1, 1, 1, 4, len(data)])
        data[start:end] = rng.randbytes(rng.choice([0, *[len(data[start:end])] * 3, 5]))
    return bytes(data)


def mutate(data, rng):
    """In its bytes; in a field of its header; or in its rows, under a checksum that matches."""
    message, how = chunk_pb2.Chunk.FromString(data), rng.randrange(4)
    if how == 0:
        name = rng.choice(["format_version", "observation_bytes", "mask_bytes", "sequence", "lane_rows", "counters"])
        if name == "lane_rows":
            message.lane_rows[:] = rng.choices(EDGES, k=rng.randrange(4))
        elif name == "counters":
            message.counters.episode_returns.append(rng.choice([float("nan"), 1.0]))
        else:
            setattr(message, name, rng.choice(EDGES))
    elif how == 1:
        message.rows = zstandard.ZstdCompressor(write_checksum=True).compress(
            scramble(zstandard.decompress(message.rows), rng)
        )
    return message.SerializeToString() if how < 2 else scramble(data, rng)


@pytest.mark.parametrize("count", [3000, pytest.param(100_000, marks=pytest.mark.full)])
def test_mutated_chunks_are_kept_whole_or_refused(log, count):
    originals, rng, outcomes = [], random.Random(0), dict.fromkeys((Code.OK, Code.INVALID_ARGUMENT, Code.ABORTED), 0)
    for env in ("probes:Stamp-v0", "probes:Mask-v0", "CartPole-v1"):
        with built(env, algo="q-learning", features="raw", envs_per_actor=3) as (actor, method):
            actor.load(1, method.weights())
            originals += actor.collect(0, 30)
    for _ in range(count // 1000):
        (epoch, last), accepted = log.open(), {}
        for number in range(1000):
            original = replace(rng.choice(originals), subscription=subscription_id(epoch, number))
            outcomes[code := append(log, data := mutate(codec.encode(original), rng))] += 1
            if code == Code.OK:
                chunk = codec.decode(data)
                assert len(chunk.rows.observations) == len(chunk.rows.masks) == sum(chunk.lane_rows)
                accepted.setdefault((chunk.subscription, chunk.sequence), data)
        log.seal(epoch, 2**32 - 1)
        entries = iter(log.follow(*last).__next__, (epoch, len(accepted) + 1, subscription_id(epoch, 2**32 - 1)))
        assert [content for *_, content in entries] == list(accepted.values())
        log.trim(epoch, epoch, len(accepted))
    assert min(outcomes.values()) > count / 100, outcomes


def zeros(size, declared=True):
    squeezer, block = zstandard.ZstdCompressor(1).compressobj(size if declared else -1), bytes(1 << 24)
    parts = [squeezer.compress(block[: size - start]) for start in range(0, size, len(block))]
    return b"".join([*parts, squeezer.flush()])


def test_chunks_that_expand_to_gigabytes_are_refused(log):
    def chunk(**fields):
        message = chunk_pb2.Chunk.FromString(codec.encode(small_chunk(subscription_id(1, 0), 0)))
        for name in fields:
            message.ClearField(name)
        return message.SerializeToString() + chunk_pb2.Chunk(**fields).SerializeToString()

    rows, width = 1 << 10, (2 << 20) - 21
    bomb = zeros(rows * (width + 21))
    bombs = {
        "honest": chunk(rows=bomb, lane_rows=[rows], observation_bytes=width),
        "lying": chunk(rows=bomb),
        "silent": chunk(rows=zeros(2 << 30, declared=False)),
        "trailing": chunk(rows=zeros(50) + bomb),
        "masks": chunk(rows=zeros(250 << 20), lane_rows=[250], observation_bytes=4, mask_bytes=(1 << 20) - 24),
        "header": chunk() + b"\x4a\x85\x80\x80\x40" + b"\x12\x80\x80\x80\x40" + bytes(1 << 27),
    }
    assert {name: append(log, data) for name, data in bombs.items()} == dict.fromkeys(bombs, Code.INVALID_ARGUMENT)
    assert append(log, bytes(codec.MAX_ENCODED_BYTES + 1)) == Code.RESOURCE_EXHAUSTED
    assert append(log, chunk(rows=zeros(250 << 20), lane_rows=[250], observation_bytes=(1 << 20) - 21)) == Code.OK
