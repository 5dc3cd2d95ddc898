"""The plugin. Every process with `[console]` imports this, so the web parts are imported late."""

from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from hookhost import Finding, Host, hookimpl

from ._rights import Settings, groups_of
from ._signin import SignIn

if TYPE_CHECKING:
    from ._app import App


class Console:
    """Serves `/console` wherever the host serves HTTP. Reach it as `host.plugins["console"]`."""

    requires = ("audit",)

    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host = settings, host
        self._sign_in = SignIn(host, settings)
        self._app: App | None = None
        self._is_alone = False

    def link(self, request_id: str) -> str | None:
        """The page of a request for approval, or None if the config gives the console no URL."""
        url = self._sign_in.url
        return url and f"{url}/approvals/{quote(request_id, safe='')}"

    def _current_app(self) -> "App | None":
        """Routes are registered once, while an edit of the config may replace or drop us."""
        from ._app import App

        if not isinstance(now := self._host.plugins.get("console"), Console):
            return None
        now._app = now._app or App(now._host, now._settings, now._sign_in)
        return now._app

    @hookimpl
    def register_routes(self) -> list[Any]:
        from ._app import routes

        return routes(self._current_app, is_alone=self._is_alone)

    @hookimpl
    async def check_health(self) -> list[Finding]:
        def who(key: str) -> str:
            groups = groups_of(self._host, self._settings, key)
            return "everybody who signs in" if "*" in groups else ", ".join(groups) or "nobody"

        said = f"In the console, others' calls are open to {who('readers')}"
        findings = [Finding("ok", f"{said}, and the freeze to {who('freezers')}.")]
        if not self._sign_in.url:
            cause = "The console's address is not known, so requests for approval have no link."
            findings.append(Finding("warning", cause, "Set [console] url."))
        return findings

    @hookimpl
    async def stop(self) -> None:
        if app := self._app:
            self._app = None
            await app.close()
