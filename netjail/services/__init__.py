"""What an allowed host may be asked. It is pure, and a jail with no service imports none of it.

- A *service* knows one API. It reads a request, and says what that would do.
- That is an *action*. Its *needs* are what a rule must list, such as `tools: search`.
- A *key* is one of a service's own settings in a rule. A rule's *terms* are its keys' values.

A service never sees a rule: `policy.services` compares needs with terms, the ceiling's too.
Start with `service.py`, and with `mcp.py` as an example.
"""

from importlib import import_module

from netjail.services.service import Service
from netjail.text import did_you_mean, quoted

SERVICES = {
    "anthropic": "anthropic.Anthropic",
    "gemini": "gemini.Gemini",
    "git": "git.Git",
    "github": "github.GitHub",
    "mcp": "mcp.Mcp",
    "npm": "npm.Npm",
    "openai": "openai.OpenAi",
    "pypi": "pypi.Pypi",
}


def service_named(name: str) -> type[Service]:
    """Imports it, which the supervisor can do only until the command starts."""
    if name not in SERVICES:
        raise ValueError(f"unknown service {quoted(name)}; {did_you_mean(name, SERVICES)}")
    module, _, kind = SERVICES[name].partition(".")
    service: type[Service] = getattr(import_module(f"{__name__}.{module}"), kind)
    return service
