"""Timing every call of a function, whichever kind of function it is."""

from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Any, TypeVar, cast

from truelap.timing.call import Call
from truelap.timing.compiling import when_compiled
from truelap.timing.tree import current

F = TypeVar("F", bound=Callable[..., Any])

Block = Callable[[], AbstractContextManager[object]]
NewCall = Callable[[], Call | None]


def name_of(function: Callable[..., object], attribute: str) -> str:
    """A function's `__name__` or `__qualname__`. A partial or a callable object has neither."""
    function = getattr(function, "func", function)
    return getattr(function, attribute, type(function).__name__)


def timed(function: F, block: Block, new_call: NewCall) -> F:
    """Wrap a function in `block()`. A generator is one call, which pauses at each `yield`."""
    import inspect

    if isinstance(function, staticmethod | classmethod):
        return cast(F, type(function)(timed(function.__func__, block, new_call)))

    def plain(*args: Any, **kwargs: Any) -> Any:
        with block():
            return function(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with block():
            return await function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _drive(function(*args, **kwargs), new_call))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        advance, given = inner.asend, None
        with _pausable(new_call()) as paused:
            while True:
                try:
                    item = await advance(given)
                except StopAsyncIteration:
                    return
                try:
                    with paused():
                        advance, given = inner.asend, (yield item)
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as error:
                    advance, given = inner.athrow, error

    kinds = (
        (inspect.iscoroutinefunction, coroutine),
        (inspect.isgeneratorfunction, generator),
        (inspect.isasyncgenfunction, async_generator),
    )
    wrapper = next((wrapper for is_kind, wrapper in kinds if is_kind(function)), plain)
    return cast(F, wraps(function)(wrapper))


def _untimed(inner: Generator[Any, Any, Any], new_call: NewCall) -> Generator[Any, Any, Any]:
    return inner


@when_compiled(_untimed)
def _drive(inner: Generator[Any, Any, Any], new_call: NewCall) -> Generator[Any, Any, Any]:
    advance: Callable[[Any], Any] = inner.send
    given = None
    with _pausable(new_call()) as paused:
        while True:
            try:
                # In a list, so that this frame does not keep a batch alive while the next is made.
                item = [advance(given)]
            except StopIteration as end:
                return end.value
            try:
                with paused():
                    advance, given = inner.send, (yield item.pop())
            except GeneratorExit:
                inner.close()
                raise
            except BaseException as error:
                advance, given = inner.throw, error


@contextmanager
def _pausable(call: Call | None) -> Iterator[Block]:
    """Run a call. During a pause, the consumer's laps are not inside the generator's."""
    outside = current.get()

    @contextmanager
    def paused() -> Iterator[None]:
        nonlocal outside
        if call:
            call.pause()
        inside = current.get()
        current.set(outside)
        try:
            yield
        finally:
            outside = current.get()
            current.set(inside)
            if call:
                call.resume()

    if call:
        call.start()
    try:
        yield paused
    finally:
        try:
            if call:
                call.stop()
        finally:
            current.set(outside)
