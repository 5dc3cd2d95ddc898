from hookhost import hookimpl


class Sentient:
    @hookimpl
    async def start(self) -> None:
        """Holds the entry point's place."""
