"""What the adapters for blocking frameworks share."""

from collections.abc import Iterable, Iterator

from .._network.blocking import run
from .state import RequestState


class WatchedBody:
    """A response's body that frees the request's slots when it is used up or closed."""

    def __init__(self, body: Iterable[bytes], state: RequestState) -> None:
        self._body, self._state = body, state

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._body:  # noqa: UP028 (`yield from` would close the body a second time)
            yield chunk
        run(self._state.end())

    def close(self) -> None:
        try:
            if hasattr(self._body, "close"):
                self._body.close()
        finally:
            run(self._state.end())
