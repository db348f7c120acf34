"""The review inbox, the conversations, the dashboards and the JSON API, as an ASGI app."""

from .._extras import needs_extra

with needs_extra("web"):
    from ._app import create_app

__all__ = ["create_app"]
