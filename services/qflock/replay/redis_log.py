"""The log as a Redis Stream for each run, with a hash beside it for the epoch and what was appended."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from qflock.errors import BadInput
from qflock.experience.chunk import Position, epoch_of
from qflock.replay.log import KEEP_CLOSED_SECONDS, READ_ENTRIES, READ_SECONDS, Superseded, Unavailable

# In every script KEYS is the stream and the hash, and ARGV[1] is an epoch.
_OPEN = """
local epoch = math.max(tonumber(redis.call('HGET', KEYS[2], 'epoch') or 0), tonumber(ARGV[1])) + 1
redis.call('HSET', KEYS[2], 'epoch', epoch, 'number', 0)
for _, name in ipairs(redis.call('HKEYS', KEYS[2])) do
  if name ~= 'epoch' and name ~= 'number' then redis.call('HDEL', KEYS[2], name) end
end
redis.call('PERSIST', KEYS[1])
redis.call('PERSIST', KEYS[2])
local last = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
return {epoch, last and last[1] or '0-0'}
"""
_FENCE = "if redis.call('HGET', KEYS[2], 'epoch') ~= ARGV[1] then return -1 end"
# A script does not roll back, so the write that can fail comes before the marks.
_APPEND = f"""{_FENCE}
if tonumber(ARGV[3]) < tonumber(redis.call('HGET', KEYS[2], ARGV[2]) or 0) then return 0 end
local number = redis.call('HGET', KEYS[2], 'number') + 1
redis.call('XADD', KEYS[1], ARGV[1] .. '-' .. number, 'chunk', ARGV[4])
redis.call('HSET', KEYS[2], 'number', number, ARGV[2], ARGV[3] + 1)
return 1
"""
_TRIM = f"""{_FENCE}
return redis.call('XTRIM', KEYS[1], 'MINID', ARGV[2])
"""
_CLOSE = f"""{_FENCE}
redis.call('EXPIRE', KEYS[1], ARGV[2])
return redis.call('EXPIRE', KEYS[2], ARGV[2])
"""


def _keys(run: str) -> list[str]:
    return [f"qflock:{{{run}}}:log", f"qflock:{{{run}}}:state"]


def _position(entry_id: bytes) -> Position:
    return Position(*map(int, entry_id.split(b"-")))


class RedisLog:
    def __init__(self, url: str) -> None:
        try:
            self._redis = redis.asyncio.from_url(
                url, protocol=2, socket_connect_timeout=3, socket_timeout=5, retry=Retry(NoBackoff(), 0)
            )
            self._redis.connection_pool.make_connection()  # It connects to nothing, but checks the URL's options.
        except (ValueError, TypeError):  # Its message may quote the password.
            raise BadInput("redis: expected a URL such as redis://localhost:6379") from None
        where = self._redis.connection_pool.connection_kwargs
        self._place = where.get("path") or f"{where.get('host', 'localhost')}:{where.get('port', 6379)}"
        self._open, self._append, self._trim, self._close = map(
            self._redis.register_script, (_OPEN, _APPEND, _TRIM, _CLOSE)
        )

    async def check(self) -> None:
        with self._reaching():
            await self._redis.ping()

    async def open(self, run: str, after_epoch: int) -> tuple[int, Position]:
        with self._reaching():
            epoch, last = await self._open(_keys(run), [after_epoch])
        return epoch, _position(last)

    async def append(self, run: str, subscription: int, sequence: int, chunk: bytes) -> bool:
        return bool(await self._fenced(self._append, run, epoch_of(subscription), subscription, sequence, chunk))

    async def read(self, run: str, after: Position) -> list[tuple[Position, bytes]]:
        with self._reaching():
            streams: Any = await self._redis.xread(
                {_keys(run)[0]: f"{after.epoch}-{after.number}"}, READ_ENTRIES, int(1000 * READ_SECONDS)
            )
        return [(_position(name), fields[b"chunk"]) for _, entries in streams for name, fields in entries]

    async def trim(self, run: str, epoch: int, through: Position) -> None:
        await self._fenced(self._trim, run, epoch, f"{through.epoch}-{through.number + 1}")

    async def close(self, run: str, epoch: int) -> None:
        await self._fenced(self._close, run, epoch, KEEP_CLOSED_SECONDS)

    async def _fenced(self, script: Any, run: str, epoch: int, *arguments: int | str | bytes) -> int:
        with self._reaching():
            result: int = await script(_keys(run), [epoch, *arguments])
        if result < 0:
            raise Superseded(epoch)
        return result

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise Unavailable(f"cannot use Redis at {self._place}: {error}") from error
