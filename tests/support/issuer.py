"""An OpenID Connect provider on loopback. Its browser flow signs in `person` with no form."""

import base64
import hashlib
import json
import secrets
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus, urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

RESOURCE = "https://mcp.example/team/mcp"
KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
    "HS256": "a shared secret that was published by mistake",
}


class Issuer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Pages)
        self.url = f"http://127.0.0.1:{self.server_port}/realm"
        self.about = {
            "issuer": self.url,
            "jwks_uri": f"{self.url}/keys",
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
        }
        self.published, self.fetches, self.up = list(KEYS), 0, True
        self.person = {"sub": "ann@example.com", "groups": ["sre"]}
        self.client_secret, self.codes = None, {}

    def keys(self):
        self.fetches += 1
        found = [{"kty": "unheard-of", "kid": "new"}]
        for name in self.published:
            public = KEYS[name] if name == "HS256" else KEYS[name].public_key()
            found.append({**jwt.get_algorithm_by_name(name).to_jwk(public, True), "kid": name})
        return {"keys": found}

    def sign(self, algorithm="ES256", key=None, kid=None, **claims):
        usual = {"iss": self.url, "aud": RESOURCE, "sub": "ops-lead", "exp": time.time() + 600}
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(claims, key or KEYS.get(algorithm), algorithm, {"kid": kid or algorithm})

    def authorize(self, query):
        """Where the browser goes next."""
        asked, code = dict(parse_qsl(query)), secrets.token_hex()
        assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256")
        assert "openid" in asked["scope"].split()
        self.codes[code] = asked
        return f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"

    def redeem(self, form, authorization):
        if authorization:
            pair = base64.b64decode(authorization.removeprefix("Basic ")).decode().split(":")
            form["client_id"], form["client_secret"] = map(unquote_plus, pair)
        if form.get("client_secret") != self.client_secret:
            return 401, {"error": "invalid_client"}
        asked = self.codes.pop(form["code"], {})
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        form["code_challenge"] = jwt.utils.base64url_encode(digest).decode()
        if any(asked.get(k) != form[k] for k in ("client_id", "redirect_uri", "code_challenge")):
            return 400, {"error": "invalid_grant"}
        claims = {"aud": asked["client_id"], "nonce": asked["nonce"], **self.person}
        return 200, {"id_token": self.sign(**claims), "access_token": self.sign()}


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        if path == "/realm/authorize":
            return self.reply(302, {}, Location=self.server.authorize(query))
        discovery = path == "/realm/.well-known/openid-configuration"
        self.reply(200, self.server.about if discovery else self.server.keys())

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.reply(*self.server.redeem(form, self.headers["Authorization"]))

    def reply(self, status, body, **headers):
        self.send_response(status if self.server.up else 502)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if self.server.up else b"Bad gateway")

    def log_message(self, *args):
        pass
