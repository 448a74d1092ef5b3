import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from qflock.experience import codec
from qflock.experience.chunk import EVENT, Chunk, Counters, Rows
from qflock.v1 import chunk_pb2
from support import small_chunk


@st.composite
def chunks(draw):
    lane_rows = np.array(draw(st.lists(st.integers(0, 5), min_size=1, max_size=4).filter(any)))
    count, rng = lane_rows.sum(), np.random.default_rng(draw(st.integers(0, 2**32)))
    events = np.zeros(count, EVENT)
    for name in EVENT.names:
        events[name] = rng.random(count) < 0.5 if EVENT[name].kind == "b" else rng.random(count) * 1000
    observations = rng.integers(256, size=(count, draw(st.integers(1, 40))), dtype=np.uint8)
    masks = rng.random((count, draw(st.integers(1, 20)))) < 0.5
    numbers = draw(st.tuples(*[st.integers(0, 2**64 - 1)] * 3))
    counters = Counters(rng.normal(size=2).tolist(), [3, 4], *rng.random(3))
    return Chunk(*numbers, lane_rows, Rows(observations, events, masks), counters)


@given(chunks())
def test_a_chunk_survives_the_round_trip(chunk):
    back, actions = codec.decode(codec.encode(chunk)), chunk.rows.masks.shape[1]
    for name in ("subscription", "sequence", "weights_version", "counters", "steps"):
        assert getattr(back, name) == getattr(chunk, name)
    assert np.array_equal(back.lane_rows, chunk.lane_rows)
    assert np.array_equal(back.rows.observations, chunk.rows.observations)
    assert np.array_equal(back.rows.events, chunk.rows.events)
    assert np.array_equal(back.rows.masks[:, :actions], chunk.rows.masks)
    assert not back.rows.masks[:, actions:].any()


@given(chunks(), st.data())
def test_damage_is_refused_or_leaves_the_rows_as_they_were(chunk, data):
    damaged = bytearray(codec.encode(chunk))
    place = data.draw(st.integers(0, len(damaged) - 1))
    if data.draw(st.booleans()):
        damaged[place] ^= data.draw(st.integers(1, 255))
    else:
        del damaged[place:]
    try:
        back = codec.decode(bytes(damaged))
    except codec.BadChunk:
        return
    assert np.array_equal(back.rows.observations, chunk.rows.observations)
    assert np.array_equal(back.rows.events, chunk.rows.events)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "format 2"),
        ({"observation_bytes": 2**31}, "the limit is"),
        ({"rows": zstandard.compress(bytes(1 << 20))}, "size that its header gives"),
    ],
)
def test_a_false_header_is_refused(change, cause):
    message = chunk_pb2.Chunk.FromString(codec.encode(small_chunk(1, 0)))
    message.MergeFrom(chunk_pb2.Chunk(**change))
    with pytest.raises(codec.BadChunk, match=cause):
        codec.decode(message.SerializeToString())
