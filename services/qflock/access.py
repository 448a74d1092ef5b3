"""Who may call the services, and the secrets that say so. They come from the environment, or from files it names."""

import os
import re
import secrets
import ssl
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from qflock.errors import BadInput

_TOKEN = re.compile(r"[!-~]{16,1024}")


@dataclass(frozen=True)
class Access:
    token: str | None = field(default=None, repr=False)
    certificate: bytes | None = field(default=None, repr=False)
    key: bytes | None = field(default=None, repr=False)
    authority: bytes | None = field(default=None, repr=False)  # If absent, the public authorities are trusted.
    server_name: str | None = None  # If absent, a certificate must name the host that was dialled.

    @property
    def tls(self) -> bool:
        return bool(self.certificate or self.authority or self.server_name)

    def privately(self) -> Self:
        """With a new token, for processes that one command starts and can tell it to."""
        return replace(self, token=secrets.token_hex(32))

    @classmethod
    def from_environment(cls) -> Self:
        token = secret("QFLOCK_TOKEN")
        if token is not None and not _TOKEN.fullmatch(token):
            raise BadInput(
                "QFLOCK_TOKEN: expected 16 to 1024 ASCII characters without spaces; `openssl rand -hex 32` makes one"
            )
        certificate, key, authority = (_file(f"QFLOCK_TLS_{part}") for part in ("CERT", "KEY", "CA"))
        if bool(certificate) != bool(key):
            raise BadInput("QFLOCK_TLS_CERT and QFLOCK_TLS_KEY: set both, or neither")
        _check_certificates()
        return cls(token, certificate, key, authority, os.environ.get("QFLOCK_TLS_NAME") or None)


def secret(name: str) -> str | None:
    """The value of the variable, or of the file that `NAME_FILE` names."""
    typed, filed = os.environ.get(name), _file(f"{name}_FILE")
    if typed and filed:
        raise BadInput(f"{name} and {name}_FILE: set only one")
    return (filed.decode("utf-8-sig", "replace") if filed else typed or "").strip("\r\n") or None


def _file(variable: str) -> bytes | None:
    if not (path := os.environ.get(variable)):
        return None
    try:
        data = Path(path).read_bytes()
    except OSError as error:  # The path is not shown, since the secret itself may have been put in its place.
        raise BadInput(f"{variable}: cannot read the file that it names: {error.strerror}") from None
    if not data.strip():
        raise BadInput(f"{variable}: {path} is empty")
    return data


def _check_certificates() -> None:
    """gRPC would report these faults only as a port that cannot be bound, or a peer that cannot be reached."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        if certificate := os.environ.get("QFLOCK_TLS_CERT"):
            context.load_cert_chain(certificate, os.environ["QFLOCK_TLS_KEY"], password="")
    except ssl.SSLError:
        raise BadInput(
            "QFLOCK_TLS_CERT and QFLOCK_TLS_KEY: expected a PEM certificate, and its own key without a passphrase"
        ) from None
    try:
        if authority := os.environ.get("QFLOCK_TLS_CA"):
            context.load_verify_locations(authority)
    except ssl.SSLError:
        raise BadInput("QFLOCK_TLS_CA: expected PEM certificates") from None
