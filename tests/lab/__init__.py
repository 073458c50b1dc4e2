"""A sealed network for tests, the demo and the benchmark. README.md draws it."""

from .addresses import (
    EVIL,
    HOST,
    METADATA,
    NGINX,
    OTHER_RESOLVER,
    PRIVATE,
    RESOLVER,
    SPARE,
    WEB,
    bracketed,
)
from .jail import Jail, read_log
from .lab import REPOSITORY, Lab
from .programs import NETJAIL, PYTHON, require
from .resolver import SERVFAIL, SILENCE
from .servers import StreamServer, echo
from .waiting import TIME_SCALE, wait_until
from .web import CREDENTIALS, GREETING

__all__ = [
    "CREDENTIALS",
    "EVIL",
    "GREETING",
    "HOST",
    "METADATA",
    "NETJAIL",
    "NGINX",
    "OTHER_RESOLVER",
    "PRIVATE",
    "PYTHON",
    "REPOSITORY",
    "RESOLVER",
    "SERVFAIL",
    "SILENCE",
    "SPARE",
    "TIME_SCALE",
    "WEB",
    "Jail",
    "Lab",
    "StreamServer",
    "bracketed",
    "echo",
    "read_log",
    "require",
    "wait_until",
]
