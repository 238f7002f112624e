"""Whole jobs, done as the manual says, with real servers and workers."""

import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise

import httpx
import pytest
from servers import PROJECT, Web, eventually
from web import fetch

FREE, PRO = {"X-API-Key": "free-key"}, {"X-API-Key": "pro-key"}


@pytest.fixture(scope="module")
def running_api(tmp_path_factory, shared_server):
    options = "--workers", 2, "--timeout-worker-healthcheck", 120
    directory, url = tmp_path_factory.mktemp("api"), shared_server.url
    with Web(directory, "uvicorn", "patient:metered_api", *options, REDIS_URL=url) as web:
        yield web


@pytest.fixture
def api(running_api, server):
    with httpx.Client(base_url=running_api.url, timeout=60, trust_env=False) as client:
        yield client


def used(api, key):
    return {name: rule["used"] for name, rule in api.get("/usage", headers=key).json().items()}


def test_metered_api_charges_what_was_used(api):
    def chat(key, **fields):
        return api.post("/chat", headers=key, json={"prompt": "a b", **fields})

    assert chat(FREE).text == "b\na\n"
    assert used(api, FREE) == {"requests": 1, "tokens": 4, "monthly": 4}
    assert chat(FREE, max_tokens=996).json()["rule"] == "tokens"
    assert chat(FREE, max_tokens=10**30).status_code == 400
    assert [chat(FREE).status_code for _ in range(5)] == [200] * 4 + [429]
    assert chat({"X-API-Key": "invented"}).status_code == 401
    assert chat(PRO, max_tokens=30_000).status_code == 200
    assert api.get("/usage", headers=PRO).json() == {
        "requests": {"used": 1, "limit": 600},
        "tokens": {"used": 4, "limit": 90_000},
    }
    paths = api.get("/openapi.json").json()["paths"]
    assert (
        "rule"
        in paths["/chat"]["post"]["responses"]["429"]["content"]["application/json"]["schema"][
            "required"
        ]
    )
    assert "429" not in paths["/health"]["get"]["responses"]


def test_metered_api_allows_three_streams_and_settles_those_that_break(api):
    long = {"headers": PRO, "json": {"prompt": "word " * 2000, "max_tokens": 20_000}}
    with ExitStack() as stack:
        streams = [
            stack.enter_context(api.stream("POST", "/chat", **long)).iter_lines() for _ in range(3)
        ]
        assert [next(stream) for stream in streams] == ["word"] * 3
        assert api.post("/chat", **long).json()["rule"] == "streams"
        assert used(api, PRO) == {"requests": 3, "tokens": 66_000, "streams": 3}
    eventually(lambda: 6000 < used(api, PRO)["tokens"] < 12_000 and "streams" not in used(api, PRO))


@pytest.mark.parametrize("example", ["django_app", "flask_app"])
def test_login_and_search_under_gunicorn(tmp_path, server, example):
    def log_in(name, password, source):
        form = {"name": name, "password": password}
        return fetch(
            web, "/login", method="POST", data=form, source=f"127.0.0.{source}"
        ).status_code

    options = "--workers", 3, "--threads", 4, "--preload"
    with Web(tmp_path, "gunicorn", f"patient:{example}", *options, REDIS_URL=server.url) as web:
        assert [log_in("ann", "sesame", 1) for _ in range(6)] == [200] * 6
        spellings = enumerate(["ann", "Ann", " ANN", "ann"], 2)
        assert [log_in(name, "guess", source) for source, name in spellings] == [401, 401, 401, 429]
        assert log_in("ann", "sesame", 9) == 429
        assert [log_in(f"user{n}", "guess", 10) for n in range(6)] == [401] * 5 + [429]
        with ThreadPoolExecutor(12) as pool:
            responses = list(pool.map(lambda _: fetch(web, "/search"), range(24)))
    assert Counter(response.status_code for response in responses) == {200: 10, 429: 14}
    assert {response.headers["X-RateLimit-Limit"] for response in responses} == {"10"}
    assert {r.json()["rule"] for r in responses if r.status_code == 429} == {"10/minute"}


def test_eight_processes_share_a_rate_in_turn(server):
    command = [sys.executable, PROJECT / "tests/apps/worker.py", server.url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with ExitStack() as stack:
        workers = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(8)]
        for worker in workers:
            assert worker.stdout.readline() == "ready\n"
        for worker in workers:
            worker.stdin.write("\n")
        turns = sorted(
            (float(line), n) for n, worker in enumerate(workers) for line in worker.stdout
        )
    assert len(turns) == 32 and server.calls("rl.hit") <= 64
    gaps = sorted(later[0] - earlier[0] for earlier, later in pairwise(turns))
    assert gaps[len(gaps) // 2] == pytest.approx(0.1, abs=0.02)
    assert {n for _, n in turns[:16]} == {n for _, n in turns[16:]} == set(range(8))


def test_an_applications_own_suite_needs_no_redis():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_flask_app.py"]
    assert "3 passed" in subprocess.check_output(command, cwd=PROJECT / "examples", text=True)


def example_of(page, heading, server):
    """The first Python example under a heading of the manual, on the tests' server."""
    text = (PROJECT.parents[1] / "docs" / page).read_text(encoding="utf-8").partition(heading)[2]
    code = re.search(r"(?s)```python\n(.*?)```", text)[1]
    return code.replace('"redis://localhost"', f"{server.url!r}, deadline=20")


def test_first_example_of_the_manual(server, capsys):
    exec(example_of("python.md", "# Python client", server), {})
    assert capsys.readouterr().out == "True 9\n"


@pytest.mark.parametrize(
    ("library", "runner"), [("slowapi", "uvicorn"), ("Flask-Limiter", "gunicorn")]
)
def test_application_that_has_moved_over(tmp_path, server, library, runner):
    def served(path, times):
        return sum(client.get(path).status_code == 200 for _ in range(times))

    (tmp_path / "moved.py").write_text(example_of("migration.md", f"### From {library}", server))
    with (
        Web(tmp_path, runner, "moved:app", source=tmp_path) as web,
        httpx.Client(base_url=web.url, timeout=60, trust_env=False) as client,
    ):
        assert [served("/", 22), served("/export", 3), served("/health", 22)] == [20, 2, 22]
        assert [served("/books", 6), served("/films", 6)] == [6, 4]
