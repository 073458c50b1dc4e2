"""A transparent egress firewall for one Linux process tree."""

__version__ = "0.1.0"
