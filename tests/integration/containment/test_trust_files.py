"""What netjail copies into the jail for inspection gives the jail nothing that it lacked."""

import struct
from hashlib import sha1
from pathlib import Path

import pytest

from tests.integration.containment.tools import SECRET
from tests.lab import kernel

POLICY = "allow: [{host: api.example.com, inspect: true}]\n"
POLICY += "files: {write: [.], read_only: [.git/hooks]}"
AS_DAEMON = {"as_root": True, "options": ["--user", "daemon"]}
STORE = "jdk/lib/security/cacerts"
MARK = "T25seVJvb3RNYXlSZWFkVGhpcw=="


def key_store(key):
    """A JKS file with one private key, and Java's default password."""
    entry = struct.pack("!IH3sQI", 1, 3, b"key", 0, len(key)) + key + struct.pack("!I", 0)
    body = bytes.fromhex("feedfeed00000002") + struct.pack("!I", 1) + entry
    return body + sha1("changeit".encode("utf-16-be") + b"Mighty Aphrodite" + body).digest()


@pytest.fixture
def java(direct, project):
    direct.run("chmod 755 . project; mkdir -p project/jdk/lib/security").check_returncode()
    return {"JAVA_HOME": f"{project}/jdk"}


@pytest.fixture
def opt(java, work, root, cleanup):
    (work / "opt").mkdir(0o755)
    kernel.mount(work / "opt", "/opt", flags=kernel.MS_BIND)
    cleanup.callback(kernel.unmount, "/opt")
    return Path("/opt")


@pytest.mark.parametrize(("mode", "copies"), [(0o600, ""), (0o644, "netjail\n")])
def test_a_java_store_is_copied_only_if_the_jails_user_can_read_it(
    run, project, java, opt, mode, copies
):
    (opt / "keys").write_bytes(key_store(SECRET.encode()))
    (opt / "keys").chmod(mode)
    (project / STORE).symlink_to(opt / "keys")
    done = run("grep -ao netjail /opt/keys | head -1", policy=POLICY, env=java, **AS_DAEMON)
    assert (done.returncode, done.stdout) == (0, copies), done.stderr


@pytest.mark.parametrize(("mode", "count"), [(0o700, "0\n"), (0o755, "1\n")])
def test_so_is_a_ca_that_a_checkouts_settings_name(run, project, opt, mode, count):
    (opt / "closed").mkdir(mode)
    pem = f"-----BEGIN CERTIFICATE-----\n{MARK}\n-----END CERTIFICATE-----\n"
    (opt / "closed/own.pem").write_text(pem)
    (project / ".git/config").write_text("sslCAInfo = /opt/closed/own.pem\n")
    script = f"grep -c {MARK} ${{GIT_SSL_CAINFO:-/dev/null}}"
    done = run(script, policy=POLICY, env={"GIT_SSL_CAINFO": ""}, **AS_DAEMON)
    assert done.stdout == count, done.stderr


@pytest.mark.parametrize("mode", [755, 555])
def test_a_link_that_the_jail_makes_does_not_steer_the_copy(run, project, java, mode):
    (project / STORE).write_bytes(key_store(b"chosen"))
    (hook := project / ".git/hooks/pre-commit").write_text("original\n")
    relink = f"mkdir -p new/security; ln -s {hook} new/security/cacerts; chmod {mode} new/security"
    relink += "; mv jdk/lib jdk/old; mv new jdk/lib"
    script = f"set -e; {relink}; sleep 1; grep -ao -e chosen -e original {hook}"
    done = run(script, policy=POLICY, env=java)
    assert (done.returncode, done.stdout) == (0, "original\n"), done.stderr


def test_nor_is_it_laid_on_a_folder(run, project, java):
    (project / STORE).write_bytes(key_store(b"chosen"))
    script = f"set -e; mv jdk/lib jdk/old; mkdir -p {STORE}; sleep 1; touch {STORE}/own"
    assert run(script, policy=POLICY, env=java).returncode == 0


def test_a_ca_is_not_read_from_the_hosts_proc(direct, run, project):
    pem = f"-----BEGIN CERTIFICATE-----\n{MARK}\n-----END CERTIFICATE-----"
    other = direct.popen(["cat"], env={"CERTIFICATE": pem})
    (project / "ca.pem").symlink_to(f"/proc/{other.pid}/environ")
    (project / ".git/config").write_text("sslCAInfo = ca.pem\n")
    done = run("cat /run/netjail/*.pem", policy=POLICY, env={"GIT_SSL_CAINFO": ""})
    assert (done.returncode, MARK in done.stdout) == (0, False), done.stderr


def test_a_ca_setting_tells_of_no_hidden_name(run, sh, lab, work):
    sh(f"ln -s /usr/lib ../.aws/link; cp {lab.ca.certificate} ca.pem")
    policy = "files: {write: [.], hide: [~/.aws]}\ninspect: true\nallow: [api.example.com]"

    def answer(name):
        setting = f"sslcainfo = ~/.aws/{name}/../../project/ca.pem"
        assert run(f"echo '{setting}' > .git/config", policy).returncode == 0
        return run("echo ${GIT_SSL_CAINFO:+set}", policy, env={"GIT_SSL_CAINFO": ""}).stdout

    assert answer("missing") == answer("credentials")
    assert answer("missing") == answer("link")
