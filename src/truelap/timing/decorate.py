"""Wrap a function, coroutine or generator so that each call of it is timed."""

from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Any, cast

from truelap.timing.call import Call
from truelap.timing.compiling import F, when_compiled
from truelap.timing.tree import current

AnyGenerator = Generator[Any, Any, Any]
Block = Callable[[], AbstractContextManager[object]]
NewCall = Callable[[], Call | None]


def name_of(function: Callable[..., object], attribute: str) -> str:
    """Return a function's `__name__` or `__qualname__`, also for a partial or a callable object."""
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

    def generator(*args: Any, **kwargs: Any) -> AnyGenerator:
        return (yield from _timed_generator(function(*args, **kwargs), new_call))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        advance, sent = inner.asend, None
        with _pausable(new_call()) as paused:
            while True:
                try:
                    item = await advance(sent)
                except StopAsyncIteration:
                    return
                try:
                    with paused():
                        advance, sent = inner.asend, (yield item)
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as error:
                    advance, sent = inner.athrow, error

    kinds = (
        (inspect.iscoroutinefunction, coroutine),
        (inspect.isgeneratorfunction, generator),
        (inspect.isasyncgenfunction, async_generator),
    )
    wrapper = next((wrapper for is_kind, wrapper in kinds if is_kind(function)), plain)
    return cast(F, wraps(function)(wrapper))


def _untimed(inner: AnyGenerator, new_call: NewCall) -> AnyGenerator:
    return inner


@when_compiled(_untimed)
def _timed_generator(inner: AnyGenerator, new_call: NewCall) -> AnyGenerator:
    advance: Callable[[Any], Any] = inner.send
    sent = None
    with _pausable(new_call()) as paused:
        while True:
            try:
                # In a list, so that this frame does not keep a batch alive while the next is made.
                item = [advance(sent)]
            except StopIteration as end:
                return end.value
            try:
                with paused():
                    advance, sent = inner.send, (yield item.pop())
            except GeneratorExit:
                inner.close()
                raise
            except BaseException as error:
                advance, sent = inner.throw, error


@contextmanager
def _pausable(call: Call | None) -> Iterator[Block]:
    """Run a call, and yield a block that pauses it and puts the consumer's laps outside it."""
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
