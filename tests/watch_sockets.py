"""Runs a command in a new network namespace, and prints what it did there as JSON.

Start it under `unshare --net`. The namespace has only loopback, so nothing can leave; the kernel
counts each attempt as a packet with no route. With `--down`, even loopback has none.
"""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import psutil

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def unrouted():
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    counts = dict(zip(names, values, strict=True))
    if (six := Path("/proc/net/snmp6")).exists():
        counts |= dict(line.split() for line in six.read_text().splitlines())
    return int(counts["OutNoRoutes"]) + int(counts.get("Ip6OutNoRoutes", 0))


def main(*command):
    assert [name for name, stats in psutil.net_if_stats().items() if stats.isup] == [], "not a new namespace"
    if command[0] == "--down":
        command = command[1:]
    else:
        with socket.socket() as control:
            fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", IFF_UP))
    addresses = set()
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        while process.poll() is None:
            for connection in psutil.net_connections():
                addresses |= {end.ip for end in (connection.laddr, connection.raddr) if end}
            time.sleep(0.1)
    print(json.dumps({"status": process.returncode, "addresses": sorted(addresses), "unrouted": unrouted()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
