"""The scope that gives each route a count of its own."""

import re
from functools import lru_cache

UNMATCHED = "unmatched"

# Neither HEAD, which runs the handler of GET, nor an invented method may buy another quota.
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE")
_QUOTA_OF_METHOD = {method: method for method in _METHODS} | {"HEAD": "GET"}


def route_scope(method: str, template: str | None) -> str:
    if template is None:
        return UNMATCHED
    return _QUOTA_OF_METHOD.get(method.upper(), "OTHER") + template


@lru_cache(maxsize=4096)
def with_braces(template: str) -> str:
    """A template of Flask or Django, with `<int:id>` or `(?P<id>...)` written as `{id}`."""
    template = re.sub(r"\(\?P<(\w+)>[^()]*\)", r"{\1}", template)
    return re.sub(r"(?<!\?P)<(?:[^<>]*:)?(\w+)>", r"{\1}", template)
