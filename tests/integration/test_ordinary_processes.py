"""A jailed command starts, talks and ends as it would without netjail."""

import random
import signal

import pytest

from tests.lab import PYTHON

LOCAL_SERVER = """
import socket, sys
family = socket.AF_INET6 if sys.argv[1] == "6" else socket.AF_INET
server = socket.create_server(("localhost", 0), family=family)
client = socket.create_connection(("localhost", server.getsockname()[1]))
server.accept()[0].sendall(b"served")
print(client.recv(6).decode())
"""

WORKERS = """
import multiprocessing, sys
if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    with context.Pool(2) as pool, context.Manager() as manager:
        print(manager.list(pool.map(abs, [-1, -2, -3])))
"""


def test_a_server_on_the_jails_localhost_needs_no_rule(jail, family):
    done = jail.run([PYTHON, "-c", LOCAL_SERVER, str(family)])
    assert done.stdout == "served\n", done.stderr
    assert done.blocked == []


@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
def test_multiprocessing_needs_no_rule(jail, direct, start_method):
    done = jail.run([PYTHON, direct.write("workers.py", WORKERS), start_method])
    assert done.stdout == "[1, 2, 3]\n", done.stderr
    assert done.blocked == []


def test_standard_input_and_output_pass_byte_for_byte(jail):
    data = random.Random(0).randbytes(4 << 20)
    done = jail.run("getent hosts evil.example; cat", input=data)
    assert done.stdout == data
    assert b"evil.example" in done.stderr  # netjail had something to say, and said it elsewhere


def test_a_server_on_stdio_answers_each_message_as_it_comes(jail):
    server = jail.popen(["cat"])
    for number in range(3):
        message = f'{{"jsonrpc": "2.0", "id": {number}}}\n'
        print(message, end="", file=server.process.stdin, flush=True)
        assert server.process.stdout.readline() == message
    assert server.finish().returncode == 0


def test_closing_standard_output_is_seen_while_the_command_runs(jail):
    running = jail.popen("exec >&-; read -r line")
    assert running.process.stdout.read() == ""
    assert running.finish("\n").returncode == 0


def test_arguments_arrive_untouched(jail):
    words = ["--help", "--", "", "two words", "*", "--policy", "é"]
    assert jail.run(["printf", "%s\n", *words]).stdout.splitlines() == words


@pytest.mark.parametrize("status", [0, 1, 42, 130, 255])
def test_the_exit_status_is_the_commands(jail, status):
    assert jail.run(f"exit {status}").returncode == status


@pytest.mark.parametrize("name", ["INT", "KILL", "PIPE", "SEGV", "TERM"])
def test_netjail_dies_of_the_signal_that_killed_the_command(jail, name):
    done = jail.run(f"ulimit -c 0; kill -{name} $$")
    assert done.returncode == -signal.Signals[f"SIG{name}"]


@pytest.mark.parametrize("name", ["HUP", "INT", "TERM", "USR1"])
def test_a_signal_to_netjail_reaches_the_command(jail, name):
    running = jail.popen(f"trap 'exit 7' {name}; echo ready; sleep 60 & wait")
    assert running.process.stdout.readline() == "ready\n"
    running.process.send_signal(signal.Signals[f"SIG{name}"])
    assert running.finish().returncode == 7


@pytest.mark.parametrize(
    ("command", "status"),
    [("./not-executable", 126), ("/etc", 126), ("./missing", 127), ("no-such-program", 127)],
)
def test_a_command_that_cannot_start_exits_as_in_a_shell(jail, direct, command, status):
    direct.write("not-executable", "#!/bin/sh\n")
    done = jail.run([command])
    assert (done.returncode, done.stdout) == (status, "")
    assert any(command in message for message in done.messages)
