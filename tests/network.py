"""Hosts in network namespaces, joined by a bridge, with no route out. It needs root and iproute2."""

import ctypes
import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

needs_namespaces = pytest.mark.skipif(
    os.geteuid() != 0 and not os.environ.get("CI"), reason="only root can join network namespaces with a bridge"
)


class Host:
    """Its namespaces last as long as a process that ends with this one."""

    def __init__(self, stack, ip=None):
        self.ip, self.table = ip, None  # The file of names, which all the hosts share.
        holder = subprocess.Popen(["unshare", "--net", "--mount", "sh", "-c", "echo; exec cat"], stdin=-1, stdout=-1)
        self.pid = stack.enter_context(holder).pid
        assert holder.stdout.readline(), "cannot make a network namespace"

    def command(self, *arguments, cwd="/"):
        """The command line that runs a program here. The program keeps the process id."""
        return ["nsenter", f"--target={self.pid}", "--net", "--mount", f"--wdns={cwd}", *map(str, arguments)]

    def run(self, script):
        subprocess.run(self.command("sh", "-ec", script), check=True)

    @contextmanager
    def inside(self):
        """Sockets that this thread makes in the block belong to this host."""
        enter = ctypes.CDLL(None).setns
        with Path("/proc/thread-self/ns/net").open() as home, Path(f"/proc/{self.pid}/ns/net").open() as here:
            assert enter(here.fileno(), 0) == 0
            try:
                yield
            finally:
                enter(home.fileno(), 0)

    def set_listed(self, listed):
        """Whether its name resolves. A stopped container's does not."""
        with self.table.open("r+") as file:
            text = file.read().replace(f"{' #'[listed]}{self.ip} ", f"{'# '[listed]}{self.ip} ")
            file.seek(0)
            file.write(text)

    def lose_packets_to(self, other):
        """They go to a hardware address that nobody has, so the sender gets no error."""
        self.run(f"ip neighbour replace {other.ip} lladdr 02:00:00:00:00:00 dev eth0 nud permanent")

    def reach(self, other):
        self.run(f"ip neighbour delete {other.ip} dev eth0")


@contextmanager
def network(*names):
    """Yields a `Host` for each name. Each finds the others by those names."""
    with ExitStack() as stack:
        switch = Host(stack)
        switch.run("ip link add switch type bridge; ip link set switch up")
        hosts = {name: Host(stack, f"10.77.0.{number}") for number, name in enumerate(names, 1)}
        table = Path(stack.enter_context(tempfile.TemporaryDirectory()), "hosts")
        table.write_text("127.0.0.1 localhost\n" + "".join(f" {host.ip} {name}\n" for name, host in hosts.items()))
        for number, host in enumerate(hosts.values()):
            host.table = table
            switch.run(
                f"ip link add port{number} type veth peer name eth0 netns {host.pid};"
                f"ip link set port{number} master switch up"
            )
            host.run(
                f"ip link set lo up; ip address add {host.ip}/24 dev eth0; ip link set eth0 up;"
                f"mount --bind {table} /etc/hosts"
            )
        yield hosts
