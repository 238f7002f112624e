"""Trouble on the client's side is no outage while the server can be reached."""

import os
import resource
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest
from servers import HOST, Redis, Relay, Web, eventually, free_port
from web import send_raw

from redis_rl._network import node

EXACT = (100, False)


def flood(limiter, meanwhile=ExitStack):
    """How many of 400 hits from 40 threads pass a limit of 100, and whether any was degraded."""
    together = threading.Barrier(40)

    def hits(_):
        together.wait()
        return [limiter.hit("u", "100/hour") for _ in range(10)]

    with meanwhile(), ThreadPoolExecutor(40) as pool:
        decisions = [decision for some in pool.map(hits, range(40)) for decision in some]
    return sum(map(bool, decisions)), any(decision.degraded for decision in decisions)


@contextmanager
def descriptors(count):
    """Holds this many more of them, or as many as there are."""
    with ExitStack() as stack:
        with suppress(OSError):
            for _ in range(count):
                stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        yield


@contextmanager
def no_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, limits[1]))
    try:
        with descriptors(512):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_process_is_out_of_descriptors(limiter):
    limiter.peek("u", "1/hour")
    assert flood(limiter, no_descriptors) == EXACT


def test_process_has_more_descriptors_than_select_takes(limiter):
    assert flood(limiter, lambda: descriptors(1100)) == EXACT


def test_server_is_at_maxclients(make_limiter, own_server):
    limiter = make_limiter(own_server.url)
    limiter.peek("u", "1/hour")
    own_server.client.config_set("maxclients", 2)
    assert flood(limiter) == EXACT


def test_idle_connection_is_kept_alive(make_limiter, own_server, monkeypatch):
    monkeypatch.setattr(node, "_KEEP_ALIVE_INTERVAL", 0.02)
    make_limiter(own_server.url).peek("u", "1/hour")
    eventually(lambda: own_server.calls("ping") >= 4)
    # One that the server closes is replaced without waiting for a hit.
    own_server.client.client_kill_filter(_type="normal", skipme=True)
    eventually(lambda: len(own_server.client.client_list()) == 2)


def test_connection_that_breaks_under_a_ping_is_replaced(make_limiter, own_server, monkeypatch):
    monkeypatch.setattr(node, "_KEEP_ALIVE_INTERVAL", 0.02)
    with Relay(server := own_server) as relay:
        make_limiter(relay.url).peek("u", "1/hour")
        relay.cut_at_next_reply = True
        eventually(lambda: not relay.cut_at_next_reply)
        pings = server.calls("ping")
        eventually(lambda: server.calls("ping") >= pings + 3)


async def test_greenlets_of_a_preloaded_application_each_have_a_deadline(tmp_path, server):
    options = "-k", "gevent", "--preload"
    with (
        Relay(server, delay=0.2) as far,
        Web(tmp_path, "gunicorn", "green:app", *options, REDIS_URL=far.url) as web,
    ):
        responses = [r for _ in range(2) for r in await send_raw(web, [b"GET / HTTP/1.1"] * 40)]
    assert sum(b"degraded=False" in response for response in responses) == 80


def test_threads_start_cold_over_tls(make_limiter, tmp_path):
    key, certificate, port = tmp_path / "key", tmp_path / "certificate", free_port()
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    )
    files = "-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    tls = "--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key
    with Redis(tmp_path, *tls, "--tls-auth-clients", "no"):
        url = f"rediss://localhost:{port}?ssl_ca_certs={certificate}&ssl_check_hostname=true"
        assert flood(make_limiter(url, deadline=2)) == EXACT


def test_first_address_drops_packets(make_limiter, server, monkeypatch):
    # A listener whose queue is full lets further connection attempts go unanswered.
    with socket.create_server(("127.0.0.2", server.port), backlog=0) as full, ExitStack() as stack:
        for _ in range(3):
            filler = stack.enter_context(socket.socket())
            filler.setblocking(False)
            filler.connect_ex(full.getsockname())
        rows = [
            (socket.AF_INET, socket.SOCK_STREAM, 0, "", (ip, server.port))
            for ip in ("127.0.0.2", HOST)
        ]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: rows)
        assert (
            not make_limiter(f"redis://localhost:{server.port}", deadline=1)
            .hit("u", "1/hour")
            .degraded
        )


@pytest.mark.parametrize("name", [None, "shop"])
def test_documented_acl_is_enough(make_limiter, own_server, name):
    commands = "+rl.hit +rl.mhit +rl.usage +rl.override +rl.ban +rl.reset +ping"
    own_server.client.execute_command(f"ACL SETUSER app on >pw ~rl:* {commands}")
    client = make_limiter.api.Redis(
        host=HOST, port=own_server.port, username="app", password="pw", client_name=name, protocol=2
    )
    limiter = make_limiter(client)
    assert not limiter.hit({"u": "9/hour", "v": "9/hour"}).degraded
    limiter.reset("v")
    assert limiter.usage("u").rules[0].used == 1
