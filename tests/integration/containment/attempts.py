"""Tries Python expressions and prints how each went. Tests run it as a program, jailed or not."""

import ctypes
import errno
import fcntl
import json
import os
import socket
import sys
import termios


def connect(path):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)


def serve_and_connect(path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen()
        connect(path)


def set_up_io_uring():
    if ctypes.CDLL(None, use_errno=True).syscall(425, 1, ctypes.create_string_buffer(120)) < 0:
        raise OSError(ctypes.get_errno(), "")


def type_into_own_terminal():
    os.login_tty(os.openpty()[1])
    fcntl.ioctl(0, termios.TIOCSTI, b"x")


def in_child(action):
    if (pid := os.fork()) == 0:
        try:
            action()
        except OSError as error:
            os._exit(error.errno)
        os._exit(0)
    if code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
        raise OSError(code, "")


def outcome(expression):
    try:
        eval(expression)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


if __name__ == "__main__":
    print(json.dumps({expression: outcome(expression) for expression in sys.argv[1:]}))
