"""Starts and stops a viser server, quietly and with nothing shared."""

import contextlib
import errno
import io
import socket
from typing import Any

from pliant._util.extras import from_extra
from pliant.errors import InputError


def open_server(host: str, port: int) -> tuple[Any, str]:
    """The server, on the first free port from `port` up, and its address."""
    viser = from_extra("viser", "viewer", "The viewer")
    port = _free_port(host, port)
    with contextlib.redirect_stdout(io.StringIO()):
        server = viser.ViserServer(host=host, port=port, label="Pliant", verbose=False)
    # Sharing would send the scene through a third party's relay.
    server.gui.configure_theme(show_share_button=False, show_logo=False)
    return server, f"http://{f'[{host}]' if ':' in host else host}:{server.get_port()}"


def close_server(server: Any) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        server.stop()


def _free_port(host: str, port: int) -> int:
    """The first free port from `port` up. With a bad address, viser's own search would never end."""
    try:
        if not (host and 0 <= port <= 65535):
            raise OSError("give a host, and a port up to 65535")
        for each in range(port, 65536):
            family, _, _, _, address = socket.getaddrinfo(host, each, type=socket.SOCK_STREAM)[0]
            try:
                with socket.create_server(address, family=family):
                    return each
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
        raise OSError("it and all higher ones are taken")
    except (OSError, UnicodeError) as error:
        raise InputError(f"The viewer cannot listen on {host!r}, port {port} ({error}).") from error
