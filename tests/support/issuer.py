"""A stand-in OAuth 2 issuer on loopback. Its tokens are unsigned, as Kafka's default validator takes them."""

import base64
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote_plus


class Issuer(ThreadingHTTPServer):
    """Gives any client with the secret a token in its own name. `forms` are the requests that it granted."""

    def __init__(self, certificate, secret):
        super().__init__(("127.0.0.1", 0), _Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.server_port}/token"
        self.secret, self.lifetime_s, self.forms = secret, 600, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        client, secret = map(unquote_plus, login.split(":"))
        status, answer, issuer = 401, {"error": "invalid_client"}, self.server
        if self.path != "/token":
            status = 302
        elif secret == issuer.secret and form["grant_type"] == ["client_credentials"]:
            issuer.forms.append(form)
            claims = {"sub": client, "iat": int(time.time()) - 1, "exp": time.time() + issuer.lifetime_s}
            parts = [
                base64.urlsafe_b64encode(json.dumps(part).encode()) for part in ({"alg": "none"}, claims)
            ]
            token = b".".join([*parts, b""]).replace(b"=", b"").decode()
            status, answer = (
                200,
                {"access_token": token, "token_type": "Bearer", "expires_in": issuer.lifetime_s},
            )
        self.send_response(status)
        self.send_header("Location", "/token")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body := json.dumps(answer).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
