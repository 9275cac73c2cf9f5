"""Finds the speedup of one function beyond which the program gains nothing more.

    pip install ./proto/python
    python3 proto/examples/level_off.py PID [FUNCTION] [--progress POINT]

Past that speedup something else is the bottleneck, so the gain is the same as at a speedup of 100%. The script measures
the gain at 100%, and then finds by bisection the smallest speedup that reaches nearly that gain.
"""

import argparse
import sys

import rprofd
from rprofd.v1 import profiler_pb2 as api

# The curve has levelled off where its gain reaches this share of the gain at a speedup of 100%.
LEVEL_SHARE = 0.9
# The bisection ends when the range of speedups is this many percentage points wide.
RESOLUTION_PERCENT = 7


def measure_gain(recording: rprofd.Recording, code: str, speedup: int, seconds: float) -> api.ExperimentResponse.Gain:
    gains = recording.experiment(code, speedup, seconds).gains
    if not gains:
        sys.exit("the program made too little progress; give more --seconds")
    gain = gains[0]
    print(f"{speedup:3}% faster: {gain.gain:+5.1f}% ({gain.low:+.1f} to {gain.high:+.1f})", flush=True)
    return gain


def level_off(recording: rprofd.Recording, code: str, seconds: float) -> str:
    at_full_speedup = measure_gain(recording, code, 100, seconds)
    if at_full_speedup.low <= 0:
        return f"{code} gains nothing that can be told from noise"
    below, above = 0, 100
    while above - below > RESOLUTION_PERCENT:
        middle = (below + above) // 2
        if measure_gain(recording, code, middle, seconds).gain >= LEVEL_SHARE * at_full_speedup.gain:
            above = middle
        else:
            below = middle
    return f"{code} levels off at about {above}% faster, with a gain of about {at_full_speedup.gain:.0f}%"


def main() -> None:
    parser = argparse.ArgumentParser(description="Finds where the gain of a function levels off.")
    parser.add_argument("pid", type=int)
    parser.add_argument("function", nargs="?", help="by default, the one with the most samples")
    parser.add_argument("--progress", action="append", default=[], metavar="POINT")
    parser.add_argument("--seconds", type=float, default=2, help="for each experiment")
    parser.add_argument("--socket", help="by default $RPROFD_SOCKET, or else that of the system service")
    arguments = parser.parse_args()

    request = api.RecordRequest(causal=api.CausalOptions(scripted=True, inclusive=True, progress=arguments.progress))
    try:
        with rprofd.connect(arguments.socket) as daemon, daemon.record(arguments.pid, request) as recording:
            print(level_off(recording, arguments.function or recording.candidates()[0].code, arguments.seconds))
    except rprofd.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
