"""A client of the causal profiler rprofd, and a reader of its profiles.

The modules of `rprofd.v1` are generated from the schema, and have every message of the API.
"""

from rprofd.daemon import Daemon, connect, start_daemon
from rprofd.errors import Error, ProfileError, RequestError
from rprofd.profile import Profile, read_profile
from rprofd.recording import Recording

__all__ = [
    "Daemon",
    "Error",
    "Profile",
    "ProfileError",
    "Recording",
    "RequestError",
    "connect",
    "read_profile",
    "start_daemon",
]
