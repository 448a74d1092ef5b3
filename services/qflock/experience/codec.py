"""Chunks to bytes and back. The bytes are the `Chunk` message of protos/qflock/v1/chunk.proto."""

from dataclasses import asdict

import numpy as np
import zstandard
from google.protobuf.message import DecodeError

from qflock.experience.chunk import EVENT, Chunk, Counters, Rows
from qflock.v1 import chunk_pb2

FORMAT_VERSION = 1
MAX_CHUNK_BYTES = 256 << 20  # decompressed
MAX_HEADER_BYTES = 16 << 20  # all but the rows
MAX_ENCODED_BYTES = MAX_CHUNK_BYTES + MAX_HEADER_BYTES + (2 << 20)  # Rows that do not compress grow a little.
MAX_LANES = 4096


class BadChunk(ValueError):
    pass


def row_bytes(observation_bytes: int, actions: int) -> int:
    """What a row counts towards the limit. In memory its mask has a byte for each action."""
    return observation_bytes + EVENT.itemsize + actions


def encode(chunk: Chunk) -> bytes:
    observations, events, masks = chunk.rows
    bits = np.packbits(masks, axis=1)
    raw = b"".join(column.tobytes() for column in (observations, events, bits))
    return chunk_pb2.Chunk(
        format_version=FORMAT_VERSION,
        subscription=chunk.subscription,
        sequence=chunk.sequence,
        weights_version=chunk.weights_version,
        lane_rows=chunk.lane_rows.tolist(),
        observation_bytes=observations.shape[1],
        mask_bytes=bits.shape[1],
        rows=zstandard.ZstdCompressor(level=3, write_checksum=True).compress(raw),
        counters=asdict(chunk.counters),
    ).SerializeToString()


def decode(data: bytes) -> Chunk:
    """The chunk in `data`, whole, or else `BadChunk`."""
    try:
        if (
            len(data) > MAX_HEADER_BYTES
            and len(data) - len(chunk_pb2.RowsOnly.FromString(data).rows) > MAX_HEADER_BYTES
        ):
            raise BadChunk(f"the chunk's header is too large; the limit is {MAX_HEADER_BYTES:,} bytes")
        message = chunk_pb2.Chunk.FromString(data)
        rows = _decompress(message)
    except (DecodeError, zstandard.ZstdError) as error:
        raise BadChunk(f"the chunk is damaged: {error}") from error
    counters = message.counters
    return Chunk(
        message.subscription,
        message.sequence,
        message.weights_version,
        np.array(message.lane_rows, np.int64),
        rows,
        Counters(
            list(counters.episode_returns),
            list(counters.episode_lengths),
            counters.acting_seconds,
            counters.stepping_seconds,
            counters.waiting_seconds,
            list(counters.info_keys),
            list(counters.info_values),
        ),
    )


def _decompress(message: chunk_pb2.Chunk) -> Rows:
    if message.format_version != FORMAT_VERSION:
        raise BadChunk(f"the chunk has format {message.format_version}; this qflock reads {FORMAT_VERSION}")
    if len(message.lane_rows) > MAX_LANES:
        raise BadChunk(f"the chunk has {len(message.lane_rows):,} lanes; the limit is {MAX_LANES:,}")
    count = sum(message.lane_rows)
    widths = [message.observation_bytes, EVENT.itemsize, message.mask_bytes]
    size = count * sum(widths)
    if not count or not all(widths):
        raise BadChunk("the chunk is empty")
    if (expanded := count * row_bytes(message.observation_bytes, 8 * message.mask_bytes - 7)) > MAX_CHUNK_BYTES:
        raise BadChunk(f"the chunk expands to {expanded:,} bytes; the limit is {MAX_CHUNK_BYTES:,}")
    # zstandard trusts the size that a frame declares, so compare it before any memory is taken.
    if zstandard.frame_content_size(message.rows) != size:
        raise BadChunk("the chunk's rows do not have the size that its header gives")
    raw = np.frombuffer(zstandard.ZstdDecompressor().decompress(message.rows, allow_extra_data=False), np.uint8)
    observations, events, bits = np.split(raw, count * np.cumsum(widths[:2]))
    masks = np.unpackbits(bits.reshape(count, -1), axis=1).view(bool)
    return Rows(observations.reshape(count, -1), events.view(EVENT), masks)
