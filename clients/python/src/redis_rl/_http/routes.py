"""The scope that gives each route a count of its own."""

import re
from functools import lru_cache

from .. import _core

route_scope = lru_cache(maxsize=4096)(_core.route_scope)


@lru_cache(maxsize=4096)
def with_braces(template: str) -> str:
    """A template of Flask or Django, with `<int:id>` or `(?P<id>...)` written as `{id}`."""
    template = re.sub(r"\(\?P<(\w+)>[^()]*\)", r"{\1}", template)
    return re.sub(r"(?<!\?P)<(?:[^<>]*:)?(\w+)>", r"{\1}", template)
