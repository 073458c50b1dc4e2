"""Policy files: YAML, the pydantic models, presets, and editing a file in place.

It runs in the process that loads the policy, in the CLI's other commands and in a caller of the
Python API, and never once a jail's command has started. A *plan* is what it makes of a policy:
plain data, so that the supervisor needs neither YAML nor pydantic.
"""
