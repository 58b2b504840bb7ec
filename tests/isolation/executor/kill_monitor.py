"""Usage: kill_monitor.py SOCKET CALLS FRAME...

Sends the frames of a launch, and kills its monitor once that has made CALLS system calls.
Prints "killed", or "finished" if the monitor exited with fewer.
"""

import ctypes
import os
import signal
import socket
import struct
import sys

PTRACE_SYSCALL, PTRACE_SEIZE, PTRACE_INTERRUPT = 24, 0x4206, 0x4207
# Marks the stops at system calls, and kills the monitor if this program fails.
OPTIONS = 0x1 | 0x100000
AT_SYSTEM_CALL = signal.SIGTRAP | 0x80
libc = ctypes.CDLL(None, use_errno=True)


def ptrace(request: int, pid: int, data: int = 0) -> None:
    if libc.ptrace(*map(ctypes.c_long, (request, pid, 0, data))) != 0:
        raise OSError(ctypes.get_errno(), "ptrace")


def send(connection: socket.socket, frame: str) -> None:
    connection.sendall(struct.pack(">I", len(frame.encode())) + frame.encode())


def answering_process(connection: socket.socket) -> int:
    """It is the one that becomes the monitor."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    send(connection, '"describe"')
    _, [(_, _, credentials)], _, _ = connection.recvmsg(1 << 16, socket.CMSG_SPACE(12))
    return int(struct.unpack("iii", credentials)[0])


def kill_after(calls: int, monitor: int) -> str:
    # One stop on the way into each call, and one on the way out.
    stops, pending = 2 * calls, 0
    while stops > 0:
        ptrace(PTRACE_SYSCALL, monitor, pending)
        _, status = os.waitpid(monitor, 0)
        if not os.WIFSTOPPED(status):
            return "finished"
        at_call = os.WSTOPSIG(status) == AT_SYSTEM_CALL
        stops, pending = stops - at_call, 0 if at_call else os.WSTOPSIG(status)
    os.kill(monitor, signal.SIGKILL)
    os.waitpid(monitor, 0)
    return "killed"


def main(path: str, calls: str, *frames: str) -> None:
    os.chdir(os.path.dirname(path))
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.path.basename(path))
    monitor = answering_process(connection)
    ptrace(PTRACE_SEIZE, monitor, OPTIONS)
    ptrace(PTRACE_INTERRUPT, monitor)
    os.waitpid(monitor, 0)
    for frame in frames:
        send(connection, frame)
    # With nothing more to be asked, the monitor exits once it has tidied up.
    connection.shutdown(socket.SHUT_WR)
    print(kill_after(int(calls), monitor))


main(*sys.argv[1:])
