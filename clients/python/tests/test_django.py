"""The Django adapter. test_jobs.py runs it under gunicorn."""

import asyncio
from types import SimpleNamespace

import django
import pytest
from django.conf import settings

settings.configure(
    SECRET_KEY="test",
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth"],
    RATE_LIMIT={"url": "memory://"},
)
django.setup()

from django.conf.urls.i18n import i18n_patterns
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpResponse, StreamingHttpResponse
from django.test import AsyncClient, AsyncRequestFactory, Client, override_settings
from django.urls import include, path
from django.utils.decorators import method_decorator
from django.views import View
from rest_framework import authentication, decorators, exceptions, routers, viewsets
from rest_framework.response import Response

from redis_rl import Identity, by_user
from redis_rl.django import RateLimitThrottle, get_limiter, rate_limit

MIDDLEWARE = ["redis_rl.django.RateLimitMiddleware"]


def hello(request, **_):
    return HttpResponse("hello")


async def hello_async(request):
    return HttpResponse(str(request.rate_limit.remaining))


async def letters():
    yield "a"
    yield "b"


@method_decorator(rate_limit("2/hour"), name="dispatch")
class Report(View):
    def get(self, request):
        return HttpResponse("hello")


@method_decorator(rate_limit("2/hour"), name="dispatch")
class AsyncReport(View):
    async def get(self, request):
        return HttpResponse("hello")


class AsyncWithItsOwnDispatch(View):
    @rate_limit("2/hour")
    def dispatch(self, request):
        return super().dispatch(request)

    async def get(self, request):
        return HttpResponse("hello")


class ByHeader(authentication.BaseAuthentication):
    def authenticate(self, request):
        name = request.headers.get("X-User")
        if name == "forged":
            raise exceptions.AuthenticationFailed
        return name and (SimpleNamespace(pk=name, is_authenticated=True), None)


class Users(viewsets.ViewSet):
    authentication_classes = (ByHeader,)
    throttle_classes = (RateLimitThrottle,)

    def retrieve(self, request, pk, format=None):
        return Response(pk)


class Books(viewsets.ViewSet):
    @rate_limit("3/hour")
    def list(self, request):
        return Response([])

    def retrieve(self, request, pk):
        return Response(pk)

    @decorators.action(detail=False)
    @rate_limit("3/hour")
    def recent(self, request):
        return Response([])


def log_in(request):
    return Response(request.data["username"], 401)


by_name = rate_limit("1/hour", key=lambda request: request.data["username"].casefold())
api_view = decorators.api_view(["GET", "POST"])

router = routers.DefaultRouter()
router.register("books", Books, "book")
router.register("users", Users, "user")
urlpatterns = [
    path("plain/<int:id>/", hello),
    path("own", rate_limit("3/hour", key=by_user)(hello)),
    path("async", rate_limit("3/hour")(hello_async)),
    path("form", rate_limit("9/hour", methods=["POST"])(hello)),
    path("report", Report.as_view()),
    path("async-report", AsyncReport.as_view()),
    path("async-dispatch", AsyncWithItsOwnDispatch.as_view()),
    path("function", api_view(rate_limit("3/hour")(lambda request: Response([])))),
    path("login-below", api_view(by_name(log_in))),
    path("login-above", by_name(api_view(log_in))),
    path("crash", lambda request: 1 / 0),
    path("stream", lambda request: StreamingHttpResponse(iter("ab"))),
    path("async-stream", lambda request: StreamingHttpResponse(letters())),
    path("api/", include(router.urls)),
    *i18n_patterns(path("login", rate_limit("1/hour")(hello))),
]


@pytest.fixture
def configure(server):
    overrides = []

    def configure(middleware=MIDDLEWARE, **options):
        options = {"URL": server.url, "deadline": 20, **options}
        overrides.append(override_settings(MIDDLEWARE=middleware, RATE_LIMIT=options))
        overrides[-1].enable()

    yield configure
    for override in overrides[::-1]:
        override.disable()


def served(path, times=4, **headers):
    return sum(Client().get(path, headers=headers).status_code != 429 for _ in range(times))


def scopes(server):
    return {rule.partition(" on ")[2] for rule in server.stored_rules()}


def test_default_is_for_each_route_without_a_limit_of_its_own(configure, server):
    configure(default="1/hour")
    paths = ["/plain/1/", "/plain/2/", "/own", "/report", "/async", "/form"]
    assert [served(path) for path in paths] == [1, 0, 3, 2, 3, 1]
    assert scopes(server) == {"GET/plain/{id}/", "GET/own", "GET/report", "GET/async", "GET/form"}


@pytest.mark.parametrize("middleware", [MIDDLEWARE, []])
async def test_sync_and_async_views_under_asgi(configure, middleware):
    configure(middleware)
    for url in ("/async", "/own"):
        responses = [await AsyncClient().get(url) for _ in range(4)]
        assert [response.headers["X-RateLimit-Remaining"] for response in responses] == list("2100")
        assert responses[3].json()["rule"] == "3/hour"


def test_refusal_by_a_view_refunds_the_middleware(configure):
    configure(rules="9/month")
    assert served("/report", 6) == 2
    assert get_limiter().peek(Identity("ip", "127.0.0.1"), "9/month").remaining == 7


def test_language_prefix_buys_no_quota(configure):
    configure(["django.middleware.locale.LocaleMiddleware"])
    assert [served(f"/{language}/login") for language in ("en", "de", "pt-br")] == [1, 0, 0]


def test_slot_lasts_as_long_as_the_stream(configure):
    configure(rules="1 concurrent; 2/hour", refund_if=lambda status: status == 500)
    client = Client(raise_request_exception=False)
    assert [client.get("/crash").status_code for _ in range(3)] == [500] * 3
    response = client.get("/stream")
    assert client.get("/stream").json()["rule"] == "1 concurrent"
    response.close()
    assert b"".join(client.get("/stream")) == b"ab"


async def test_slot_lasts_as_long_as_the_async_stream(configure):
    configure(rules="1 concurrent")
    response = await AsyncClient().get("/async-stream")
    assert (await AsyncClient().get("/async")).status_code == 429
    assert [chunk async for chunk in response] == [b"a", b"b"]
    assert (await AsyncClient().get("/async")).status_code == 200


@pytest.mark.parametrize("middleware", [MIDDLEWARE, []])
def test_throttle_is_by_user(configure, server, middleware):
    configure(middleware, throttle="2/hour")
    assert [served("/api/users/1/", **{"X-User": name}) for name in "aba"] == [2, 2, 0]
    assert [served("/api/users/1/"), served("/api/users/2.json")] == [2, 0]
    refusal = Client().get("/api/users/1/")
    assert refusal.json() == {
        "detail": "Too many requests",
        "retry_after": int(refusal["Retry-After"]),
        "rule": "2/hour",
    }
    assert refusal["X-RateLimit-Limit"] == "2"
    assert scopes(server) == {"GET/api/users/{pk}/"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rules": "1/fortnight"}, "fortnight"),
        ({"rule": "1/s"}, "'rule'"),
        ({"URL": None}, '"url"'),
    ],
)
def test_bad_setting_stops_start_up(configure, options, cause):
    configure(**options)
    with pytest.raises(ImproperlyConfigured, match=cause):
        Client().handler.load_middleware()


async def test_caller_who_disconnects_is_not_refunded_as_a_500(configure):
    configure([])
    started = asyncio.Event()

    @rate_limit("1/hour; 1 concurrent", refund_if=lambda status: status == 500)
    async def slow(request):
        started.set()
        await asyncio.sleep(60)

    task = asyncio.create_task(slow(AsyncRequestFactory().get("/")))
    await started.wait()
    task.cancel()
    await asyncio.wait([task])
    assert [rule.rule for rule in get_limiter().usage(Identity("ip", "127.0.0.1")).rules] == [
        "1/hour on unmatched"
    ]


@pytest.mark.parametrize("middleware", [MIDDLEWARE, []])
@pytest.mark.parametrize("url", ["/async-report", "/async-dispatch"])
async def test_dispatch_of_a_class_with_async_handlers(configure, middleware, url):
    configure(middleware)
    assert [(await AsyncClient().get(url)).status_code for _ in range(3)] == [200, 200, 429]


async def test_default_counts_requests_that_match_no_route(configure, server):
    configure(default="2/hour")
    statuses = [(await AsyncClient().get(f"/{n}")).status_code for n in range(3)]
    statuses.append((await asyncio.to_thread(Client().get, "/3")).status_code)
    assert (statuses, scopes(server)) == ([404, 404, 429, 429], {"unmatched"})


def test_default_leaves_out_rest_framework_views_with_a_limit(configure):
    configure(default="1/hour")
    paths = ["/api/books/", "/api/books/recent/", "/function", "/api/books/1/"]
    assert [served(path) for path in paths] == [3, 3, 3, 1]


def test_middleware_counts_the_bad_tokens_that_no_throttle_sees(configure):
    configure(rules="4/hour", throttle="2/hour")
    assert served("/api/users/1/", 6, **{"X-User": "forged"}) == 4


@pytest.mark.parametrize("url", ["/login-below", "/login-above"])
def test_login_is_limited_by_the_name_in_a_form_or_in_json(configure, url):
    def log_in(name, **options):
        return Client().post(url, {"username": name}, **options).status_code

    configure()
    assert [log_in(name, content_type="application/json") for name in "abA"] == [401, 401, 429]
    assert [log_in("B"), log_in("c")] == [429, 401]
