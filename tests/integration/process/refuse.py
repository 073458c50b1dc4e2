"""refuse.py ERRNO CALL[:ARGUMENT=VALUE],... COMMAND...: run it under a seccomp filter."""

import ctypes
import errno
import os
import struct
import sys

ALLOW, ERRNO, EQUAL = 0x7FFF0000, 0x00050000, 4


def main(code, calls, *command):
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ALLOW))
    for call in calls.split(","):
        name, _, condition = call.partition(":")
        number = library.seccomp_syscall_resolve_name(name.encode())
        packed = None
        if condition:
            argument, value = map(int, condition.split("="))
            packed = struct.pack("=IIQQ", argument, EQUAL, value, 0)
        action = ERRNO | (
            0 if code == "0" else getattr(errno, code)
        )  # 0: skip it and report success
        assert library.seccomp_rule_add_array(context, action, number, bool(packed), packed) == 0
    assert library.seccomp_load(context) == 0
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
