from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Position(_message.Message):
    __slots__ = ("epoch", "number")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    number: int
    def __init__(self, epoch: _Optional[int] = ..., number: _Optional[int] = ...) -> None: ...

class OpenRequest(_message.Message):
    __slots__ = ("run", "after_epoch", "learner", "first_epoch")
    RUN_FIELD_NUMBER: _ClassVar[int]
    AFTER_EPOCH_FIELD_NUMBER: _ClassVar[int]
    LEARNER_FIELD_NUMBER: _ClassVar[int]
    FIRST_EPOCH_FIELD_NUMBER: _ClassVar[int]
    run: str
    after_epoch: int
    learner: str
    first_epoch: int
    def __init__(self, run: _Optional[str] = ..., after_epoch: _Optional[int] = ..., learner: _Optional[str] = ..., first_epoch: _Optional[int] = ...) -> None: ...

class OpenResponse(_message.Message):
    __slots__ = ("epoch", "last", "reached")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    REACHED_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    last: Position
    reached: Position
    def __init__(self, epoch: _Optional[int] = ..., last: _Optional[_Union[Position, _Mapping]] = ..., reached: _Optional[_Union[Position, _Mapping]] = ...) -> None: ...

class AppendRequest(_message.Message):
    __slots__ = ("run", "chunk")
    RUN_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    run: str
    chunk: bytes
    def __init__(self, run: _Optional[str] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class AppendResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SealRequest(_message.Message):
    __slots__ = ("run", "subscription")
    RUN_FIELD_NUMBER: _ClassVar[int]
    SUBSCRIPTION_FIELD_NUMBER: _ClassVar[int]
    run: str
    subscription: int
    def __init__(self, run: _Optional[str] = ..., subscription: _Optional[int] = ...) -> None: ...

class SealResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class FollowRequest(_message.Message):
    __slots__ = ("run", "after", "epoch")
    RUN_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    run: str
    after: Position
    epoch: int
    def __init__(self, run: _Optional[str] = ..., after: _Optional[_Union[Position, _Mapping]] = ..., epoch: _Optional[int] = ...) -> None: ...

class FollowResponse(_message.Message):
    __slots__ = ("entries",)
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[Entry]
    def __init__(self, entries: _Optional[_Iterable[_Union[Entry, _Mapping]]] = ...) -> None: ...

class Entry(_message.Message):
    __slots__ = ("position", "chunk", "sealed")
    POSITION_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    SEALED_FIELD_NUMBER: _ClassVar[int]
    position: Position
    chunk: bytes
    sealed: int
    def __init__(self, position: _Optional[_Union[Position, _Mapping]] = ..., chunk: _Optional[bytes] = ..., sealed: _Optional[int] = ...) -> None: ...

class TrimRequest(_message.Message):
    __slots__ = ("run", "epoch", "through")
    RUN_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    run: str
    epoch: int
    through: Position
    def __init__(self, run: _Optional[str] = ..., epoch: _Optional[int] = ..., through: _Optional[_Union[Position, _Mapping]] = ...) -> None: ...

class TrimResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CloseRequest(_message.Message):
    __slots__ = ("run", "epoch")
    RUN_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    run: str
    epoch: int
    def __init__(self, run: _Optional[str] = ..., epoch: _Optional[int] = ...) -> None: ...

class CloseResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
