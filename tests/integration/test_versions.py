"""Jails that use every dependency. scripts/test-versions runs them with other versions."""

from tests.lab import GREETING

POLICY = "allow: [www.example.com, {host: nginx.example.com, methods: [GET]}]"


def test_one_jail_relays_inspects_and_refuses(jail, nginx):
    fetch = "curl -s https://www.example.com/ https://nginx.example.com/ https://evil.example/"
    done = jail.run(f"{fetch}; netjail why", policy=POLICY)
    assert done.stdout.startswith(GREETING * 2), done.stderr
    assert nginx.requests[0].startswith("HTTP/2.0")
    assert "to allow it, add: evil.example" in done.stdout
    assert "internal error" not in done.stderr


def test_a_later_command_needs_no_late_import(jail):
    started = jail.start(options=["--write", "."])
    done = started.run("echo ran; getent hosts evil.example")
    assert (done.stdout, "blocked evil.example" in done.stderr) == ("ran\n", True), done.stderr
    assert started.stop().returncode == 0
