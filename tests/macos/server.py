"""Runs a server's daemon, and plays every host behind it: they answer pings and UDP echo.

Two kernel devices on one Mac would not do, since each address would be local to both.

    server.py PQWG CONFIG
"""

import signal
import socket
import subprocess
import sys

ICMP, UDP, ECHO_PORT = 1, 17, b"\0\7"


def answer(packet):
    """Swapping two fields changes no checksum."""
    if packet[0] != 0x45:
        return None
    header, body = packet[:12] + packet[16:20] + packet[12:16], packet[20:]
    if packet[9] == UDP and body[2:4] == ECHO_PORT:
        return header + body[2:4] + body[:2] + body[4:]
    if packet[9] == ICMP and body[0] == 8:
        total = int.from_bytes(body[2:4], "big") + 0x0800
        return header + b"\0\0" + ((total & 0xFFFF) + (total >> 16)).to_bytes(2, "big") + body[4:]
    return None


pqwg, config = sys.argv[1:]
ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
for end in ours, theirs:
    for option in socket.SO_RCVBUF, socket.SO_SNDBUF:
        end.setsockopt(socket.SOL_SOCKET, option, 256 << 10)
device = theirs.fileno()
command = [pqwg, "daemon", "--foreground", "--tun-fd", str(device), "--config", config, "server"]
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
with subprocess.Popen(command, pass_fds=[device]) as daemon:
    try:
        while True:
            reply = answer(ours.recv(65535))
            if reply:
                ours.send(reply)
    finally:
        daemon.terminate()
