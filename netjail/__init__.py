"""A transparent egress firewall for one Linux process tree.

The names in `__all__` are the whole public API. Each is imported on first use, because the
command line comes through here too and must start fast.
"""

from importlib import import_module

from netjail.version import VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from netjail.api.jail import Jail
    from netjail.api.run import Popen, run, run_async
    from netjail.api.subprocesses import CompletedProcess
    from netjail.audit.events import Event
    from netjail.config.model import Policy
    from netjail.errors import NetjailError, PolicyError, SetupError

__version__ = VERSION
__all__ = [
    "CompletedProcess",
    "Event",
    "Jail",
    "NetjailError",
    "Policy",
    "PolicyError",
    "Popen",
    "SetupError",
    "run",
    "run_async",
]

_HOMES = {
    "CompletedProcess": "api.subprocesses",
    "Jail": "api.jail",
    "Event": "audit.events",
    "NetjailError": "errors",
    "Policy": "config.model",
    "PolicyError": "errors",
    "Popen": "api.run",
    "SetupError": "errors",
    "run": "api.run",
    "run_async": "api.run",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'netjail' has no attribute {name!r}")
    return getattr(import_module(f"netjail.{_HOMES[name]}"), name)
