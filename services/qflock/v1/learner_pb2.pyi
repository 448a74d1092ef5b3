from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class GetJobRequest(_message.Message):
    __slots__ = ("qflock_version",)
    QFLOCK_VERSION_FIELD_NUMBER: _ClassVar[int]
    qflock_version: str
    def __init__(self, qflock_version: _Optional[str] = ...) -> None: ...

class GetJobResponse(_message.Message):
    __slots__ = ("run", "digest", "job", "policies")
    class PoliciesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: GivenPolicy
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[GivenPolicy, _Mapping]] = ...) -> None: ...
    RUN_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    POLICIES_FIELD_NUMBER: _ClassVar[int]
    run: str
    digest: str
    job: str
    policies: _containers.MessageMap[str, GivenPolicy]
    def __init__(self, run: _Optional[str] = ..., digest: _Optional[str] = ..., job: _Optional[str] = ..., policies: _Optional[_Mapping[str, GivenPolicy]] = ...) -> None: ...

class GivenPolicy(_message.Message):
    __slots__ = ("job", "safetensors")
    JOB_FIELD_NUMBER: _ClassVar[int]
    SAFETENSORS_FIELD_NUMBER: _ClassVar[int]
    job: str
    safetensors: bytes
    def __init__(self, job: _Optional[str] = ..., safetensors: _Optional[bytes] = ...) -> None: ...

class SubscribeRequest(_message.Message):
    __slots__ = ("digest",)
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    digest: str
    def __init__(self, digest: _Optional[str] = ...) -> None: ...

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
    __slots__ = ("subscription",)
    SUBSCRIPTION_FIELD_NUMBER: _ClassVar[int]
    subscription: int
    def __init__(self, subscription: _Optional[int] = ...) -> None: ...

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
    __slots__ = ("digest", "cause", "environment")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    digest: str
    cause: str
    environment: bool
    def __init__(self, digest: _Optional[str] = ..., cause: _Optional[str] = ..., environment: _Optional[bool] = ...) -> None: ...

class FailResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetStatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetStatusResponse(_message.Message):
    __slots__ = ("status",)
    STATUS_FIELD_NUMBER: _ClassVar[int]
    status: str
    def __init__(self, status: _Optional[str] = ...) -> None: ...
