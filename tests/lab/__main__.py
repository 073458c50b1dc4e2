"""`python -m tests.lab COMMAND...` runs one command in the lab, as the unprivileged user."""

import sys

from . import Lab

process = Lab().runner().popen(sys.argv[1:], stdin=None, stdout=None, stderr=None)
sys.exit(process.wait())
