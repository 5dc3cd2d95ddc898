"""The hooks as a gateway's interceptor: `hookhost intercept` and `serve --interceptors`."""

__all__: list[str] = []
