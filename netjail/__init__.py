"""A transparent egress firewall for one Linux process tree."""
