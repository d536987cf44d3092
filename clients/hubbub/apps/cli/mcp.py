"""`mcp`."""

import click

from hubbub.apps.cli.common import alias_option, connect, examples
from hubbub.errors import HubbubError


@click.command(epilog=examples("claude mcp add hubbub -- hubbub mcp --as ada"))
@alias_option
def mcp(alias: str | None) -> None:
    """Serve Hubbub as MCP tools on stdin and stdout.

    An agent's runtime starts this. It also works where shell commands are sandboxed.
    """
    import asyncio
    import signal

    session = connect(alias, binds=False)
    session.require_alias()
    try:
        from hubbub.apps.mcp.server import serve
    except ImportError as error:
        raise HubbubError(
            "missing_extra",
            f"the MCP server needs the MCP SDK ({error}); run `pip install 'hubbub[mcp]'`",
        ) from None
    # The SDK reads stdin in a thread that no cancellation can end, so Ctrl-C would hang.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(serve(session))
