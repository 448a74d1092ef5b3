from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SubscribeRequest(_message.Message):
    __slots__ = ("qflock_version",)
    QFLOCK_VERSION_FIELD_NUMBER: _ClassVar[int]
    qflock_version: str
    def __init__(self, qflock_version: _Optional[str] = ...) -> None: ...

class SubscribeResponse(_message.Message):
    __slots__ = ("assignment", "weights", "grant")
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    GRANT_FIELD_NUMBER: _ClassVar[int]
    assignment: Assignment
    weights: Weights
    grant: Grant
    def __init__(self, assignment: _Optional[_Union[Assignment, _Mapping]] = ..., weights: _Optional[_Union[Weights, _Mapping]] = ..., grant: _Optional[_Union[Grant, _Mapping]] = ...) -> None: ...

class Assignment(_message.Message):
    __slots__ = ("run", "subscription", "job")
    RUN_FIELD_NUMBER: _ClassVar[int]
    SUBSCRIPTION_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    run: str
    subscription: int
    job: str
    def __init__(self, run: _Optional[str] = ..., subscription: _Optional[int] = ..., job: _Optional[str] = ...) -> None: ...

class Weights(_message.Message):
    __slots__ = ("version", "safetensors")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SAFETENSORS_FIELD_NUMBER: _ClassVar[int]
    version: int
    safetensors: bytes
    def __init__(self, version: _Optional[int] = ..., safetensors: _Optional[bytes] = ...) -> None: ...

class Grant(_message.Message):
    __slots__ = ("position", "steps", "episodes")
    POSITION_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    position: int
    steps: int
    episodes: int
    def __init__(self, position: _Optional[int] = ..., steps: _Optional[int] = ..., episodes: _Optional[int] = ...) -> None: ...

class FailRequest(_message.Message):
    __slots__ = ("cause",)
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    cause: str
    def __init__(self, cause: _Optional[str] = ...) -> None: ...

class FailResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
