"""HOST:PORT."""

import ipaddress
import re
import socket
from typing import NamedTuple, Self

from qflock.errors import BadInput

LOOPBACK = "127.0.0.1"
_FORM = re.compile(r"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<name>[\w.-]+)):(?P<port>[0-9]{1,5})", re.ASCII)


class Address(NamedTuple):
    host: str = LOOPBACK
    port: int = 0  # A server then takes any that is free.

    @classmethod
    def parse(cls, option: str, text: str) -> Self:
        match = _FORM.fullmatch(text.strip())
        if not match or not 0 < int(match["port"]) < 65536:  # The text is not shown: it may be a URL with a password.
            raise BadInput(f"{option}: expected HOST:PORT, such as {LOOPBACK}:7400")
        return cls(match["v6"] or match["name"], int(match["port"]))

    def is_loopback(self) -> bool:
        try:
            found = socket.getaddrinfo(self.host, self.port)
        except (OSError, UnicodeError) as error:
            raise BadInput(f"cannot resolve {self.host}: {error}") from error
        return all(ipaddress.ip_address(place[0]).is_loopback for *_, place in found)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
