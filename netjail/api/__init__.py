"""The Python API. It runs in the caller's own program, which may have threads.

Forking such a program is unsafe, so each jail gets a fresh `netjail` process, the *launcher*, which
becomes its supervisor. The *link* is the socket on which the launcher sends its events back.
"""
