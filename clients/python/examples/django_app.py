"""A Django project in one file. Run with `gunicorn --workers 4 django_app:app`."""

import os
from unicodedata import normalize

import django
from django.conf import settings

settings.configure(
    SECRET_KEY="an example",
    ALLOWED_HOSTS=["localhost", "127.0.0.1"],
    ROOT_URLCONF=__name__,
    MIDDLEWARE=["redis_rl.django.RateLimitMiddleware"],
    # REST framework answers a bad token before its throttles run. These rules count those too.
    RATE_LIMIT={"url": os.environ.get("REDIS_URL", "redis://localhost"), "rules": "1000/minute"},
    REST_FRAMEWORK={"UNAUTHENTICATED_USER": None, "DEFAULT_AUTHENTICATION_CLASSES": []},
)
django.setup()

from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path
from rest_framework.response import Response
from rest_framework.views import APIView

from redis_rl import Rule
from redis_rl.django import RateLimitThrottle, rate_limit

by_name = Rule(
    "3/minute ban 15m",
    key=lambda request: normalize("NFKC", request.data.get("name", "")).strip().casefold(),
)


# Only failed attempts count, against the name and against the address.
@rate_limit(by_name, "5/minute", methods=["POST"], refund_if=lambda status: status < 400)
def login(request):
    if request.POST.get("password") != "sesame":
        return HttpResponse("Wrong name or password", status=401)
    return HttpResponse("Welcome")


class Search(APIView):
    throttle_classes = (RateLimitThrottle,)
    throttle_rules = "10/minute; 1000/day"

    def get(self, request):
        return Response({"results": []})


urlpatterns = [path("login", login), path("search", Search.as_view())]
app = get_wsgi_application()
