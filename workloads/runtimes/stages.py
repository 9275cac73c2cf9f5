"""Two threads in lockstep, which hand the GIL to each other, so that both `first` and `second` hold a round back.

The knobs and counts are those of shapes/knobs.h, and each round ends with the syscall `access`.
"""

import os
import sys
import threading
import time

faster = [0, 0]
counts = (0, 0)
barrier = threading.Barrier(2)


def first(steps):
    x = 1
    for _ in range(steps):
        x = (x * 31 + 1) % 251  # the body of first
    return x


class Follower:
    def second(self, steps):
        x = 1
        for _ in range(steps):
            x = (x * 31 + 1) % 251
        return x

    def run(self):
        while True:
            # `max` is native code between two Python frames.
            max([600 * (100 - faster[1])], key=self.second)
            barrier.wait()


def lead():
    global counts
    while os.access("/", os.R_OK):
        first(1500 * (100 - faster[0]))
        barrier.wait()
        counts = (counts[0] + 1, time.monotonic_ns())


for body in lead, Follower().run:
    threading.Thread(target=body, daemon=True).start()
print("ready", flush=True)
for line in sys.stdin:
    faster = [int(word) for word in line.split()] or faster
    print(*counts, 0, flush=True)
os._exit(0)
