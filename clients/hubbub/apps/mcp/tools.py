"""The tools. A model reads their docstrings and descriptions, and pays for every word."""

from functools import partial
from typing import Annotated, Any, Literal

from mcp.server.mcpserver import Context
from pydantic import Field

from hubbub.apps.job_output import ShownClaim
from hubbub.apps.mcp.deliveries import Deliveries
from hubbub.apps.output_limit import DEFAULT_MAX_BYTES, page_result
from hubbub.apps.reply_output import ask_result
from hubbub.core import cursors
from hubbub.core.retry import LISTEN
from hubbub.core.session import Session
from hubbub.results import Page
from hubbub.steps import Steps
from hubbub.steps.eventloop import run
from hubbub.verbs import ask, channels, queues, read, send, wait
from hubbub.verbs.context.views import context
from hubbub.wire.jobs import DEFAULT_LEASE_SECONDS
from hubbub.wire.names import split_names

# Runtimes commonly give up on a tool after 60 s.
WAIT_SECONDS = 50.0

Result = dict[str, Any]
Channels = Annotated[str | list[str], Field(description="A channel, or several")]
Aliases = str | list[str] | None
Data = Annotated[dict[str, Any] | None, Field(description="JSON to carry beside the text")]
Since = Annotated[
    int | None, Field(description="Read after this id instead, and mark nothing as read")
]
Seconds = Annotated[float, Field(description="Seconds to wait; 0 polls")]
Group = Annotated[str, Field(description="The workers who share the jobs")]


def _names(to: Aliases) -> list[str] | None:
    """A model may write `a,b` as on the command line, meaning two aliases."""
    return split_names(to) if isinstance(to, str) else to


class Tools:
    """Each public method is a tool, and returns what the command of the same name prints."""

    def __init__(self, session: Session, deliveries: Deliveries) -> None:
        self._session = session
        self._deliveries = deliveries

    async def send(
        self,
        channel: str,
        text: str,
        to: Annotated[Aliases, Field(description="Whom it is for; everyone can read it")] = None,
        in_reply_to: Annotated[int | None, Field(description="The id that this answers")] = None,
        summary: Annotated[str | None, Field(description="One line, for a long text")] = None,
        data: Data = None,
        done: Annotated[bool, Field(description="This is your last message")] = False,
    ) -> Result:
        """Send a message to a channel, which is created if need be. The message is kept, so those
        who are not listening get it later. To answer a message marked `ask`, set `in_reply_to`."""
        steps = send.send(
            self._session,
            channel,
            text,
            to=_names(to),
            in_reply_to=in_reply_to,
            summary=summary,
            data=data,
            done=done,
        )
        receipt = await run(steps)
        fields = ("id", "channel", "subscribers", "recipients", "warning")
        return {name: value for name in fields if (value := getattr(receipt, name)) is not None}

    async def wait(
        self,
        call: Context,
        channel: Channels,
        timeout: Seconds = WAIT_SECONDS,
        for_me: Annotated[
            bool, Field(description="Wake only for a message to you, a reply to you or a done")
        ] = False,
        since: Since = None,
    ) -> Result:
        """Return your unread messages from others, blocking until there is one. `timed_out` is no
        error: call again to go on listening. If `remaining` is above 0, there is more to read."""
        start: cursors.Start = "stored" if since is None else since
        steps = wait.wait(
            self._session,
            channel,
            since=start,
            timeout=timeout,
            for_me=for_me,
            max_bytes=DEFAULT_MAX_BYTES,
        )
        return await self._receive(call, steps, waited=True)

    async def pull(self, call: Context, channel: Channels, since: Since = None) -> Result:
        """Return your unread messages at once, without blocking. If `remaining` is above 0, there
        is more to read."""
        start: cursors.Start = "stored" if since is None else since
        steps = read.pull(self._session, channel, since=start, max_bytes=DEFAULT_MAX_BYTES)
        return await self._receive(call, steps, waited=False)

    async def _receive(self, call: Context, steps: Steps[Page], *, waited: bool) -> Result:
        with self._deliveries.track(call.request_id) as delivery:
            await self._deliveries.settle_all()
            page = await run(steps)
            result = page_result(self._session, page, DEFAULT_MAX_BYTES, waited=waited)
            # Take the cursors out of the session. Otherwise another call could store them before
            # this result is known to have been received.
            shown = self._session.shown.take()
            delivery.if_received = partial(self._mark_read, shown)
            return result

    def _mark_read(self, shown: dict[str, int]) -> Steps[None]:
        for channel, cursor in shown.items():
            yield from cursors.store_cursor(self._session, channel, cursor, LISTEN)

    async def read(self, channel: str, id: int) -> Result:
        """Return one message whole. Use it when a message came with a `truncation_hint`."""
        return {"message": (await run(read.read(self._session, channel, id))).to_dict()}

    async def who(self, channel: str | None = None) -> Result:
        """Say who is listening to a channel at this moment, or to every channel."""
        return await run(channels.who(self._session, channel))

    async def list(self) -> Result:
        """List the channels, with their topics and message counts."""
        return {"channels": await run(channels.list_channels(self._session))}

    async def context(
        self,
        channel: str,
        fidelity: Annotated[
            Literal["full", "compact", "summary"],
            Field(description="Every word, an excerpt of each message, or a model's summary"),
        ] = "full",
        budget: Annotated[int, Field(description="The most bytes to return")] = DEFAULT_MAX_BYTES,
    ) -> Result:
        """Catch up on a channel: its history as one text, keeping the opening and the newest
        messages if it must be cut. Marks nothing as read."""
        steps = context(
            self._session, channel, fidelity=fidelity, budget=budget, timeout=WAIT_SECONDS
        )
        return {name: x for name, x in (await run(steps))._asdict().items() if x is not None}

    async def ask(
        self,
        channel: str,
        text: str | None = None,
        to: Annotated[Aliases, Field(description="Who may answer; default anyone")] = None,
        data: Data = None,
        timeout: Seconds = WAIT_SECONDS,
        resume: Annotated[
            int | None, Field(description="The `id` of your earlier ask, in place of text and to")
        ] = None,
    ) -> Result:
        """Send a question and wait for its `reply`. After `timed_out`, call with `resume` and do
        not ask again. If `question` is set, someone is waiting for you: answer it with `send` and
        `in_reply_to`, then resume."""
        steps = ask.converse(
            self._session, channel, text, to=_names(to), data=data, timeout=timeout, resume=resume
        )
        return ask_result(await run(steps), DEFAULT_MAX_BYTES)

    async def claim(
        self,
        call: Context,
        channel: str,
        group: Group,
        lease: Annotated[
            float, Field(description="Seconds until the job goes to another worker")
        ] = DEFAULT_LEASE_SECONDS,
        timeout: Seconds = WAIT_SECONDS,
    ) -> Result:
        """Take the oldest waiting job of a channel, blocking until there is one. Each message that
        is not a reply is a job for one worker of the group. Pass the `token` to `finish`."""
        claims = ShownClaim(self._session, channel, group, lease, None)
        with self._deliveries.track(call.request_id) as delivery:
            delivery.if_lost = claims.undo_latest
            return claims.result(await run(claims.next(queues.JobCore, timeout)))

    async def finish(
        self,
        channel: str,
        group: Group,
        token: str,
        outcome: Annotated[
            Literal["ack", "nack", "extend"],
            Field(description="ack: it is done. nack: give it back. extend: renew the lease"),
        ] = "ack",
    ) -> Result:
        """Finish a claimed job, give it back, or ask for more time. To report a result, first
        `send` it with `in_reply_to` set to the job's id."""
        if outcome == "ack":
            return await run(queues.ack(self._session, channel, token, group=group))
        if outcome == "nack":
            return await run(queues.nack(self._session, channel, token, group=group))
        return await run(queues.extend(self._session, channel, token, group=group))
