"""Words to put before netjail, to run it on a machine that is different in some way."""

from tests.integration.process import refuse
from tests.lab import PYTHON, require


def refusing(calls, code="EPERM"):
    return [PYTHON, refuse.__file__, code, calls]


def after(script):
    """The script runs in new user and mount namespaces, so its changes reach nobody else."""
    unshare = [require("unshare"), "--map-root-user", "--mount"]
    return [*unshare, "sh", "-ec", f'{script}\nexec "$@"', "sh"]
