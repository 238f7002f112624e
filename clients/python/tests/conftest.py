import asyncio
import inspect
import resource
import threading
from contextlib import contextmanager

import pytest
import redis
import redis.asyncio
from servers import PATIENT, Redis

from redis_rl import AsyncLimiter, Limiter

# A thousand simultaneous requests need more descriptors than the usual soft limit gives.
_soft, _hard = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (max(_soft, min(_hard, 8192)), _hard))


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.client.flushall()
    shared_server.client.config_resetstat()
    return shared_server


@pytest.fixture
def own_server(tmp_path):
    """For tests that break or reconfigure it."""
    with Redis(tmp_path) as server:
        yield server


class Blocking:
    """An `AsyncLimiter` on a loop of its own, so that one test serves both limiters."""

    def __init__(self, limiter):
        self._limiter = limiter
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def __getattr__(self, name):
        method = getattr(self._limiter, name)
        if name == "acquire":
            return lambda *args, **options: self._entered(method(*args, **options))
        assert inspect.iscoroutinefunction(method)
        return lambda *args, **options: self._run(method(*args, **options))

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    @contextmanager
    def _entered(self, scope):
        decision = self._run(scope.__aenter__())
        try:
            yield decision
        finally:
            self._run(scope.__aexit__(None, None, None))

    def close(self):
        self.aclose()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class Flavour:
    """Makes limiters of one kind. `api` is the matching redis-py package."""

    def __init__(self, api):
        self.api = api
        self.made = []

    def __call__(self, target, deadline=PATIENT, **options):
        kind = Limiter if self.api is redis else AsyncLimiter
        make = kind.from_url if isinstance(target, str) else kind
        limiter = make(target, deadline=deadline, **options)
        self.made.append(limiter if self.api is redis else Blocking(limiter))
        return self.made[-1]


@pytest.fixture(params=[redis, redis.asyncio], ids=["sync", "async"])
def make_limiter(request):
    flavour = Flavour(request.param)
    yield flavour
    for limiter in flavour.made:
        limiter.close()


@pytest.fixture
def limiter(make_limiter, server):
    return make_limiter(server.url)


@pytest.fixture(params=["redis", "memory"])
def any_limiter(request, make_limiter, server):
    """Each limiter on each store."""
    return make_limiter(server.url if request.param == "redis" else "memory://")


@pytest.fixture
def blocking_limiter(server):
    with Limiter.from_url(server.url, deadline=PATIENT) as limiter:
        yield limiter


@pytest.fixture
async def async_limiter(server):
    async with AsyncLimiter.from_url(server.url, deadline=PATIENT) as limiter:
        yield limiter
