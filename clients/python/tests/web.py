"""Ways to make HTTP requests."""

import asyncio
from collections import Counter

import httpx
from servers import HOST

CLIENT = "203.0.113.7"


async def hello(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"hello"})


async def get(app, path="/", *, method="GET", peer=CLIENT, **options):
    """Calls an application in this process, which lets a test choose the peer's address."""
    transport = httpx.ASGITransport(app, raise_app_exceptions=False, client=(peer, 1234))
    async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
        return await client.request(method, path, **options)


async def statuses(app, times, path="/", **options):
    return [(await get(app, path, **options)).status_code for _ in range(times)]


def fetch(web, path, headers=None, *, method="GET", source=HOST, **options):
    """One request to a real server, from the loopback address `source`."""
    transport = httpx.HTTPTransport(local_address=source, verify=False)
    with httpx.Client(transport=transport, timeout=60, trust_env=False) as client:
        return client.request(method, web.url + path, headers=headers, **options)


async def send_raw(web, requests):
    """Opens a connection for each request head, then sends them all at once."""
    connections = [await asyncio.open_connection(HOST, web.port) for _ in requests]
    for (_, writer), head in zip(connections, requests, strict=True):
        writer.write(head + b"\r\nHost: test\r\nConnection: close\r\n\r\n")
    responses = await asyncio.gather(*(reader.read() for reader, _ in connections))
    for _, writer in connections:
        writer.close()
    return responses


def outcome(response):
    """`served`, `refused` or the status. A refusal in an envelope has the status 200."""
    status = int(response[9:12])
    if status == 429 or b'"ok": false' in response:
        return "refused"
    return "served" if status == 200 else status


async def burst(web, path, size):
    return Counter(map(outcome, await send_raw(web, [f"GET {path} HTTP/1.1".encode()] * size)))
