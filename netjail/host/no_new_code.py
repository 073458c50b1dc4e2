"""Once the command runs, any file may be its work. The supervisor must load no more code."""

import ctypes
import re
import sys
from contextlib import suppress

from netjail.linux.system_files import read_system_file


def forbid_loading_code() -> None:
    # The C library loads these at the first lookup, by a search path that may be writable.
    for line in re.findall(r"(?m)^\s*hosts:([^#\n]*)", read_system_file("/etc/nsswitch.conf")):
        for source in re.sub(r"\[.*?\]", "", line).split():
            with suppress(OSError):  # built in, or not installed
                ctypes.CDLL(f"libnss_{source}.so.2")
    sys.meta_path.clear()
