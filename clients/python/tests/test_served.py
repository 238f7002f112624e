"""Through real uvicorn and Sanic servers."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
from servers import FAULTS, HOST, PATIENT, Redis, Web, eventually
from web import CLIENT, burst, fetch, outcome, send_raw
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

ASGI_LIMITS_OF_100 = ["/middleware/", "/dependency/", "/environment/"]
EXACT = {"served": 100, "refused": 900}


def variables(server, deadline=PATIENT):
    return {
        "REDIS_URL": server.url,
        "RATE_LIMIT_ENABLED": "True",
        "RATE_LIMIT_WINDOW_SECONDS": "86400",
        "RATE_LIMIT_DEADLINE_SECONDS": str(deadline),
    }


def start_uvicorn(directory, server, *options, **settings):
    options = "--no-access-log", "--timeout-keep-alive", 60, *options
    return Web(directory, "uvicorn", "fastapi_site:app", *options, **variables(server, **settings))


def start_sanic(directory, server, factory, *options, **settings):
    options = "--factory", *(options or ["--single-process"])
    return Web(
        directory,
        "sanic",
        f"sanic_site:{factory}",
        *options,
        SANIC_BACKLOG="2048",
        **variables(server, **settings),
    )


# Each test has its own, since a worker remembers a flood for a second after Redis is emptied.
@pytest.fixture
def uvicorn(tmp_path_factory, server):
    with start_uvicorn(tmp_path_factory.mktemp("web"), server) as web:
        yield web


@pytest.fixture
def sanic(tmp_path_factory, server):
    with start_sanic(tmp_path_factory.mktemp("web"), server, "installed") as web:
        yield web


@pytest.fixture(autouse=True)
def empty_server(server):
    pass


def codes(web, path, headers_of_each, **options):
    return [fetch(web, path, headers, **options).status_code for headers in headers_of_each]


@pytest.mark.parametrize("path", ASGI_LIMITS_OF_100)
async def test_burst_through_uvicorn(uvicorn, path):
    assert await burst(uvicorn, path, 1000) == EXACT


async def test_burst_through_several_uvicorn_workers(tmp_path, server):
    options = "--workers", 2, "--loop", "asyncio", "--http", "h11"
    options += "--timeout-worker-healthcheck", 120
    with start_uvicorn(tmp_path, server, *options) as web:
        eventually(lambda: web.log.count("Application startup complete") == 2, within=60)
        for path in ASGI_LIMITS_OF_100:
            assert await burst(web, path, 1000) == EXACT


@pytest.mark.parametrize("workers", [1, 2])
async def test_burst_through_sanic(tmp_path, server, workers):
    with start_sanic(tmp_path, server, "by_hand", "--workers", workers) as web:
        eventually(lambda: web.log.count("Starting worker") == workers, within=60)
        assert await burst(web, "/a", 1000) == EXACT


def test_sanic_under_uvicorn_gives_two_peers_two_quotas(tmp_path, server):
    with Web(tmp_path, "uvicorn", "sanic_site:installed", "--factory", **variables(server)) as web:
        assert codes(web, "/a", [None] * 4) == [200, 200, 200, 429]
        assert codes(web, "/a", [None], source="127.0.0.2") == [200]


async def test_blocking_handler_lets_nothing_through(uvicorn):
    block, hit = b"GET /hasty/block HTTP/1.1", b"GET /hasty/ HTTP/1.1"
    responses = await send_raw(uvicorn, [hit] * 10 + [block] + [hit] * 10 + [block])
    assert [outcome(response) for response in responses].count("served") == 3 + 2


async def test_clients_that_hang_up_do_not_disturb_the_others(uvicorn):
    async def hang_up():
        _, writer = await asyncio.open_connection(HOST, uvicorn.port)
        writer.write(b"GET /two/ HTTP/1.1\r\nHost: test\r\n\r\n")
        writer.close()

    results = await asyncio.gather(
        burst(uvicorn, "/middleware/", 150), *(hang_up() for _ in range(100))
    )
    assert results[0] == {"served": 100, "refused": 50}


@pytest.fixture(scope="module")
def fragile(tmp_path_factory):
    """A Redis to break, and every integration in front of it with the status that it falls to."""
    directory = tmp_path_factory.mktemp("fragile")
    with ExitStack() as stack:
        server = stack.enter_context(Redis(directory))
        webs = [
            start_uvicorn(directory, server, deadline=0.25),
            start_sanic(directory, server, "by_hand", deadline=0.25),
            start_sanic(directory, server, "installed", deadline=0.25),
        ]
        for web in webs:
            stack.callback(web.stop)
        for web in webs:
            web.wait_until_listening()
        routes = [(webs[0], path, 200) for path in ASGI_LIMITS_OF_100]
        yield (
            server,
            [*routes, (webs[0], "/strict/", 503), (webs[1], "/a", 200), (webs[2], "/a", 503)],
        )


@pytest.mark.parametrize("fault", FAULTS)
def test_outage_policy_and_never_a_500(fragile, fault):
    server, routes = fragile

    def wait_until_all_limit():
        for web, path, _ in routes:

            def limits(web=web, path=path):
                server.client.flushall()
                return fetch(web, path).status_code == 200 and server.stored_keys()

            eventually(limits)

    wait_until_all_limit()
    with getattr(server, fault)():
        for web, path, status in routes:
            responses = [fetch(web, path) for _ in range(20)]
            # Not every request waits for a deadline.
            assert min(response.elapsed for response in responses).total_seconds() < 0.25
            assert {response.status_code for response in responses} == {status}
            assert not any("x-ratelimit-limit" in response.headers for response in responses)
    wait_until_all_limit()


def test_exempt_path_is_served_while_others_wait_for_redis(uvicorn, server):
    with ThreadPoolExecutor(1) as pool:
        with server.frozen():
            waiting = pool.submit(fetch, uvicorn, "/middleware/")
            for _ in range(10):
                assert fetch(uvicorn, "/middleware/health").status_code == 200
            assert not waiting.done()
        assert waiting.result().headers["x-ratelimit-remaining"] == "99"


@pytest.mark.parametrize(
    "values",
    [
        [f"198.51.100.{n}, {CLIENT}" for n in range(3)],
        [f"{CLIENT}:1111", f"{CLIENT}:2222", f"::ffff:{CLIENT}"],
        ["2001:db8::1", "2001:db8::2", "[2001:db8:0:ff::3]:80"],
        ["one", "two", "three"],
    ],
    ids=["forged", "ports", "ipv6", "junk"],
)
def test_forwarded_for_buys_no_new_quota(uvicorn, sanic, server, values):
    headers = [{"X-Forwarded-For": value} for value in values]
    assert codes(uvicorn, "/two/", headers) == [200, 200, 429]
    assert codes(sanic, "/a", headers + headers[:1]) == [200, 200, 200, 429]
    remaining = [
        fetch(uvicorn, "/environment/", h).headers["x-ratelimit-remaining"] for h in headers
    ]
    assert remaining == ["99", "98", "97"]
    assert fetch(uvicorn, "/two/", {"X-Forwarded-For": "192.0.2.1"}).status_code == 200


async def test_odd_requests_cause_no_outage_and_leave_no_secret(uvicorn, sanic, server):
    values = [b"hunter2", b"hunter2" * 500, b"\xff\xfehunter2", b"{}", b"}{ AND LIMIT 9", b","]
    paths = [b"%00%0d*1", b"%ff%fe", b"%7B%7D", b"%", b"a" * 3000, b"%ed%a0%80"]
    for web, root in ((uvicorn, b"/keyed/"), (sanic, b"/")):
        heads = [
            b"GET %b%b HTTP/1.1\r\nX-API-Key: %b\r\nX-Forwarded-For: %b,192.0.2.%d"
            % (root, path, value, value[:50], number)
            for number, (path, value) in enumerate(zip(paths, values, strict=True))
        ]
        for response in await send_raw(web, heads):
            assert b"x-ratelimit-remaining" in response.lower()
            assert outcome(response) in ("served", 404)
        assert "hunter2" not in web.log
        assert "unavailable" not in web.log
    assert "hunter2" not in "".join(server.stored_keys())
    assert max(map(len, server.stored_keys())) < 120


@pytest.mark.parametrize("root", ["/two", "/environment"])
def test_stream_passes_chunk_by_chunk(uvicorn, root):
    with httpx.stream(
        "GET", f"{uvicorn.url}{root}/stream", timeout=60, trust_env=False
    ) as response:
        lines = response.iter_lines()
        assert next(lines) == "first"
        fetch(uvicorn, "/release")
        assert list(lines) == ["last"]
    assert "x-ratelimit-remaining" in response.headers


def test_crash_has_the_headers(uvicorn, sanic):
    for response in (fetch(uvicorn, "/two/crash"), fetch(sanic, "/crash")):
        assert response.status_code == 500
        assert "x-ratelimit-remaining" in response.headers
    eventually(lambda: "a bug in the handler" in uvicorn.log)


@pytest.mark.parametrize("root", ["/two", "/two-per-route"])
def test_websocket_handshake_counts_once(uvicorn, root):
    url = f"ws://{HOST}:{uvicorn.port}{root}/socket"
    for _ in range(2):
        with connect(url, proxy=None) as socket:
            for text in "abc":
                socket.send(text)
                assert socket.recv() == text
    with pytest.raises(InvalidStatus) as refusal, connect(url, proxy=None):
        pass
    assert refusal.value.response.status_code == 429
    assert "retry-after" in refusal.value.response.headers


def test_preflight_is_free_and_a_refusal_has_cors_headers(uvicorn, sanic, server):
    origin = {"Origin": "https://shop.example"}
    preflight = {**origin, "Access-Control-Request-Method": "GET"}
    for web, path in ((uvicorn, "/cors/"), (uvicorn, "/two/"), (sanic, "/a")):
        assert 429 not in codes(web, path, [preflight] * 5, method="OPTIONS")
    assert server.stored_keys() == []
    assert codes(uvicorn, "/two/", [origin] * 3, method="OPTIONS")[-1] == 429

    refusal = [fetch(uvicorn, "/cors/", origin) for _ in range(3)][-1]
    assert (refusal.status_code, refusal.headers["access-control-allow-origin"]) == (429, "*")
    envelope = [fetch(uvicorn, "/environment/", origin) for _ in range(101)][-1]
    assert (envelope.json()["ok"], envelope.headers["access-control-allow-origin"]) == (False, "*")


def test_a_preflight_with_a_body_is_counted(uvicorn, sanic):
    preflight = {"Origin": "https://shop.example", "Access-Control-Request-Method": "GET"}
    for web, path in ((uvicorn, "/two/"), (sanic, "/a")):
        assert codes(web, path, [preflight] * 5, method="OPTIONS", content=b"call")[-1] == 429


def test_sanic_gives_two_peers_two_quotas(sanic):
    assert codes(sanic, "/a", [None] * 4) == [200, 200, 200, 429]
    assert codes(sanic, "/a", [None], source="127.0.0.2") == [200]


def test_sanic_charges_all_or_nothing_in_one_command(sanic, server):
    assert codes(sanic, "/a?user=7", [{"X-API-Key": "k"}] * 3) == [200, 200, 429]
    assert server.calls("rl.all") == 3
    refusal = fetch(sanic, "/a?user=7")
    assert refusal.json() == {
        "detail": "Too many requests",
        "retry_after": int(refusal.headers["retry-after"]),
        "rule": "2/3600s",
    }
    assert refusal.headers["x-ratelimit-limit"] == "2"
    assert codes(sanic, "/b", [None] * 3) == [200, 200, 429]


def test_sanic_path_has_one_quota_however_it_is_spelt(sanic):
    spellings = ["/café", "/caf%c3%a9", "/%63af%C3%A9", "/café/", "/café?x=1", "/c%61fé"]
    responses = [fetch(sanic, path, source=f"127.0.0.{n}") for n, path in enumerate(spellings, 1)]
    assert [response.status_code for response in responses] == [200] * 5 + [429]


def test_sanic_stream(sanic):
    response = fetch(sanic, "/stream")
    assert (response.text, response.headers["x-ratelimit-remaining"]) == ("first last", "2")


def exit_log(web):
    try:
        assert web.process.wait(60) != 0
    finally:
        web.stop()
    return web.log


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rules": ["10/fortnight"]}, "unknown unit 'fortnight'"),
        ({"rules": ["1/s"], "trusted_proxies": ["10.0.0/8"]}, "trusted_proxies has a bad network"),
    ],
)
def test_uvicorn_does_not_start_with_a_bad_setting(tmp_path, options, cause):
    web = Web(tmp_path, "uvicorn", "misconfigured:app", OPTIONS=json.dumps(options))
    assert cause in exit_log(web)


def test_uvicorn_does_not_start_with_a_bad_variable(tmp_path, server):
    web = Web(tmp_path, "uvicorn", "fastapi_site:app", **variables(server), RATE_LIMIT_LIMIT="lots")
    assert "RATE_LIMIT_LIMIT must be a whole number" in exit_log(web)


def test_daphne_closes_a_websocket_that_the_dependency_refuses(tmp_path, server):
    with Web(tmp_path, "daphne", "fastapi_site:app", **variables(server)) as web:
        url = f"ws://{HOST}:{web.port}/two-per-route/socket"
        for _ in range(2):
            with connect(url, proxy=None, open_timeout=60) as socket:
                socket.send("a")
                assert socket.recv() == "a"
        with pytest.raises(InvalidStatus, match="403"), connect(url, proxy=None, open_timeout=60):
            pass


def test_sanic_adapter(tmp_path, server):
    with start_sanic(tmp_path, server, "adapted") as web:
        assert codes(web, "/users/0", [None] * 4) == [404] * 4
        assert [fetch(web, f"/users/{n}?user=ann").json() for n in (1, 2, 3)] == [2, 1, 0]
        assert fetch(web, "/users/4?user=ann").json()["rule"] == "3/hour"
        assert "rl:{user:ann} 3/hour on GET/users/{id}" in server.stored_rules()
        assert codes(web, "/stream", [None] * 3) == [200, 200, 429]
        assert codes(web, "/crash", [None] * 3) == [500, 500, 429]
        with httpx.stream("GET", f"{web.url}/endless", timeout=60, trust_env=False) as response:
            lines = response.iter_lines()
            assert next(lines) == "first"
            assert fetch(web, "/users/0").json()["rule"] == "1 concurrent"
        eventually(lambda: fetch(web, "/users/0").status_code == 404)
