"""`serve`: call a handler for each job, and turn what it returns or raises into the job's end."""

import inspect
import logging
from collections.abc import Callable, Generator
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from hubbub.core.holdings import LOSSES
from hubbub.errors import HubbubError, Refused, bad_request
from hubbub.steps import Steps, driver, run, sigterm
from hubbub.verbs import handlers, notes, queues
from hubbub.verbs.holding import HeldJob
from hubbub.verbs.live_output import Stopped, Yielded
from hubbub.verbs.server import CallersThread, Crew, Server, Threads
from hubbub.verbs.subscribe import ENDINGS

_log = logging.getLogger("hubbub")
# These refusals of a reply are the handler's fault. Any other would meet every job's reply.
_BAD_REPLIES = ("bad_request", "too_large")
_NEEDS_LOOP = "an async handler needs the client of hubbub.aio"


def serve(server: Server, handler: Callable[..., Any], timeout: float | None) -> Steps[None]:
    attempts = Attempts(server, handler)
    crew: Crew
    interrupt = server.interrupt
    if driver.loop is not None:
        from hubbub.verbs.serve_tasks import Tasks  # asyncio is slow to import

        crew = Tasks(server, attempts.call, attempts.conclude)
    elif inspect.iscoroutinefunction(handler) or inspect.isasyncgenfunction(handler):
        raise bad_request(_NEEDS_LOOP)
    elif server.concurrency == 1:
        crew = CallersThread(server, attempts.in_thread)
        interrupt = crew.interrupt
    else:
        crew = Threads(server, attempts.in_thread)
    with sigterm.listening(interrupt):
        yield from server.serve(crew, timeout)


class Attempts:
    """Makes one attempt at a job: `call`, and then `conclude` with what came of that."""

    def __init__(self, server: Server, handler: Callable[..., Any]) -> None:
        self._server, self._call = server, handlers.caller(handler)

    def call(self, job: HeldJob) -> Any:
        notes.running.set((job.message.channel, job.message.id))
        if job._traced is not None:
            job._traced.enter()
        return self._call(job)

    def in_thread(self, job: HeldJob) -> Steps[HeldJob | None]:
        try:
            result = self.call(job)
            if type(result) is GeneratorType:
                result = run(self._stream(job, result))
        except Exception as error:
            return self.conclude(job, None, error)
        except BaseException as error:
            if self._server.blames_job(error):
                run(self.conclude(job, None, error))
            raise
        if type(result) is AsyncGeneratorType:
            raise bad_request(_NEEDS_LOOP)
        if type(result) is CoroutineType:
            result.close()
            raise bad_request(_NEEDS_LOOP)
        return self.conclude(job, result, None)

    def _stream(self, job: HeldJob, texts: Generator[Any, None, Any]) -> Steps[Yielded]:
        reply = Yielded(self._server.session, job)
        try:
            while True:
                yield from reply.take(next(texts))
        except StopIteration as end:
            reply.result = end.value
            return reply
        except BaseException:
            yield from reply.abort()
            texts.close()
            raise

    def conclude(
        self, job: HeldJob, result: Any, error: BaseException | None
    ) -> Steps[HeldJob | None]:
        """End a job unless it has ended already, and return the next if that came with it."""
        server = self._server
        if type(result) is Yielded and (server.is_abandoned or not server.holds(job)):
            yield from result.abort()
        if server.is_abandoned:
            return None
        try:
            if not server.holds(job):
                if error is not None and not job.lost:
                    _log.error("%s failed after it had ended", _name(job), exc_info=error)
            elif error is None:
                try:
                    return (yield from self._reply(job, result))
                except Stopped as stop:
                    yield from self._report(job, stop)
                except Refused as refusal:
                    if refusal.code not in _BAD_REPLIES:
                        raise
                    yield from self._report(job, refusal, f"its reply was refused: {refusal}")
            else:
                yield from self._report(job, error)
        except HubbubError as failure:
            if isinstance(failure, Refused) and failure.code not in (*LOSSES, *ENDINGS):
                raise
            _log.warning("the end of %s was not confirmed: %s", _name(job), failure)
        server.forget(job)
        return None

    def _reply(self, job: HeldJob, result: Any) -> Steps[HeldJob | None]:
        """Return the steps that end a job with its handler's result."""
        server = self._server
        if type(result) is Yielded:
            if result.texts:
                return self._end_stream(job, result)
            result = result.result
        if isinstance(result, str):
            return server.finish_and_claim(job, queues.finish, result)
        if result is None and not job.message.ask:
            return server.finish_and_claim(job, queues.ack)
        data = None if result is None else handlers.as_data(result, server.session.encode)
        return server.finish_and_claim(job, queues.finish, "", data)

    def _end_stream(self, job: HeldJob, reply: Yielded) -> Steps[HeldJob | None]:
        server, text = self._server, "".join(reply.texts)
        try:
            data = handlers.as_data(reply.result, server.session.encode)
            return (yield from server.finish_and_claim(job, reply.finish, text, data))
        finally:
            yield from reply.abort()

    def _report(self, job: HeldJob, error: BaseException, cause: str = "") -> Steps[None]:
        server, session = self._server, self._server.session
        if isinstance(error, handlers.Unfit | Stopped):
            _log.warning("%s failed: %s", _name(job), error)
            yield from server.store(queues.fail, session, job._holding, str(error))
        else:
            _log.warning("%s failed at attempt %d", _name(job), job.attempt, exc_info=error)
            yield from server.store(queues.nack, session, job._holding, None, cause or error)


def _name(job: HeldJob) -> str:
    return f"job {job.message.id} of {job.message.channel!r}"
