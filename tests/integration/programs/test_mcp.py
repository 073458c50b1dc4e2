"""The official SDK at both ends: its client starts netjail as the server's command."""

import json

from tests.integration.programs.service import SAMPLES
from tests.lab import CREDENTIALS, EVIL, GREETING, METADATA, NETJAIL, PYTHON, read_log

HOST = "api.example.com"
CLIENT = [PYTHON, SAMPLES / "mcp_client.py"]
SERVER = [PYTHON, SAMPLES / "mcp_server.py"]


def test_a_fetch_tool_cannot_be_redirected_to_the_metadata_service(twin, direct, world, work):
    targets = [f"http://{METADATA.v4}/latest/", "https://evil.example/", f"https://{HOST}/"]
    urls = json.dumps([f"https://{HOST}/redirect?to={target}" for target in targets])
    free = twin([*CLIENT, *SERVER], input=urls, reaches=METADATA)
    assert json.loads(free.stdout) == [CREDENTIALS, GREETING, GREETING]

    log = work / "log.jsonl"
    netjail = [NETJAIL, "run", "--allow", HOST, "--log", log, "--"]
    done = direct.run([*CLIENT, *netjail, *SERVER], input=urls)
    assert done.returncode == 0, done.stderr
    from_metadata, from_unlisted, from_allowed = json.loads(done.stdout)
    assert from_metadata.startswith("failed:")
    assert from_unlisted.startswith("failed:")
    assert from_allowed == GREETING
    reasons = {event.reason for event in read_log(log) if event.get("verdict") == "block"}
    assert reasons == {"metadata", "not-allowed"}
    assert not world.seen.reached(*METADATA, *EVIL)
