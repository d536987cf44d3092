"""The crew of `hubbub work`: threads that run a command for a job, and print how it ended."""

import contextlib
import os
import shlex
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

from hubbub.apps.cli.output import note, write
from hubbub.core import tracing
from hubbub.core.durable import DurableSession
from hubbub.core.holdings import LOSSES, WAS_CANCELLED
from hubbub.core.session import Session
from hubbub.errors import Refused
from hubbub.jsontext import to_json
from hubbub.steps import Steps, checking, shell
from hubbub.verbs import queues
from hubbub.verbs.holding import HeldJob
from hubbub.verbs.live_output import LiveReply, Stopped
from hubbub.verbs.server import Server, Threads
from hubbub.wire.names import alias_key

# A system limits the size of an environment, and Linux that of each variable to 128 KiB.
_LONGEST_DATA_VARIABLE_BYTES = 64 << 10
# The end of stderr, where programs say what went wrong, must fit in a job's error.
_STDERR_CHARACTERS = 1800
_LOSS_CHECK_SECONDS = 0.015
_CANCELLED = {"outcome": "lost", "cause": WAS_CANCELLED}

Outcome = dict[str, Any]


class _Abandoned(Exception):
    """Ends a command whose job the server is giving back."""


class Commands(Threads):
    def __init__(self, server: Server, command: list[str], timeout: float) -> None:
        import hubbub.steps.descendants  # noqa: F401 - now, so that ending a command need not wait

        super().__init__(server, self._attempt_and_print)
        self._line, self._timeout = f"exec {shlex.join(command)}", timeout
        self._printing = threading.Lock()
        self._has_had_own_job = False
        self._stand_in: Session | None = None

    def end(self) -> Steps[None]:
        """Return once every command has ended, so that no job is given back while it runs."""
        yield from super().end()
        for thread in self.threads:
            yield thread.join

    def _attempt_and_print(self, job: HeldJob) -> Steps[None]:
        session = self._replier(job)
        reply = LiveReply(session, job)
        try:
            outcome = yield from self._run_and_settle(job, session, reply)
        except _Abandoned:
            return
        except Refused as refusal:
            if refusal.code not in LOSSES:
                raise  # no other job's reply could be stored either
            outcome = {"outcome": "lost", "cause": refusal.message}
        finally:
            yield from reply.abort()
        self._server.forget(job)
        about = {"id": job.message.id, "channel": job.message.channel, "attempt": job.attempt}
        with self._printing:
            write(to_json(about | outcome) + "\n")

    def _run_and_settle(self, job: HeldJob, session: Session, reply: LiveReply) -> Steps[Outcome]:
        try:
            return (yield from self._run_command(job, session, reply))
        except Stopped as stop:
            server, cause = self._server, str(stop)
            yield from server.store(queues.fail, server.session, job._holding, cause)
            return {"outcome": "dead", "cause": cause}

    def _run_command(self, job: HeldJob, session: Session, reply: LiveReply) -> Steps[Outcome]:
        def check() -> None:
            if job.loss is not None:
                raise job.loss
            if self._server.is_abandoned:
                raise _Abandoned

        with _environment(self._server.session, job) as env:
            steps = shell.run(
                self._line,
                stdin=job.message.text,
                env=env,
                timeout=self._timeout,
                on_output=reply.add_bytes,
            )
            ending = yield from checking(steps, check, _LOSS_CHECK_SECONDS)
        with self._printing:
            for line in ending.stderr.splitlines():
                note(line)
        if ending.failure:
            cause = ending.failure
        elif ending.is_cut:
            cause = "its output was too long for a reply"
        elif ending.is_garbled:
            cause = "its output was not UTF-8 text"
        elif job.message.ask and not ending.stdout.strip():
            cause = "it printed no answer to the question"
        else:
            try:
                return (yield from self._finish(job, session, reply, ending.stdout))
            except Refused as refusal:
                if refusal.code != "too_large":
                    raise
                cause = f"its reply was refused: {refusal.message}"
        yield from reply.abort()
        return (yield from self._give_back(job, cause, ending.stderr.strip()))

    def _finish(
        self, job: HeldJob, session: Session, reply: LiveReply, stdout: str
    ) -> Steps[Outcome]:
        output = stdout.removesuffix("\n")
        result = yield from self._server.store(reply.finish, session, job._holding, output)
        return {"outcome": "done", "reply": result["reply"]} if "reply" in result else _CANCELLED

    def _give_back(self, job: HeldJob, cause: str, stderr: str) -> Steps[Outcome]:
        server = self._server
        error = f"{cause}: {stderr[-_STDERR_CHARACTERS:]}" if stderr else cause
        result = yield from server.store(queues.nack, server.session, job._holding, None, error)
        if result.get("cancelled"):
            return _CANCELLED
        due = {"due": result["due"]} if "due" in result else {}
        return {"outcome": "dead" if result["dead"] else "returned", "cause": cause, **due}

    def _replier(self, job: HeldJob) -> Session:
        """The session that answers a job. A sender's `wait` skips replies under its own alias.

        A worker inherits HUBBUB_FROM, which may well be the alias of whoever sends the jobs.
        """
        session, sender = self._server.session, job.message.sender
        if alias_key(sender) != session.alias_key:
            return session
        if session.dialer.allows_any_alias:
            names = (self._server.group, "worker", "worker-2")
            name = next(each for each in names if alias_key(each) != session.alias_key)
            self._stand_in = self._stand_in or DurableSession(session.dialer, name)
            return self._stand_in
        if not self._has_had_own_job:
            self._has_had_own_job = True
            self._server.warn(
                f"these credentials speak only as the job's sender, {sender!r}, whose `wait` "
                "will skip the replies; give the worker its own"
            )
        return session


@contextlib.contextmanager
def _environment(session: Session, job: HeldJob) -> Iterator[dict[str, str]]:
    # A worker may itself be the command of another, whose job's data is not this one's.
    env = {name: x for name, x in os.environ.items() if not name.startswith("HUBBUB_JOB_")}
    if job._traced is not None:
        job._traced.enter()
    env = tracing.environment(env, job.message.extra)
    env["HUBBUB_FROM"] = session.require_alias()
    env["HUBBUB_JOB_CHANNEL"], env["HUBBUB_JOB_ID"] = job.message.channel, str(job.message.id)
    env["HUBBUB_JOB_ATTEMPT"] = str(job.attempt)
    if job.message.data is None:
        yield env
        return
    data = to_json(job.message.data).encode()
    if len(data) <= _LONGEST_DATA_VARIABLE_BYTES:
        env["HUBBUB_JOB_DATA"] = os.fsdecode(data)
    with tempfile.TemporaryDirectory(prefix="hubbub-job-") as folder:
        env["HUBBUB_JOB_DATA_FILE"] = path = os.path.join(folder, "data.json")
        with open(path, "wb") as file:
            file.write(data)
        yield env
