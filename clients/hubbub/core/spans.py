"""Spans by OpenTelemetry's conventions for messaging. Only a program with a tracer loads this.

A span that sends wraps the steps of its verb, and first writes its context into their arguments.
"""

import contextlib
import os
import weakref
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from hubbub.errors import HubbubError
from hubbub.message import Message
from hubbub.steps import Steps, T
from hubbub.version import VERSION
from hubbub.wire.fields import TRACE_FIELDS, trace_of

Fields = dict[str, Any]

_KINDS = {"send": SpanKind.PRODUCER, "process": SpanKind.CONSUMER, "settle": SpanKind.CLIENT}
_MESSAGE_ID = "messaging.message.id"
_GROUP = "messaging.consumer.group.name"


@lru_cache(maxsize=1)
def spans_of(provider: trace.TracerProvider) -> "Spans | None":
    is_real = not isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return Spans(provider) if is_real else None


class Attempt:
    """The span of one attempt at a job. It ends with the attempt, its client, or its `Job`."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self._end = weakref.finalize(self, span.end)
        self._end.atexit = False
        self._outer = context.get_current()

    def end(self, error_type: str | None = None, error: str | None = None) -> None:
        if error_type and self._end.alive:
            _mark_failed(self.span, error_type, error)
        self._end()

    def lose(self) -> None:
        self.end("lease_lost")

    def close(self) -> None:
        self.end("client_closed")

    def enter(self, previous: "Attempt | None" = None) -> None:
        """Become the current span, in place of the previous attempt of the same loop.

        A loop's turns do not nest with its body's blocks, so a context is never detached.
        """
        if previous is not None:
            previous.leave()
        self._outer = context.get_current()
        context.attach(trace.set_span_in_context(self.span))

    def leave(self) -> None:
        if trace.get_current_span() is self.span:
            context.attach(self._outer)


class Spans:
    def __init__(self, provider: trace.TracerProvider) -> None:
        self._provider, self._tracer = provider, provider.get_tracer("hubbub", VERSION)
        self._attempts = weakref.WeakValueDictionary[str, Attempt]()  # by the job's token

    def flush(self) -> None:
        """Export what has ended, for a process that exits without its `atexit` functions."""
        if force_flush := getattr(self._provider, "force_flush", None):
            force_flush()

    def current_fields(self) -> dict[str, str]:
        return _fields_of(trace.get_current_span())

    @contextlib.contextmanager
    def block(self, name: str) -> Iterator[Callable[[str, str], None]]:
        with self._tracer.start_as_current_span(name, _ambient()) as span:
            yield partial(_mark_failed, span)

    def send(self, steps: Steps[T], name: str, channel: str, batch: Fields) -> Steps[T]:
        """Trace the sending of a batch, which has `texts` and may have `extras`."""
        count = len(batch["texts"])
        attributes = {"messaging.batch.message_count": count} if count > 1 else {}
        with _ending(self._start(name, "send", channel, _ambient(), attributes)) as span:
            if fields := _fields_of(span):
                extras = batch.get("extras") or [None] * count
                batch["extras"] = [(extra or {}) | fields for extra in extras]
            result = yield from steps
            if count == 1 and isinstance(result, dict):
                span.set_attribute(_MESSAGE_ID, str(result["id"]))
            return result

    def ask(self, steps: Steps[Any], question: Fields) -> Steps[Any]:
        """Trace a question until the wait for its reply ends."""
        with _ending(self._start("ask", "send", question["channel"], _ambient(), {})) as span:
            if fields := _fields_of(span):
                question["extra"] = (question["extra"] or {}) | fields
            outcome = yield from steps
            span.set_attribute(_MESSAGE_ID, str(outcome.id))
            if outcome.reply is not None:
                for link in _links_to(propagate.extract(trace_of(outcome.reply.extra))):
                    span.add_link(link.context)
            elif outcome.failure is not None:
                _mark_failed(span, outcome.failure.code, str(outcome.failure))
            elif outcome.question is None:
                _mark_failed(span, "timeout")
            return outcome

    def begin(self, job: Message, group: str, number: int, token: str) -> Attempt:
        """Begin an attempt, in the trace of the job's sender or else in a new one."""
        parent = propagate.extract(trace_of(job.extra))
        attributes: Fields = {_MESSAGE_ID: str(job.id), _GROUP: group}
        if number == 1 and _links_to(parent):
            name, start = f"queued {job.channel}", job.ts * 1_000_000
            where = _where(job.channel) | attributes
            self._tracer.start_span(name, parent, attributes=where, start_time=start).end()
        attributes["messaging.hubbub.attempt"] = number
        span = self._start("process", "process", job.channel, parent, attributes, _links_to(parent))
        self._attempts[token] = attempt = Attempt(span)
        return attempt

    def settle(self, steps: Steps[T], verb: str, job: Fields, request: Fields) -> Steps[T]:
        """Trace the request that ends the attempt at `job`, and then end that attempt's span."""
        attempt = self._attempts.get(job["token"])
        parent = trace.set_span_in_context(attempt.span) if attempt else _ambient()
        name = {"failed": "fail", "released": "release"}.get(request.get("outcome", ""), verb)
        type = "send" if verb == "finish" else "settle"
        with _ending(
            self._start(name, type, job["channel"], parent, {_GROUP: job["group"]})
        ) as span:
            if verb == "finish" and (fields := _fields_of(span)):
                if "extras" in request:  # the reply was a stream
                    request["extras"] = [(request["extras"][0] or {}) | fields]
                else:
                    request["extra"] = (request.get("extra") or {}) | fields
            result = yield from steps
        if attempt is not None:
            if isinstance(result, dict) and "cancelled" in result:
                attempt.lose()
            attempt.end(name if name in ("nack", "fail") else None, request.get("error"))
        return result

    def _start(
        self,
        name: str,
        type: str,
        channel: str,
        parent: context.Context | None,
        attributes: Fields,
        links: list[Link] | None = None,
    ) -> Span:
        operation = {"messaging.operation.name": name, "messaging.operation.type": type}
        attributes = _where(channel) | operation | attributes
        return self._tracer.start_span(f"{name} {channel}", parent, _KINDS[type], attributes, links)


def _where(channel: str) -> Fields:
    return {"messaging.system": "hubbub", "messaging.destination.name": channel}


def _ambient() -> context.Context | None:
    """With no current span, the parent is the one that started this process."""
    if trace.get_current_span().get_span_context().is_valid:
        return None
    return propagate.extract(trace_of({x: os.environ.get(x.upper()) for x in TRACE_FIELDS}))


def _fields_of(span: Span) -> dict[str, str]:
    carrier: dict[str, str] = {}
    propagate.inject(carrier, trace.set_span_in_context(span))
    return trace_of(carrier)


def _links_to(parent: context.Context) -> list[Link]:
    span_context = trace.get_current_span(parent).get_span_context()
    return [Link(span_context)] if span_context.is_valid else []


def _mark_failed(span: Span, error_type: str, error: str | None = None) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR, error)


@contextlib.contextmanager
def _ending(span: Span) -> Iterator[Span]:
    try:
        yield span
    except Exception as error:
        code = error.code if isinstance(error, HubbubError) else type(error).__qualname__
        _mark_failed(span, code, str(error))
        raise
    finally:
        span.end()
