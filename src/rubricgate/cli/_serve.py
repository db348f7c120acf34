"""`rubricgate serve`: the web app, on a port of this machine."""

import ipaddress
import secrets
import socket
from contextlib import suppress

import click

from .._extras import needs_extra
from ._main import CannotRun
from ._options import store_option


@click.command()
@store_option()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8400,
    show_default=True,
    help="0 takes any free port.",
)
@click.option(
    "--token",
    envvar="RUBRICGATE_TOKEN",
    show_envvar=True,
    help="What visitors must present. By default a new one is made, and printed in a link.",
)
@click.option(
    "--max-body-size",
    type=click.IntRange(1),
    metavar="BYTES",
    help="The largest request to accept, if 2 MB is too little.",
)
def serve(
    store_url: str, host: str, port: int, token: str | None, max_body_size: int | None
) -> None:
    """Serve the review inbox, the conversations, the dashboards and the JSON API."""
    from ..store import Store
    from ..web._app import MAX_BODY_SIZE, create_app

    with needs_extra("web"):
        import uvicorn

    secret = token or secrets.token_urlsafe(24)
    with Store(store_url, create=False) as store, _listen(host, port) as listener:
        app = create_app(store, token=secret, max_body_size=max_body_size or MAX_BODY_SIZE)
        # A token that was given is not repeated, since this output often goes to a log.
        _announce(listener, "" if token else f"?token={secret}")
        config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise CannotRun(
            f"cannot listen on {host}, port {port}: {error.strerror}; "
            "choose another --port or --host"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio skips ours.
    return listener


def _announce(listener: socket.socket, query: str) -> None:
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    name = "localhost" if address.is_unspecified else f"[{host}]" if ":" in host else host
    click.echo(f"Open http://{name}:{port}/{query}")
    if not address.is_loopback:
        click.echo("Other machines can connect, unencrypted: put HTTPS in front.", err=True)
    click.echo("Press Ctrl+C to stop.", err=True)
