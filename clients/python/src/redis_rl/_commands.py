"""The module's commands as bytes on the wire.

What does not depend on the identity is packed once, because redis-py's general packer would cost
more than all the rest of a hit.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

from ._check import Check
from ._settings import MAX_WINDOW_MS

# Some arguments of a command: how many they are, and their bytes.
Arguments: TypeAlias = tuple[int, bytes]


def _pack(*words: bytes) -> Arguments:
    return len(words), b"".join([b"$%d\r\n%b\r\n" % (len(word), word) for word in words])


def command(*words: bytes) -> bytes:
    return b"*%d\r\n%b" % _pack(*words)


def seconds(milliseconds: int) -> bytes:
    whole, fraction = divmod(milliseconds, 1000)
    return b"%d.%03d" % (whole, fraction) if fraction else b"%d" % whole


HIT = _pack()
PEEK = _pack(b"PEEK")
FORCE = _pack(b"FORCE")


def refund(age_ms: int) -> Arguments:
    return _pack(b"REFUND", b"AGE", seconds(min(age_ms, MAX_WINDOW_MS)))


_NAMES = {"log": b"FIXED", "slide": b"SLIDE", "bucket": b"BUCKET", "quota": b"QUOTA"}
_COMMANDS = {algorithm: _pack(b"RL." + name)[1] for algorithm, name in _NAMES.items()}
_KEYWORDS = {algorithm: _pack(name)[1] for algorithm, name in _NAMES.items()}
_ALL = _pack(b"RL.ALL")[1]
_AND = _pack(b"AND")[1]


@lru_cache(maxsize=4096)
def _terms(window_ms: int | None, limit: int, cost: int, burst: int | None) -> Arguments:
    words = [] if window_ms is None else [seconds(window_ms)]
    words += (b"LIMIT", b"%d" % limit)
    if cost != 1:
        words += (b"COST", b"%d" % cost)
    if burst is not None:
        words += (b"BURST", b"%d" % burst)
    return _pack(*words)


def _after_key(check: Check) -> Arguments:
    rule = check.rule
    if rule.algorithm == "slide":
        window, index = seconds(rule.rate.window_ms), b"%d" % check.index
        timing = _pack(check.previous_key, window, index, seconds(check.now_ms))
    elif rule.algorithm == "quota":
        timing = _pack(seconds(check.time_left_ms))
    else:
        return _terms(rule.rate.window_ms, check.limit, check.cost, rule.burst)
    count, terms = _terms(None, check.limit, check.cost, None)
    return timing[0] + count, timing[1] + terms


def judge(checks: Sequence[Check], mode: Arguments) -> bytes:
    """The one command that applies `mode` to all of `checks`."""
    first = checks[0]
    if len(checks) == 1 and first.rule.ban_ms is None:
        count, rest = _after_key(first)
        return b"*%d\r\n%b$%d\r\n%b\r\n%b%b" % (
            2 + count + mode[0],
            _COMMANDS[first.rule.algorithm],
            len(first.key),
            first.key,
            rest,
            mode[1],
        )
    total, clauses = mode[0], []
    for check in checks:
        count, rest = _after_key(check)
        if check.rule.ban_ms is not None:
            ban = _pack(b"BAN", check.ban_key, seconds(check.rule.ban_ms))
            count, rest = count + ban[0], rest + ban[1]
        keyword = _KEYWORDS[check.rule.algorithm]
        clauses.append(b"$%d\r\n%b\r\n%b%b" % (len(check.key), check.key, keyword, rest))
        # The key, the keyword, and the RL.ALL or AND before them.
        total += count + 3
    return b"*%d\r\n%b%b%b" % (total, _ALL, _AND.join(clauses), mode[1])
