"""Written against the Python API of commit 8c7a021. Never edit it. Usage: program.py POLICY LOG"""

import asyncio
import os
import pickle
import subprocess
import sys
from pathlib import Path

import netjail

KEY, TOKEN = "sk-lab-0123456789", "tk-lab-9876543210"
GREETING = "hello from the lab\n"
os.environ.update(API_KEY=KEY, BASE_KEY="bk-lab-0123456789")
Path("private").mkdir()
texts = {"private/a": "a", "notes.txt": "b", "settings.ini": "c\n", "token": TOKEN, "tool.rc": KEY}
for name, text in texts.items():
    Path(name).write_text(text)

policy, heard = pickle.loads(pickle.dumps(netjail.Policy.load(sys.argv[1]))), []
options = {"log": sys.argv[2], "name": "released", "labels": {"task": "17"}}
with netjail.Jail(policy=policy, on_event=heard.append, **options) as jail:

    def sh(script):
        return jail.run(script, shell=True, capture_output=True, text=True, timeout=600)

    assert sh("cat private/a notes.txt settings.ini token").stdout == "c\na-stand-in-token"
    assert sh("echo d >>settings.ini").returncode != 0
    assert sh('test "$(cat tool.rc)" = "$API_KEY" && echo "$API_KEY" >out/key').returncode == 0
    assert KEY not in Path("out/key").read_text()

    echoed = sh('curl -s -H "X-Api-Key: $API_KEY" https://api.example.com/headers').stdout
    assert "X-Api-Key" in echoed and KEY not in echoed
    refused = sh("curl -fs -X DELETE https://api.example.com/a")
    assert [(x.method, x.process, x.labels) for x in refused.blocked] == [
        ("DELETE", "curl", {"task": "17"})
    ]

    jail.allow("v4.example.com")
    assert sh("curl -s https://v4.example.com/ https://www.example.com/").stdout == GREETING * 2
    jail.deny("www.example.com")
    assert sh("curl -s https://www.example.com/").returncode == 6

    with jail.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.communicate(b"ping")[0] == b"ping"
    assert asyncio.run(jail.run_async(["true"])).returncode == 0

assert {(event.host, event.reason) for event in jail.blocked} == {
    ("api.example.com", "not-allowed"),
    ("www.example.com", "denied"),
}
assert heard == jail.events and heard[-1].event == "exit"
print("as released")
