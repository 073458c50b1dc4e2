"""A node's first process. It lasts until its input closes, as it does when the lab's owner dies."""

import signal
import sys
from pathlib import Path

from . import mounts

mounts.own_temporary_folders(kept=[Path(word) for word in sys.argv[1:]])
signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps the orphans
print("ready", flush=True)
sys.stdin.read()
