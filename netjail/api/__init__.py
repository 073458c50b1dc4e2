"""The Python API. It runs in the caller's own program, which may have threads.

Forking such a program is unsafe, so each jail gets a fresh `netjail` process, the *launcher*, which
becomes its supervisor. All that is said to it is in `netjail.client.protocol`.
"""
