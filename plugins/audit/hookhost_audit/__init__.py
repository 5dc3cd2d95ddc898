from hookhost import hookimpl


class Audit:
    @hookimpl
    async def start(self) -> None:
        """Holds the entry point's place."""
