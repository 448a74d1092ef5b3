from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Chunk(_message.Message):
    __slots__ = ("format_version", "subscription", "sequence", "weights_version", "lane_rows", "observation_bytes", "mask_bytes", "rows", "counters")
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    SUBSCRIPTION_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_VERSION_FIELD_NUMBER: _ClassVar[int]
    LANE_ROWS_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_BYTES_FIELD_NUMBER: _ClassVar[int]
    MASK_BYTES_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COUNTERS_FIELD_NUMBER: _ClassVar[int]
    format_version: int
    subscription: int
    sequence: int
    weights_version: int
    lane_rows: _containers.RepeatedScalarFieldContainer[int]
    observation_bytes: int
    mask_bytes: int
    rows: bytes
    counters: Counters
    def __init__(self, format_version: _Optional[int] = ..., subscription: _Optional[int] = ..., sequence: _Optional[int] = ..., weights_version: _Optional[int] = ..., lane_rows: _Optional[_Iterable[int]] = ..., observation_bytes: _Optional[int] = ..., mask_bytes: _Optional[int] = ..., rows: _Optional[bytes] = ..., counters: _Optional[_Union[Counters, _Mapping]] = ...) -> None: ...

class RowsOnly(_message.Message):
    __slots__ = ("rows",)
    ROWS_FIELD_NUMBER: _ClassVar[int]
    rows: bytes
    def __init__(self, rows: _Optional[bytes] = ...) -> None: ...

class Counters(_message.Message):
    __slots__ = ("episode_returns", "episode_lengths", "acting_seconds", "stepping_seconds", "waiting_seconds", "info_keys", "info_values")
    EPISODE_RETURNS_FIELD_NUMBER: _ClassVar[int]
    EPISODE_LENGTHS_FIELD_NUMBER: _ClassVar[int]
    ACTING_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STEPPING_SECONDS_FIELD_NUMBER: _ClassVar[int]
    WAITING_SECONDS_FIELD_NUMBER: _ClassVar[int]
    INFO_KEYS_FIELD_NUMBER: _ClassVar[int]
    INFO_VALUES_FIELD_NUMBER: _ClassVar[int]
    episode_returns: _containers.RepeatedScalarFieldContainer[float]
    episode_lengths: _containers.RepeatedScalarFieldContainer[int]
    acting_seconds: float
    stepping_seconds: float
    waiting_seconds: float
    info_keys: _containers.RepeatedScalarFieldContainer[str]
    info_values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, episode_returns: _Optional[_Iterable[float]] = ..., episode_lengths: _Optional[_Iterable[int]] = ..., acting_seconds: _Optional[float] = ..., stepping_seconds: _Optional[float] = ..., waiting_seconds: _Optional[float] = ..., info_keys: _Optional[_Iterable[str]] = ..., info_values: _Optional[_Iterable[float]] = ...) -> None: ...
