"""Opens connections through redis-py, which knows how to log in, and hands over their sockets.

The limiter then writes and reads by itself: redis-py's methods would cost more than all the rest of
a hit, and could resend one. This is the only file that uses private parts of a connection.
"""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import ip_address
from typing import Any, cast

from redis import exceptions

from .endpoint import Endpoint


async def dial(endpoint: Endpoint, head_start: float) -> Any:
    """Tries the host's addresses in order, each `head_start` seconds after the one before."""
    if "path" in endpoint.settings:
        return await _connect(endpoint, None)
    addresses = await _addresses(endpoint.settings.get("host", "localhost"))
    if len(addresses) == 1:
        return await _connect(endpoint, addresses[0])
    attempts: set[asyncio.Task[Any]] = set()
    errors: list[BaseException] = []
    try:
        while addresses or attempts:
            if addresses:
                attempts.add(asyncio.Task(_connect(endpoint, addresses.pop(0))))
            timeout = head_start if addresses else None
            done, _ = await asyncio.wait(attempts, timeout=timeout, return_when="FIRST_COMPLETED")
            for attempt in done:
                attempts.remove(attempt)
                if (error := attempt.exception()) is None:
                    return attempt.result()
                errors.append(error)
        raise exceptions.ConnectionError(" ".join(dict.fromkeys(map(str, errors))))
    finally:
        for attempt in attempts:
            if not attempt.cancel() and attempt.exception() is None:
                await attempt.result().disconnect(nowait=True)


async def _connect(endpoint: Endpoint, address: str | None) -> Any:
    connection = endpoint.connection(None)
    if address is not None:
        # redis-py has no public way to dial one address and check the certificate of the name.
        arguments = dict(connection._connection_arguments())
        if arguments.get("ssl"):
            arguments.setdefault("server_hostname", arguments["host"])
        connection._connection_arguments = lambda: {**arguments, "host": address}
    try:
        await connection.connect()
        if endpoint.client_name:
            await connection.send_command("CLIENT", "SETNAME", endpoint.client_name)
            with suppress(exceptions.ResponseError):
                await connection.read_response()
    except (Exception, asyncio.CancelledError):
        await connection.disconnect(nowait=True)
        raise
    return connection


def transport_of(connection: Any) -> asyncio.Transport:
    return cast(asyncio.Transport, connection._writer.transport)


def dial_blocking(endpoint: Endpoint, timeout: float) -> tuple[Any, socket.socket]:
    """A connection, and its socket."""
    connection = endpoint.connection(timeout)
    connection.connect()
    # A server at `maxclients` accepts a connection and then hangs up. This first command finds that
    # out, so that no hit is lost to it.
    name = endpoint.client_name
    connection.send_command(*(("CLIENT", "SETNAME", name) if name else ("PING",)))
    with suppress(exceptions.ResponseError):
        connection.read_response()
    return connection, connection._sock


async def _addresses(host: str) -> list[str]:
    """Not in the loop's executor, or an application that keeps it busy would seem an outage."""
    try:
        return [str(ip_address(host))]
    except ValueError:
        executor = ThreadPoolExecutor(1, "redis-rl")
    lookup = executor.submit(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    executor.shutdown(wait=False)
    return list(dict.fromkeys(str(row[4][0]) for row in await asyncio.wrap_future(lookup)))
