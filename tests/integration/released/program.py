"""Written against the Python API of netjail 0.1.0. Never edit it. Usage: program.py POLICY LOG"""

import asyncio
import subprocess
import sys

import netjail

policy, heard = netjail.Policy.load(sys.argv[1]), []
script = """curl -s https://api.example.com/ https://www.example.com/open/a
    curl -s -o /dev/null https://www.example.com/shut; curl -s http://169.254.169.254/
    curl -s https://evil.example/"""
done = netjail.run(
    script,
    shell=True,
    policy=policy,
    on_event=heard.append,
    log=sys.argv[2],
    name="released",
    quiet=True,
    capture_output=True,
    text=True,
)
assert isinstance(done, netjail.CompletedProcess) and isinstance(heard[0], netjail.Event)
assert (done.returncode, done.stdout) == (6, "hello from the lab\n" * 2)
assert heard == done.events and done.events[-1].details["status"] == 6
assert {(event.host or event.address, event.reason) for event in done.blocked} == {
    ("www.example.com", "not-allowed"),
    ("169.254.169.254", "metadata"),
    ("evil.example", "not-allowed"),
}

with netjail.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
    assert process.communicate(b"ping")[0] == b"ping"
assert asyncio.run(netjail.run_async(["true"], policy=netjail.Policy(allow=[]))).returncode == 0

try:
    netjail.Policy(allow=["169.254.169.254"])
except netjail.PolicyError as error:
    assert isinstance(error, netjail.NetjailError) and not isinstance(error, netjail.SetupError)
    print("as released")
