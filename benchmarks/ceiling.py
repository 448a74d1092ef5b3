"""What each role can do with Pong on one core, and so which gives way first as actors are added.

The replay service is real, on Redis, under synthetic actors that each have a connection and send recorded chunks as
fast as they are taken. A follower checks that every chunk comes out once, and trims.
"""

import argparse
import asyncio
import itertools
import os
import time
from collections import Counter

import grpc
import psutil
import safetensors.numpy
from harness import QFLOCK, Fleet, built, machine, scratch_fleet
from workload import GAME

from qflock.experience import codec
from qflock.experience.chunk import Chunk, subscription_id
from qflock.rpc.options import KEEPALIVE, bearer
from qflock.v1 import chunk_pb2
from qflock.v1 import replay_pb2 as pb
from qflock.v1.replay_pb2_grpc import ReplayServiceStub

RUN = "ceiling"
STEPS, CHUNK_STEPS, ACTORS = 12_800, 128, 256


def time_actor_and_learner() -> list[Chunk]:
    """With the compact network. Gives the chunks."""
    settings = {"learner_threads": 1, "warmup_steps": STEPS, "device": "cpu", "exploration.decay_steps": 0}
    with built(GAME, network="compact", **settings) as (actor, method):
        actor.load(1, method.weights())
        began, size = time.process_time(), CHUNK_STEPS
        encoded = [codec.encode(chunk) for _ in range(STEPS // size) for chunk in actor.collect(STEPS, size)]
        print(f"An actor: {STEPS / (time.process_time() - began):,.0f} steps a CPU second")
        chunks = [codec.decode(data) for data in encoded]
        method.learn(chunks[0], 0)
        for name, start in (("without training", 0), ("with training", STEPS)):
            began = time.process_time()
            for number, data in enumerate(encoded, 1):
                method.learn(codec.decode(data), start + number * size)
            print(f"The learner, {name}: {STEPS / (time.process_time() - began):,.0f} steps a CPU second")
        weights = len(safetensors.numpy.save(method.weights()))
        print(f"Weights: {weights:,} bytes. A chunk of {size} steps: {sum(map(len, encoded)) // len(encoded):,} bytes")
    return chunks


async def load_replay(fleet: Fleet, chunks: list[Chunk], actors: int, seconds: float) -> float:
    """Gives the steps a second."""
    options, signed = [*KEEPALIVE, ("grpc.use_local_subchannel_pool", 1)], [bearer(fleet.access.token)]
    channels = [grpc.aio.insecure_channel(str(fleet.address("replay")), options) for _ in range(actors + 1)]
    learner, *senders = map(ReplayServiceStub, channels)
    await asyncio.wait_for(asyncio.gather(*(channel.channel_ready() for channel in channels)), 60)
    epoch = (await learner.Open(pb.OpenRequest(run=RUN, learner="one"), metadata=signed)).epoch
    recorded, sent, followed = [codec.encode(chunk) for chunk in chunks], Counter[int](), Counter[int]()

    async def send(number: int, stub: ReplayServiceStub) -> None:
        name, stream = subscription_id(epoch, number), stub.Append(metadata=signed)
        for data in itertools.cycle(recorded):
            if time.monotonic() > began + seconds:
                break
            # Of two values for a field, the later one counts. Sequence 0 is left out, and the first chunk has it.
            header = chunk_pb2.Chunk(subscription=name, sequence=sent[name]).SerializeToString()
            await stream.write(pb.AppendRequest(run=RUN, chunk=data + header))
            await stream.read()
            sent[name] += 1
        await stream.done_writing()

    async def follow() -> None:
        async for batch in learner.Follow(pb.FollowRequest(run=RUN, epoch=epoch), metadata=signed):
            for entry in batch.entries:
                chunk = chunk_pb2.Chunk.FromString(entry.chunk)
                assert chunk.sequence == followed[chunk.subscription]
                followed[chunk.subscription] += 1
                if entry.position.number % 1000 == 0:
                    await learner.Trim(pb.TrimRequest(run=RUN, epoch=epoch, through=entry.position), metadata=signed)

    def spent(role: str) -> float:
        return sum(psutil.Process(fleet.processes[role].pid).cpu_times()[:2])

    before, began = {role: spent(role) for role in ("replay", "redis")}, time.monotonic()
    following = asyncio.create_task(follow())
    await asyncio.gather(*itertools.starmap(send, enumerate(senders)))
    while followed != sent and not following.done() and time.monotonic() < began + seconds + 60:
        await asyncio.sleep(0.01)
    took, total = time.monotonic() - began, sent.total()
    assert followed == sent, following.exception() if following.done() else "the follower is a minute behind"
    following.cancel()
    print(f"{actors} actors, each with {min(sent.values())} to {max(sent.values())} chunks, all followed once")
    print(f"The replay service: {total / took:,.0f} chunks and {total * chunks[0].steps / took:,.0f} steps a second")
    for role, start in before.items():
        print(f"  {role}: {total * chunks[0].steps / (spent(role) - start):,.0f} steps a CPU second")
    await asyncio.gather(*(channel.close() for channel in channels))
    return total * chunks[0].steps / took


def replay_on_one_core(seconds: float) -> float:
    """Redis and the actors may run anywhere, that core included."""
    with built(GAME) as (actor, method):
        actor.load(1, method.weights())
        chunks = [chunk for _ in range(10) for chunk in actor.collect(0, CHUNK_STEPS)]
    with scratch_fleet() as fleet:
        fleet.start("redis")
        fleet.start("replay", program=("taskset", "--cpu-list", max(os.sched_getaffinity(0)), QFLOCK))
        return asyncio.run(load_replay(fleet, chunks, ACTORS, seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, default=ACTORS)
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    print(machine())
    with scratch_fleet() as fleet:
        fleet.start("redis"), fleet.start("replay")
        asyncio.run(load_replay(fleet, time_actor_and_learner(), options.actors, options.seconds))


if __name__ == "__main__":
    main()
