"""A pytest-xdist worker with a lab of its own.

xdist runs this in place of `python`. It starts a thread at once, so the lab must come first.
"""

import sys

from . import Lab

Lab.entered = Lab()
exec(sys.argv[-1], {"__name__": "__main__"})  # what xdist would have given to `python -c`
