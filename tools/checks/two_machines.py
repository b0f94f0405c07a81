"""Two network namespaces with a veth pair between them, which MPI takes for two machines. It needs root."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

ADDRESSES, INTERFACE = ("192.0.2.1", "192.0.2.2"), "link0"  # the namespaces have no other network


def _run(command: str) -> str:
    return subprocess.run(command.split(), stdout=subprocess.PIPE, text=True, check=True).stdout


def _wait_until_up(namespace: str) -> None:
    """The kernel takes up to a second to say so, and until then MPI does not see the interface."""
    for _ in range(100):
        if json.loads(_run(f"ip -n {namespace} -json link show {INTERFACE}"))[0]["operstate"] == "UP":
            return
        time.sleep(0.05)
    raise TimeoutError(f"{INTERFACE} did not come up in {namespace}")


class Link(NamedTuple):
    launcher: list[str]  # starts a rank on each side
    first_namespace: str

    def bytes_sent(self) -> int:
        """From the first side, with the headers of TCP."""
        (link,) = json.loads(_run(f"ip -n {self.first_namespace} -json -stats link show {INTERFACE}"))
        return int(link["stats64"]["tx"]["bytes"])


@contextmanager
def two_machines(megabits: int = 0) -> Iterator[Link]:
    """The link is as fast as the kernel, or so many megabits a second."""
    first, second = names = [f"cntklite-{os.getpid()}-{side}" for side in (0, 1)]
    with ExitStack() as stack:
        for name in names:
            _run(f"ip netns add {name}")
            stack.callback(_run, f"ip netns delete {name}")
        _run(f"ip link add {INTERFACE} netns {first} type veth peer name {INTERFACE} netns {second}")
        for name, address in zip(names, ADDRESSES, strict=True):
            _run(f"ip -n {name} address add {address}/24 dev {INTERFACE}")
            for interface in ("lo", INTERFACE):
                _run(f"ip -n {name} link set {interface} up")
            if megabits:
                _run(f"tc -n {name} qdisc add dev {INTERFACE} root tbf rate {megabits}mbit burst 128kb latency 50ms")
        for name in names:
            _wait_until_up(name)
        # It stands in for ssh, which mpiexec needs only for the second machine.
        remote_shell = Path(stack.enter_context(tempfile.TemporaryDirectory()), "remote-shell")
        remote_shell.write_text(f'#!/bin/sh\nshift\nexec ip netns exec {second} sh -c "$*"\n')
        remote_shell.chmod(0o755)
        options = f"-launcher rsh -hosts {','.join(ADDRESSES)} -iface {INTERFACE} -n 2".split()
        # MPICH's transport would otherwise find out that the two can share memory.
        options += f"-genv UCX_TLS tcp -genv UCX_NET_DEVICES {INTERFACE}".split()
        mpiexec = str(Path(sys.executable).with_name("mpiexec"))
        yield Link(["ip", "netns", "exec", first, mpiexec, "-launcher-exec", str(remote_shell), *options], first)
