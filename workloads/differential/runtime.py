"""Threads, children, signals, exceptions and timed waits in CPython. The output does not depend on timing."""

import ctypes
import errno
import hashlib
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

# Python repeats a call that fails with EINTR, so the timed waits go straight to the C library.
libc = ctypes.CDLL(None, use_errno=True)


def outcome(result):
    return errno.errorcode[ctypes.get_errno()] if result < 0 else result


def timed_waits():
    buffer = ctypes.create_string_buffer(64)
    near, far = socket.socketpair()
    with near, far, select.epoll() as poller:
        near.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 100_000))
        return [
            outcome(libc.epoll_wait(poller.fileno(), buffer, 1, 100)),
            outcome(libc.recv(near.fileno(), buffer, 1, 0)),
        ]


def compute(seed):
    digest = hashlib.sha256()
    for number in range(20_000):
        try:
            digest.update(repr(sorted([seed, number % 7, 1000 // (number % 100)])).encode())
        except ZeroDivisionError:
            digest.update(b"!")
    return digest.hexdigest()


def children():
    scripts = ["echo child; exit 5", "kill -TERM $$", "sleep 0.05"]
    # With preexec_fn Python uses fork. Around vfork it blocks all signals, and a SIGCHLD that comes while it is blocked
    # interrupts the wait of another thread even with no profiler.
    results = [
        subprocess.run(["sh", "-c", script], check=False, capture_output=True, preexec_fn=os.getpid)
        for script in scripts
    ]
    return [(result.returncode, result.stdout) for result in results]


def own_signals():
    handled = []
    signal.signal(signal.SIGUSR1, lambda number, frame: handled.append(number))
    for _ in range(50):
        signal.raise_signal(signal.SIGUSR1)
    return len(handled)


def forked():
    pid = os.fork()
    if pid == 0:
        time.sleep(0.01)
        os._exit(len(compute(0)))
    return os.waitpid(pid, 0)[1]


print("ready", flush=True)
sys.stdin.readline()
for _ in range(int(sys.argv[1])):
    print("fork", forked())
    with ThreadPoolExecutor(4) as pool:
        waits, sums = pool.submit(timed_waits), pool.map(compute, range(3))
        print("children", children())
        print("waits", waits.result())
        print("sums", list(sums))
    print("signals", own_signals())
sys.exit(3)
