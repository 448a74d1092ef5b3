"""Seeded faults against a served job on the Stamp environment, and an audit of what came through."""

import random
import shutil
import signal
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import redis

from fleet import job_arguments
from probes import Stamp
from qflock.experience import codec
from qflock.experience.chunk import Position, Rows, ends_episode
from support import QFLOCK, eventually

ACTORS = ("actor0", "actor1")
ROLES = ("redis", "replay", "learner", *ACTORS)
LINKS = (("actor0", "replay"), ("actor1", "learner"), ("learner", "replay"), ("replay", "redis"))
_CHUNKS_ON_CREDIT = 2


class Fault(NamedTuple):
    kind: str  # kill, freeze, cut (both ways), mute (the first cannot reach the second), wipe or flush
    roles: tuple[str, ...]


def draw(count, seed):
    """Rounds of (faults, seconds). One in five has two faults at once. The longest outlast every timeout."""
    rng = random.Random(seed)
    menu = [Fault(kind, (role,)) for kind in ("kill", "freeze") for role in ROLES]
    menu += [Fault("cut", link) for link in LINKS] + [Fault("mute", link[::way]) for link in LINKS for way in (1, -1)]
    menu += [Fault("flush", ("redis",)), Fault("wipe", ("redis",)), Fault("wipe", ("redis", "learner"))]
    while count > 0:
        first, second = rng.sample(menu, 2)
        faults = (first, second) if rng.random() < 0.2 and not {*first.roles} & {*second.roles} else (first,)
        count -= len(faults)
        yield faults, rng.choice([0.1, 0.5, 1, 3, 9])


class Tap:
    """Reads the Redis Stream beside the learner, and so sees every chunk that was acknowledged."""

    def __init__(self, fleet):
        self.entries, self.cursor, self.open = [], Position(), True
        self._redis, self._key = fleet.redis, f"qflock:{{{fleet.run.identity()[0]}}}:log"
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        while self.open:
            try:
                streams = self._redis.xread({self._key: "{}-{}".format(*self.cursor)}, block=200)
            except (redis.RedisError, OSError, ValueError):
                time.sleep(0.02)
                continue
            for name, fields in dict(streams).get(self._key.encode(), []):
                self.cursor = Position(*map(int, name.split(b"-")))
                self.entries.append((self.cursor, codec.decode(fields[b"chunk"]) if b"chunk" in fields else None))

    def all_at_work_since(self, index):
        """More chunks than an actor can have credit for, so the learner has trained on some of them."""
        counts = Counter(chunk.subscription for _, chunk in self.entries[index:] if chunk)
        epochs = Counter(name >> 32 for name, count in counts.items() if count > 2 * _CHUNKS_ON_CREDIT)
        return len(ACTORS) <= max(epochs.values(), default=0)


class Drill:
    def __init__(self, fleet, replay_program=(QFLOCK,), **settings):
        self.fleet = fleet
        self.job = job_arguments(**{"pause": 0.002, "actors": len(ACTORS), "checkpoint.every_seconds": 3} | settings)
        self.wipes = []  # for each, the cursor of the newest checkpoint and the last epoch in the log
        self.blind_wipes = 0  # when no learner was there to know what was in flight
        for role in ("redis", *ACTORS):
            fleet.start(role)
        fleet.start("replay", program=replay_program)
        fleet.start("learner", *self.job)
        eventually(fleet.run.metrics_file.exists)
        self.tap = Tap(fleet)
        self._recover()

    def inflict(self, faults, seconds):
        """Gives the seconds from the return of the parts until training goes on, with every actor."""
        self.blind_wipes += any(f.kind in ("wipe", "flush") for f in faults) and any(
            f.kind in ("wipe", "kill") and "learner" in f.roles for f in faults
        )
        undoing = [self._begin(fault) for fault in faults]
        time.sleep(seconds)
        for undo in undoing:
            undo()
        return self._recover()

    def scale(self, count):
        """Start or stop actors until so many are at work. Not for hosts of their own."""
        fleet = self.fleet
        live = [role for role, process in fleet.processes.items() if "actor" in role and process.poll() is None]
        for role in live[count:]:
            assert fleet.stop(role, signal.SIGTERM) == 0
        for number in range(len(live), count):
            fleet.start(f"actor{number}")
        fleet.until(lambda status: status["actors"] == count)

    def _recover(self):
        began, seen = time.monotonic(), len(self.tap.entries)

        def recovered():
            for role, process in self.fleet.processes.items():
                assert process.poll() is None, f"{role} ended by itself:\n{self.fleet.log(role)[-3000:]}"
            return self.tap.all_at_work_since(seen)

        eventually(recovered)
        return time.monotonic() - began

    def _begin(self, fault):
        fleet, (kind, roles) = self.fleet, fault
        if kind == "freeze":
            fleet.processes[roles[0]].send_signal(signal.SIGSTOP)
            return lambda: fleet.processes[roles[0]].send_signal(signal.SIGCONT)
        if kind in ("cut", "mute"):
            one, other = (fleet.hosts[role] for role in roles)
            ways = [(one, other), (other, one)][: 1 + (kind == "cut")]
            for sender, receiver in ways:
                sender.lose_packets_to(receiver)
            return lambda: [sender.reach(receiver) for sender, receiver in ways]
        if kind != "kill":
            self.wipes.append((self._checkpointed(), self.tap.cursor.epoch))
        if kind == "flush":
            fleet.redis.flushall()
            return lambda: None
        for role in roles:
            fleet.stop(role)
            fleet.hosts[role].set_listed(False)
        if kind == "wipe":
            shutil.rmtree(fleet.folder / "appendonlydir")
        return lambda: [fleet.restart(role) for role in roles]

    def _checkpointed(self):
        return self.fleet.run.latest_checkpoint().ledger.cursor

    def finish(self):
        """Restart the learner with a total that lies just ahead, and audit the finished run."""
        fleet = self.fleet
        status = fleet.stop("learner", signal.SIGTERM)
        assert status == 143, f"exit status {status}:\n{fleet.log('learner')}"
        total = fleet.run.latest_checkpoint().ledger.steps + 1000
        assert fleet.start("learner", *self.job, "--steps", total).wait(120) == 0, fleet.log("learner")
        with suppress(AssertionError):  # The audit then says what the tap has missed.
            eventually(lambda: self.tap.cursor >= self._checkpointed(), 5)
        self.tap.open = False
        return self._audit(total)

    def _audit(self, total):
        run, logged = self.fleet.run, [(position, chunk) for position, chunk in self.tap.entries if chunk]
        stored = list(run.chunks(run.latest_checkpoint().segments))
        kept, seen = Counter(map(_name, stored)), Counter(_name(chunk) for _, chunk in logged)
        missing = [(position, chunk) for position, chunk in logged if _name(chunk) not in kept]
        wiped = [
            any(cursor < position and position.epoch <= epoch for cursor, epoch in self.wipes)
            for position, _ in missing
        ]
        wiped_epochs = {epoch for _, epoch in self.wipes}
        return {
            "chunks": len(stored),
            "steps short of the total": total - sum(chunk.steps for chunk in stored),
            "duplicates in the log": seen.total() - len(seen),
            "duplicates in the run": kept.total() - len(kept),
            "chunks that the tap missed": sum(name[0] >> 32 not in wiped_epochs for name in kept.keys() - seen.keys()),
            "corrupt rows": _corrupt_rows(stored),
            "acknowledged chunks lost without a wipe": wiped.count(False),
            "steps lost in wipes": sum(chunk.steps for (_, chunk), gone in zip(missing, wiped, strict=True) if gone),
            "steps reported lost": run.summary()["lost_steps"],
            "steps that no learner could know of, at most": self.blind_wipes * run.config()["window_steps"],
        }


MUST_BE_ZERO = (
    "steps short of the total",
    "duplicates in the log",
    "duplicates in the run",
    "chunks that the tap missed",
    "corrupt rows",
    "acknowledged chunks lost without a wipe",
)


def breaches(audit):
    """The promises that the audit shows broken."""
    unreported = audit["steps lost in wipes"] - audit["steps reported lost"]
    hidden = unreported > audit["steps that no learner could know of, at most"]
    return [name for name in MUST_BE_ZERO if audit[name]] + ["losses not reported"] * hidden


def _name(chunk):
    return chunk.subscription, chunk.sequence


def _corrupt_rows(chunks):
    """Each lane, joined across its chunks, must be exactly what a Stamp does. It may begin in mid-episode."""
    lanes = {}
    for chunk in chunks:
        for lane, rows in enumerate(chunk.lanes()):
            lanes.setdefault((chunk.subscription, lane), []).append(rows)
    wrong = 0
    for observations, events, _ in map(Rows.join, lanes.values()):
        name, episode, step, action = np.ascontiguousarray(observations).view(np.int64)[:, :4].T
        first, over = events["first"], step == np.take(Stamp.LENGTHS, episode % 4)
        right = (name == name[:1]) & (first == (step == 0)) & (action == events["action"])
        right &= (events["reward"] == Stamp.reward(episode, step) * ~first) & (ends_episode(events) == over)
        right &= events["terminated"] == (over & Stamp.terminates(episode))
        right[1:] &= (episode[1:] == episode[:-1] + first[1:]) & (first[1:] | (step[1:] == step[:-1] + 1))
        wrong += int(np.count_nonzero(~right))
    return wrong
