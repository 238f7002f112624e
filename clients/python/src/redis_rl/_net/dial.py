"""Opens a `redis.asyncio` connection without the event loop's default executor.

asyncio looks up host names there, so an application that keeps it busy would look like an outage.
"""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address
from typing import Any

from redis import exceptions


async def dial(connection: Any) -> None:
    if not hasattr(connection, "_connection_arguments"):  # A Unix socket.
        await connection.connect()
        return
    arguments = dict(connection._connection_arguments())
    if arguments.get("ssl"):
        arguments.setdefault("server_hostname", arguments["host"])
    connection._connection_arguments = lambda: arguments
    failures = []
    for address in await _addresses(arguments["host"]):
        arguments["host"] = address
        try:
            await connection.connect()
            return
        except exceptions.ConnectionError as error:
            # Its subclasses, such as a wrong password, come from a server that was reached.
            if type(error) is not exceptions.ConnectionError:
                raise
            failures.append(str(error))
    raise exceptions.ConnectionError(" ".join(failures))


async def _addresses(host: str) -> list[str]:
    try:
        return [str(ip_address(host))]
    except ValueError:
        executor = ThreadPoolExecutor(1, "redis-rl")
    lookup = executor.submit(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    executor.shutdown(wait=False)
    return list(dict.fromkeys(str(row[4][0]) for row in await asyncio.wrap_future(lookup)))
