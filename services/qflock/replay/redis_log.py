"""The log as a Redis Stream for each run, with a hash beside it for the epoch and what was appended."""

import asyncio
import re
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import Any

import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, NoPermissionError, OutOfMemoryError

from qflock.access import secret
from qflock.errors import BadInput
from qflock.experience.chunk import Position, epoch_of
from qflock.replay.log import (
    KEEP_CLOSED_SECONDS,
    KEEP_IDLE_SECONDS,
    READ_ENTRIES,
    READ_SECONDS,
    Claim,
    Entry,
    Opened,
    Superseded,
    Unavailable,
    Unfit,
)

_GROUP_CHUNKS = 64

# In every script KEYS is the stream and the hash, ARGV[1] is an epoch, and -1 means superseded.
# The hash has the epoch, its last number and its learner, and each subscription's next sequence, or -1 once sealed.
# A script does not roll back, so the write that can fail comes first. Only that one is refused for lack of memory.
_KEEP = """
local function keep(seconds)
  redis.call('EXPIRE', KEYS[1], seconds)
  return redis.call('EXPIRE', KEYS[2], seconds)
end"""
_OPEN = f"""{_KEEP}
local old = redis.call('HMGET', KEYS[2], 'epoch', 'number', 'learner', 'first_epoch')
local epoch = math.max(tonumber(old[1] or 0), tonumber(ARGV[1])) + 1
local first, claimed = tonumber(old[4] or 0), tonumber(ARGV[3])
if old[3] ~= ARGV[2] then
  if 0 < claimed and claimed <= first then return -1 end
  first = claimed > 0 and claimed or epoch
end
redis.call('HSET', KEYS[2], 'epoch', epoch)
redis.call('DEL', KEYS[2])
redis.call('HSET', KEYS[2], 'epoch', epoch, 'number', 0, 'learner', ARGV[2], 'first_epoch', first)
keep({KEEP_IDLE_SECONDS})
local last = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
return {{epoch, last and last[1] or '0-0', (old[1] or 0) .. '-' .. (old[2] or 0)}}
"""
_FENCE = f"""{_KEEP}
local state = redis.call('HMGET', KEYS[2], 'epoch', 'number', 'closed')
if state[1] ~= ARGV[1] or state[3] then return -1 end"""
_WRITE = f"""{_FENCE}
local expected = tonumber(redis.call('HGET', KEYS[2], ARGV[2]) or 0)
local function add(field, content, mark)
  redis.call('XADD', KEYS[1], ARGV[1] .. '-' .. (state[2] + 1), field, content)
  redis.call('HSET', KEYS[2], 'number', state[2] + 1, ARGV[2], mark)
  return keep({KEEP_IDLE_SECONDS})
end"""
_APPEND = f"""{_WRITE}
if tonumber(ARGV[3]) > expected then return -1 end
if tonumber(ARGV[3]) < expected then return 0 end
return add('chunk', ARGV[4], expected + 1)"""
_SEAL = f"{_WRITE}\nreturn expected < 0 and 0 or add('sealed', ARGV[2], -1)"
_CONFIRM = f"{_FENCE}\nreturn 0"
_TRIM = f"{_FENCE}\nreturn redis.call('XTRIM', KEYS[1], 'MINID', ARGV[2])"
_CLOSE = f"{_FENCE}\nkeep({KEEP_CLOSED_SECONDS})\nreturn redis.call('HSET', KEYS[2], 'closed', 1)"


def _keys(run: str) -> list[str]:
    return [f"qflock:{{{run}}}:log", f"qflock:{{{run}}}:state"]


def _position(entry_id: bytes) -> Position:
    return Position(*map(int, entry_id.split(b"-")))


class RedisLog:
    def __init__(self, url: str) -> None:
        password = secret("QFLOCK_REDIS_PASSWORD")
        try:
            self._redis = redis.asyncio.from_url(
                url,
                password=password,
                protocol=2,
                socket_connect_timeout=3,
                socket_timeout=5,
                max_connections=1 << 16,  # One for each call under way; the default would turn some away.
                retry=Retry(NoBackoff(), 0),
            )
            self._redis.connection_pool.make_connection()  # It connects to nothing, but checks the URL's options.
        except (ValueError, TypeError, redis.RedisError):  # Its message may quote the password.
            raise BadInput("redis: expected a URL such as redis://localhost:6379") from None
        where = self._redis.connection_pool.connection_kwargs
        if re.match(r"rediss?://[^/?#]*[/?#].*@", url):  # Part of it would be taken for the host, and shown.
            raise BadInput("redis: the password has a /, ? or # in it; give it as QFLOCK_REDIS_PASSWORD")
        self._place = where.get("path") or f"{where.get('host', 'localhost')}:{where.get('port', 6379)}"
        self._open, self._seal, self._confirm, self._trim, self._close = map(
            self._redis.register_script, (_OPEN, _SEAL, _CONFIRM, _TRIM, _CLOSE)
        )
        self._waiting: list[tuple[tuple[Any, ...], asyncio.Future[int]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def check(self) -> dict[str, int]:
        with self._reaching():
            memory = await self._redis.info("memory")
        if (policy := memory.get("maxmemory_policy", "noeviction")) != "noeviction":
            raise Unfit(
                f"Redis at {self._place} may evict experience: its maxmemory-policy is {policy}. Set it to noeviction"
            )
        return {"used_bytes": memory["used_memory"], "max_bytes": memory.get("maxmemory", 0)}

    async def open(self, run: str, claim: Claim) -> Opened:
        await self.check()
        epoch, last, reached = await self._fenced(self._open, run, *claim)
        return Opened(epoch, _position(last), _position(reached))

    async def append(self, run: str, subscription: int, sequence: int, chunk: bytes) -> bool:
        """Chunks that come while others are being written go together, for one round trip and one sync."""
        reply = asyncio.get_running_loop().create_future()
        self._waiting.append(((*_keys(run), epoch_of(subscription), subscription, sequence, chunk), reply))
        if not self._writer or self._writer.done():
            self._writer = asyncio.create_task(self._write_waiting())
        return bool(await self._answer(reply))

    async def _write_waiting(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting[:_GROUP_CHUNKS], self._waiting[_GROUP_CHUNKS:]
            pipeline = self._redis.pipeline(transaction=False)
            for arguments, _ in group:
                pipeline.eval(_APPEND, 2, *arguments)
            try:
                results = await pipeline.execute(raise_on_error=False)
            except Exception as error:  # The rest would each wait as long for the same.
                group, self._waiting = group + self._waiting, []
                results = [error] * len(group)
            for (_, reply), result in zip(group, results, strict=True):
                if not reply.done():  # Its call may have been cancelled.
                    (reply.set_exception if isinstance(result, Exception) else reply.set_result)(result)

    async def seal(self, run: str, subscription: int) -> None:
        await self._fenced(self._seal, run, epoch_of(subscription), subscription)

    async def read(self, run: str, after: Position) -> list[Entry]:
        with self._reaching():
            streams: Any = await self._redis.xread(
                {_keys(run)[0]: f"{after.epoch}-{after.number}"}, READ_ENTRIES, int(1000 * READ_SECONDS)
            )
        return [
            Entry(_position(name), int(fields[b"sealed"]) if b"sealed" in fields else fields[b"chunk"])
            for _, entries in streams
            for name, fields in entries
        ]

    async def confirm(self, run: str, epoch: int) -> None:
        await self._fenced(self._confirm, run, epoch)

    async def trim(self, run: str, epoch: int, through: Position) -> None:
        await self._fenced(self._trim, run, epoch, f"{through.epoch}-{through.number + 1}")

    async def close(self, run: str, epoch: int) -> None:
        await self._fenced(self._close, run, epoch)

    async def _fenced(self, script: Any, run: str, *arguments: int | str | bytes) -> Any:
        return await self._answer(script(_keys(run), arguments))

    async def _answer(self, reply: Awaitable[Any]) -> Any:
        with self._reaching():
            result = await reply
        if result == -1:
            raise Superseded
        return result

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except OutOfMemoryError as error:
            raise Unfit(
                f"Redis at {self._place} is out of memory. Raise its maxmemory, or lower checkpoint.every_steps "
                "so that the log is trimmed sooner"
            ) from error
        except (AuthenticationError, NoPermissionError) as error:
            raise Unfit(
                f"Redis at {self._place} refuses the password (QFLOCK_REDIS_PASSWORD), or its user's rights: {error}"
            ) from error
        except (redis.RedisError, OSError) as error:
            raise Unavailable(f"cannot use Redis at {self._place}: {error}") from error
