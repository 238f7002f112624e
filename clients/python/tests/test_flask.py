"""The Flask adapter. test_jobs.py runs it under gunicorn."""

import gc

import flask_login
import pytest
from flask import Blueprint, Flask, g, request
from flask.views import MethodView
from servers import eventually

from redis_rl import Identity, by_user
from redis_rl.flask import RateLimiter


@pytest.fixture
def app():
    app = Flask("site")
    app.secret_key = "test"
    return app


def route(app, path, *decorators, view=lambda **_: "hello"):
    def named(**values):
        return view(**values)

    for decorator in decorators:
        named = decorator(named)
    app.add_url_rule(path, path, named)


def served(app, path, times=4, **options):
    return sum(app.test_client().get(path, **options).status_code != 429 for _ in range(times))


def test_default_is_for_each_route_without_a_limit_of_its_own(app, blocking_limiter, server):
    limits = RateLimiter(app, limiter=blocking_limiter, default="1/hour")
    route(app, "/users/<int:id>")
    route(app, "/own", limits.limit("3/hour"))
    route(app, "/health", limits.exempt)
    blueprint = limits.limit("2/hour")(Blueprint("api", "api"))
    route(blueprint, "/inner")
    app.register_blueprint(blueprint, url_prefix="/api")

    class Report(MethodView):
        @limits.limit("2/day")
        def get(self):
            return "hello"

    app.add_url_rule("/report", view_func=Report.as_view("report"))
    paths = ["/users/1", "/users/2", "/own", "/health", "/api/inner", "/report", "/no", "/nor"]
    assert [served(app, path) for path in paths] == [1, 0, 3, 4, 2, 2, 1, 0]
    scopes = {rule.partition(" on ")[2] for rule in server.stored_rules()}
    assert scopes == {"GET/users/{id}", "GET/own", "GET/api/inner", "GET/report", "unmatched"}


def test_refusal_by_a_route_refunds_the_application(app, blocking_limiter):
    limits = RateLimiter(limiter=blocking_limiter, rules="3/month", headers="ietf")
    route(app, "/own", limits.limit("1/hour"))
    route(app, "/", view=lambda: str(g.rate_limit.remaining))
    limits.init_app(app)
    assert served(app, "/own") == 1
    response = app.test_client().get("/")
    assert (response.text, response.headers["RateLimit"][:14]) == ("1", '"3/month";r=1;')


@pytest.mark.parametrize("propagates", [False, True])
def test_slots_and_refunds_after_a_crash_and_a_stream(app, blocking_limiter, propagates):
    app.testing = propagates
    RateLimiter(
        app, limiter=blocking_limiter, rules="1 concurrent; 3/hour", refund_if=lambda s: s == 500
    )
    route(app, "/crash", view=lambda: 1 / 0)
    route(app, "/stream", view=lambda: iter("ab"))
    client = app.test_client()
    for _ in range(4):
        try:
            assert client.get("/crash").headers["X-RateLimit-Remaining"] == "0"
        except ZeroDivisionError:
            assert propagates
    with client.get("/stream"):
        assert client.get("/stream").json["rule"] == "1 concurrent"
    assert [client.get("/stream").text for _ in range(2)] == ["ab", "ab"]


def test_flask_login_users(app, blocking_limiter, server, caplog):
    class User(flask_login.UserMixin):
        def get_id(self):
            return "ann"

    flask_login.LoginManager(app).user_loader(lambda _: User())
    RateLimiter(app, limiter=blocking_limiter, rules="9/hour", key=by_user)
    route(app, "/login", view=lambda: str(flask_login.login_user(User())))
    client = app.test_client()
    client.get("/login")
    client.get("/")
    assert server.stored_keys() == ["rl:{no-user:127.0.0.1}", "rl:{user:ann}"]
    assert not caplog.records


def test_user_that_is_set_too_late_is_logged(app, blocking_limiter, caplog):
    RateLimiter(app, limiter=blocking_limiter, rules="9/hour", key=by_user)
    app.before_request(lambda: setattr(g, "user", "ann"))
    served(app, "/")
    assert caplog.text.count("only after the limiter") == 1


@pytest.mark.parametrize("name", [["ann"], {"a": 1}, 1.5, True, "\ud800"])
def test_any_json_value_is_an_identity(app, blocking_limiter, name):
    RateLimiter(app, limiter=blocking_limiter, rules="1/hour", key=lambda _: request.json["name"])
    route(app, "/")
    assert [app.test_client().get("/", json={"name": name}).status_code for _ in "ab"] == [200, 429]


def test_slot_of_a_response_that_was_dropped_runs_out(app, blocking_limiter):
    app.after_request(lambda response: app.response_class("replaced", response.status_code))
    RateLimiter(app, limiter=blocking_limiter, rules="1 concurrent lease 900ms")
    route(app, "/stream", view=lambda: iter("ab"))
    assert app.test_client().get("/stream").text == "replaced"
    gc.collect()
    eventually(lambda: not blocking_limiter.usage(Identity("ip", "127.0.0.1")).rules, within=10)


def test_default_stays_for_the_methods_that_a_limit_leaves_out(app, blocking_limiter):
    limits = RateLimiter(app, limiter=blocking_limiter, default="1/hour")
    posts, gets = limits.limit("9/hour", methods=["POST"]), limits.limit("3/hour", methods=["GET"])
    route(app, "/posts", posts)
    route(app, "/both", gets, posts)
    blueprint = posts(Blueprint("api", "api"))
    route(blueprint, "/inner")
    app.register_blueprint(blueprint)
    assert [served(app, path) for path in ("/posts", "/both", "/inner")] == [1, 3, 1]


def test_body_of_any_shape_is_no_500(app, blocking_limiter, caplog):
    limits = RateLimiter(app, limiter=blocking_limiter)
    route(app, "/cost", limits.limit("tokens=9/hour", cost=lambda request: request.json.get("n")))
    route(app, "/size", limits.limit("9/hour", cost=lambda request: len(request.json["n"])))
    route(app, "/name", limits.limit("2/hour", key=lambda request: request.json["n"].strip()))

    def statuses(path, *bodies):
        return [app.test_client().get(path, json=body).status_code for body in bodies]

    assert statuses("/cost", [1], {"n": {"other": 1}}, {"n": 2}) == [400, 400, 200]
    assert statuses("/size", {"n": 5}, [], {"n": "ab"}) == [400, 400, 200]
    assert statuses("/name", {}, {"n": 5}, [], {"n": "ann"}) == [200, 200, 429, 200]
    assert [record.exc_info is not None for record in caplog.records] == [True] * 3


@pytest.mark.parametrize("option", ["key", "cost", "skip"])
def test_callback_that_takes_no_request_fails_where_it_is_given(blocking_limiter, option):
    with pytest.raises(TypeError, match="must take one argument"):
        RateLimiter(limiter=blocking_limiter).limit("1/hour", **{option: lambda: 1})


def test_default_leaves_out_static_files(blocking_limiter, tmp_path):
    (tmp_path / "site.css").write_text("p {}")
    app = Flask("site", static_folder=tmp_path, static_url_path="/static")
    app.register_blueprint(Blueprint("shop", "shop", tmp_path, "/shop"))
    pages = Blueprint("pages", "pages")
    pages.add_url_rule("/page", "static", lambda: "no file")
    app.register_blueprint(pages)
    RateLimiter(app, limiter=blocking_limiter, default="2/hour")
    paths = ["/static/site.css", "/shop/site.css", "/page"]
    assert [served(app, path) for path in paths] == [4, 4, 2]
