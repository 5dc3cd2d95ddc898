"""An MCP server on loopback behind the SDK's authorization server, and a person who signs in."""

import contextlib
import logging
import re
import secrets
import socket
import subprocess
import threading
import time

import httpx2
import uvicorn
from mcp.server import MCPServer
from mcp.server.auth import provider
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.shared.auth import OAuthToken
from starlette.responses import Response

from support import HOOKHOST, PATIENCE


class Authority:
    """Says yes to every sign-in. The SDK's handlers check PKCE. A refresh token works once."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.refreshes, self.needed = [], 0, None

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code, asked = (
            secrets.token_hex(),
            params.model_dump(exclude={"state"}) | {"scopes": params.scopes or []},
        )
        self.codes[code] = provider.AuthorizationCode(
            code=code, expires_at=time.time() + 600, client_id=client.client_id, **asked
        )
        back = str(params.redirect_uri)
        return provider.construct_redirect_uri(back, code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        self.refreshes += 1
        return self.refresh.pop(token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, grant, scopes=()):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        about = {"client_id": client.client_id, "scopes": grant.scopes, "resource": grant.resource}
        self.access[access] = provider.AccessToken(token=access, **about)
        self.refresh[refresh] = provider.RefreshToken(token=refresh, **about)
        self.issued += [access, refresh]
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code


@contextlib.contextmanager
def serving_authority():
    made, listener = Authority(), socket.create_server(("127.0.0.1", 0))
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    made.url = f"{origin}/mcp"
    settings = AuthSettings(
        issuer_url=origin,
        resource_server_url=made.url,
        validate_token_resource=True,
        client_registration_options=ClientRegistrationOptions(enabled=True),
    )
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    notes = MCPServer("notes", auth_server_provider=made, auth=settings)
    root.handlers[:], root.level = handlers, level  # It configures logging for the whole process.

    @notes.tool()
    def whoami() -> str:
        return f"You sent {get_access_token().token}."

    inner = notes.streamable_http_app()

    async def app(scope, receive, send):
        sent = dict(scope.get("headers", ())).get(b"authorization", b"").decode()
        token, answer = made.access.get(sent.removeprefix("Bearer ")), inner
        if token and made.needed and made.needed not in token.scopes:
            challenge = f'Bearer error="insufficient_scope", scope="{made.needed}"'
            answer = Response(status_code=403, headers={"www-authenticate": challenge})
        await answer(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0.1))
    thread = threading.Thread(target=server.run, args=[[listener]])
    thread.start()
    try:
        yield made
    finally:
        server.should_exit = True
        thread.join()


def log_in(*words):
    """Run the command, and follow its URL as a browser would."""
    command = [HOOKHOST, "upstream", "login", *words]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        url = re.search(r"http\S+", line := process.stderr.readline())
        assert url and "code_challenge_method=S256" in url[0], line
        httpx2.get(url[0], follow_redirects=True, trust_env=False)
        output = "".join(process.communicate(timeout=PATIENCE))
    assert process.returncode == 0, output
    return output
