"""The guest's web server. It greets every request, and records it in the file `requests`."""

import json
import ssl
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

GREETING = "hello from the guest\n"


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        seen = {name: self.headers[name] for name in ("host", "authorization")}
        with open("requests", "a") as record:
            print(json.dumps({**seen, "path": self.path}), file=record)
        self.send_response(200)
        self.send_header("Content-Length", str(len(GREETING)))
        self.end_headers()
        self.wfile.write(GREETING.encode())


def main():
    plain, secure = (ThreadingHTTPServer(("", port), Site) for port in (80, 443))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain("site.crt", "site.key")
    secure.socket = context.wrap_socket(
        secure.socket, server_side=True, do_handshake_on_connect=False
    )
    open("requests", "w").close()
    Thread(target=plain.serve_forever).start()
    subprocess.run(["systemd-notify", "--ready"], check=True)
    secure.serve_forever()


if __name__ == "__main__":
    main()
