"""Sends a megabyte to an address's UDP echo port, and fails unless all of it comes back.

    echo.py ADDRESS
"""

import os
import socket
import sys

with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
    udp.settimeout(20)
    udp.connect((sys.argv[1], 7))
    for _ in range(800):
        sent = os.urandom(1250)
        udp.send(sent)
        if udp.recv(2000) != sent:
            sys.exit("the echo differs")
