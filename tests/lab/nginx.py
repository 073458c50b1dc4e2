"""Real nginx in the world: HTTP on 80, HTTPS and HTTP/2 on 443, static files."""

from .addresses import NGINX
from .certificates import Authority
from .processes import Runner
from .programs import find
from .web import GREETING
from .world import World

CONFIGURATION = """
daemon off;
pid nginx.pid;
worker_rlimit_nofile 16384;
events {{ worker_connections 8192; }}
http {{
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    log_format brief '$server_protocol $request_method $host $request_uri $status';
    log_format authorization $http_authorization;
    access_log access.log brief;
    sendfile on;
    keepalive_requests 1000000;
    server {{
        listen {machine.v4}:80 backlog=4096;
        listen [{machine.v6}]:80 backlog=4096;
        listen {machine.v4}:443 ssl http2 backlog=4096;
        listen [{machine.v6}]:443 ssl http2 backlog=4096;
        ssl_protocols TLSv1.2 TLSv1.3;
        ssl_certificate {identity.certificate};
        ssl_certificate_key {identity.key};
        root files;
        location = /authorization {{
            access_log authorization.log authorization;
            add_header Echo $http_authorization;
            return 200 $http_authorization;
        }}
        {extra}
    }}
}}
"""


class Nginx:
    name = "nginx.example.com"

    def __init__(self, world: World, authority: Authority, runner: Runner, extra: str = "") -> None:
        """`extra` holds more directives for the server block."""
        self.files = runner.work / "files"
        self.files.mkdir()
        (self.files / "index.html").write_text(GREETING)
        self._access_log = runner.write("access.log", "")
        identity = authority.issue(self.name, "*.example.com", *NGINX)
        text = CONFIGURATION.format(machine=NGINX, identity=identity, extra=extra)
        configuration = runner.write("nginx.conf", text)
        command = [find("nginx"), "-e", "stderr", "-p", runner.work, "-c", configuration]
        with world.inside():
            process = runner.popen(command, stdout=None, stderr=None)
        world.wait_for_listener(process, NGINX.v6, 443)

    @property
    def requests(self) -> list[str]:
        """Such as "HTTP/2.0 GET nginx.example.com / 200", written just after each response."""
        return self._access_log.read_text().splitlines()

    def forget_requests(self) -> None:
        self._access_log.write_text("")
