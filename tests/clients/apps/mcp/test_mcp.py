"""The MCP server as a process, driven by the SDK's own client."""

import asyncio
import json
import os
import signal

import pytest
from mcp import Client, StdioServerParameters

from tests.support import DEADLINE, HUBBUB, kill_broker, until


class Tools:
    def __init__(self, client):
        self.client = client

    async def __call__(self, name, /, **arguments):
        result = await self.client.call_tool(name, arguments)
        fields = json.loads(result.content[0].text)
        assert fields["ok"] is not result.is_error
        return fields


def with_server(scenario, **options):
    async def main():
        server = StdioServerParameters(
            command=HUBBUB, args=["mcp", "--as", "ada"], env=dict(os.environ)
        )
        async with Client(server, **options) as client:
            await scenario(Tools(client))

    asyncio.run(main())


def eventually(condition):
    return asyncio.to_thread(until, condition)


def test_a_conversation_a_question_and_a_job(connect, home):
    bo = connect("bo")

    async def scenario(call):
        tools = {tool.name: tool for tool in (await call.client.list_tools()).tools}
        assert " ".join(tools) == "send wait pull read who list context ask claim finish"
        for name in ("wait", "ask", "claim"):
            assert tools[name].input_schema["properties"]["timeout"]["default"] == 50
        assert "'ada'" in call.client.instructions

        waiting = asyncio.create_task(call("wait", channel="c"))
        await eventually(lambda: bo.who("c")["subscribers"])
        assert (await call("who", channel="c"))["subscribers"] == ["ada"]
        assert (await call("send", channel="c", text='{"is": "text"}', to="bo"))["id"] == 1
        bo.send("c", "hello", data={"raw": b"\0"})
        assert [each["data"] for each in (await waiting)["messages"]] == [{"raw": "AA=="}]
        assert (await call("pull", channel=["c"]))["messages"] == []
        assert bo.read("c", 1).text == '{"is": "text"}'

        kill_broker(home)
        bo.send("c", "x" * 100_000)
        [clipped] = (await call("pull", channel="c"))["messages"]
        assert "truncation_hint" in clipped and len(clipped["text"]) < 24_000
        assert len((await call("read", channel="c", id=3))["message"]["text"]) == 100_000
        assert "hello" in (await call("context", channel="c", fidelity="compact"))["text"]
        assert [each["name"] for each in (await call("list"))["channels"]] == ["c"]

        asked = await call("ask", channel="c", text="well?", to=["bo"], timeout=0)
        assert asked["timed_out"]
        resumed = asyncio.create_task(call("ask", channel="c", resume=asked["id"]))
        asking = asyncio.create_task(asyncio.to_thread(bo.ask, "c", "you first", to="ada"))
        await call("send", channel="c", text="so", in_reply_to=(await resumed)["question"]["id"])
        assert (await asking).text == "so"
        bo.send("c", "yes", in_reply_to=asked["id"])
        assert (await call("ask", channel="c", resume=asked["id"]))["reply"]["text"] == "yes"

        bo.send("q", "build")
        queue = {"channel": "q", "group": "g"}
        token = (await call("claim", **queue))["token"]
        assert "lease_ends" in await call("finish", **queue, token=token, outcome="extend")
        await call("finish", **queue, token=token, outcome="nack")
        assert (await call("finish", **queue, token=token))["error"] == "lease_lost"
        await call("finish", **queue, token=(await call("claim", **queue))["token"])
        assert bo.jobs("q", group="g")["counts"]["done"] == 1

        misspelt = await call("send", channel="c", text="lost thread", reply_to=1)
        assert "'reply_to'" in misspelt["message"] and "in_reply_to" in misspelt["message"]
        assert (await call("send", channel="a b", text="x"))["error"] == "bad_name"
        assert (await call("pull", channel="c"))["messages"]

    with_server(scenario)
    assert connect("ada").pull("c").messages == []


def test_a_cancelled_wait_or_claim_consumes_nothing(connect):
    bo = connect("bo")
    bo.open("c")

    async def scenario(call):
        blocked = [
            asyncio.create_task(call("wait", channel="c")),
            asyncio.create_task(call("claim", channel="c", group="g")),
        ]
        await eventually(lambda: bo.who("c")["count"] and "warning" not in bo.jobs("c", group="g"))
        for task in blocked:
            task.cancel()
        await eventually(lambda: not bo.who("c")["count"])
        bo.send("c", "kept")
        assert (await call("wait", channel="c"))["messages"][0]["text"] == "kept"
        assert (await call("claim", channel="c", group="g"))["attempt"] == 1

    with_server(scenario)


def test_a_cancellation_that_crosses_the_result_consumes_nothing(cli, connect, tmp_path):
    # The time allowed for crossing is raised, so that a slow machine cannot miss it.
    (tmp_path / "sitecustomize.py").write_text(
        f"from hubbub.apps.mcp import deliveries; deliveries.CROSSING_SECONDS = {DEADLINE}"
    )
    bo = connect("bo")
    bo.send("c", "kept")
    server = cli.start("mcp", "--as", "ada", stdin=-1, env={"PYTHONPATH": str(tmp_path)})

    def tell(method, params, **id):
        print(
            json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **id}),
            file=server.stdin,
            flush=True,
        )
        return json.loads(server.stdout.readline())["result"] if id else None

    def call(id, name, **arguments):
        result = tell("tools/call", {"name": name, "arguments": arguments}, id=id)
        return json.loads(result["content"][0]["text"])

    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    tell("initialize", hello, id=0)
    tell("notifications/initialized", {})
    assert call(1, "wait", channel="c")["messages"]
    assert call(2, "claim", channel="c", group="g")["attempt"] == 1
    for id in (1, 2):
        tell("notifications/cancelled", {"requestId": id})
    assert call(3, "wait", channel="c", timeout=0)["messages"]
    assert call(4, "claim", channel="c", group="g")["attempt"] == 1
    assert server.communicate(timeout=DEADLINE) == ("", "")
    assert server.returncode == 0
    assert connect("ada").pull("c").messages == []


@pytest.mark.parametrize(
    ("arguments", "advice"), [((), "--as NAME"), (("--as", "ada"), "pip install 'hubbub[mcp]'")]
)
def test_a_server_that_cannot_start_says_what_to_do(cli, tmp_path, arguments, advice):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['mcp'] = None")
    done = cli.run("mcp", *arguments, env={"PYTHONPATH": str(tmp_path)})
    assert (done.returncode, done.stdout) == (1, "")
    assert advice in done.stderr and "Traceback" not in done.stderr


def test_an_argument_that_is_missing_or_of_the_wrong_type_is_named(home):
    async def scenario(call):
        refusal = await call("send", channel="c", in_reply_to="last")
        assert refusal["error"] == "bad_request"
        assert refusal["message"].startswith("text: Field required; in_reply_to: ")

    with_server(scenario)


def test_names_with_commas_between_them_are_several_as_on_the_command_line(connect):
    bo = connect("bo")

    async def scenario(call):
        await call("send", channel="c", text="hello", to="cy, bo")
        asked = await call("ask", channel="c", text="well?", to="cy,bo", timeout=0)
        bo.send("c", "yes", in_reply_to=asked["id"])
        assert (await call("ask", channel="c", resume=asked["id"], timeout=0))["reply"]

    with_server(scenario)
    assert bo.read("c", 1).to == ["cy", "bo"]


def test_an_interrupt_ends_a_server_whose_input_stays_open(cli):
    server = cli.start("mcp", "--as", "ada", stdin=-1)
    print('{"jsonrpc": "2.0", "method": "ping", "id": 1}', file=server.stdin, flush=True)
    assert json.loads(server.stdout.readline())["id"] == 1
    server.send_signal(signal.SIGINT)
    assert server.wait(DEADLINE) == -signal.SIGINT
