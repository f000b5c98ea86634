"""Uses every tool with the official MCP client: mcp_client.py URL_A URL_B TOKEN.

It also plays the agent, on a socket to URL_A.
"""

import asyncio
import itertools
import json
import sys
from contextlib import asynccontextmanager

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from websockets.asyncio.client import connect

AGENT = {"id": "mcp-ledger", "name": "Ledger", "description": "Audits invoices."}
TOOLS = {"search", "advise", "send_task", "get_task", "cancel_task", "read_skill"}
MODES = {"2026-07-28": "auto", "2025-11-25": "legacy"}
COMPLETED = "TASK_STATE_COMPLETED"
WORKING = "TASK_STATE_WORKING"


class Nodes(httpx2.AsyncHTTPTransport):
    """Sends each request to the next node, as a balancer with no affinity does."""

    def __init__(self, *urls):
        super().__init__()
        self.urls = itertools.cycle(map(httpx2.URL, urls))
        self.statuses = []

    async def handle_async_request(self, request):
        node = next(self.urls)
        request.url = request.url.copy_with(host=node.host, port=node.port)
        request.headers["Host"] = node.netloc.decode()
        response = await super().handle_async_request(request)
        assert "Mcp-Session-Id" not in response.headers, response.headers
        self.statuses.append(response.status_code)
        return response


class Agent:
    def __init__(self, socket):
        self.socket = socket

    async def receive(self, kind, **fields):
        while True:
            frame = json.loads(await self.socket.recv())
            assert frame["type"] != "error", frame
            if frame["type"] == kind:
                assert fields.items() <= frame.items(), frame
                return frame

    async def take(self, text):
        return await self.receive("a2a.processing.start", task=text)

    async def report(self, kind, start, **fields):
        key = {name: start[name] for name in ("target", "taskId", "attempt")}
        await self.socket.send(json.dumps({"type": kind, **key, **fields}))

    async def update(self, start, state, text):
        await self.report("a2a.task.update", start, state=state, text=text)

    async def finish(self, start, result):
        await self.report("a2a.processing.finish", start, result=result)


class Progress(asyncio.Queue):
    last = -1

    async def __call__(self, progress, _total, message):
        await self.put((progress, message))

    async def until(self, wanted):
        while True:
            progress, message = await self.get()
            assert progress > self.last, (self.last, progress, message)
            self.last = progress
            if message == wanted:
                return


@asynccontextmanager
async def online(url, headers):
    url = url.replace("http", "ws", 1) + "/ws/a2a?state=off"
    async with connect(url, additional_headers=headers) as socket:
        await socket.send(json.dumps({"type": "agent.start", "agent": AGENT}))
        agent = Agent(socket)
        await agent.receive("ack", command="agent.start")
        yield agent


@asynccontextmanager
async def session(nodes, version, headers):
    async with httpx2.AsyncClient(transport=nodes, headers=headers, timeout=60) as http:
        transport = streamable_http_client("http://127.0.0.1/mcp", http_client=http)
        async with Client(transport, mode=MODES[version]) as client:
            assert client.protocol_version == version, client.protocol_version
            yield client


async def call(client, tool, progress=None, **arguments):
    result = await client.call_tool(tool, arguments, progress_callback=progress)
    assert not result.is_error, result
    assert json.loads(result.content[0].text) == result.structured_content, result
    return result.structured_content


def send(client, text, **more):
    sending = call(client, "send_task", agent=AGENT["id"], text=text, **more)
    return asyncio.create_task(sending)


async def check_catalog(client):
    listed = await client.list_tools()
    assert {tool.name for tool in listed.tools} == TOOLS, listed

    best = (await call(client, "search", query="audit invoices"))["results"][0]
    assert (best["id"], best["status"]) == (AGENT["id"], "online"), best
    best = (await call(client, "search", query="fill PDF forms"))["results"][0]
    assert (best["kind"], best["id"]) == ("skill", "pdf-forms"), best
    advice = await call(client, "advise", project="Audit the invoices")
    assert advice["team"] == [AGENT["id"]], advice

    skill = await call(client, "read_skill", skill="pdf-forms")
    assert "Fill each field." in skill["text"] and "SKILL.md" in skill["files"], skill

    refused = await client.call_tool("send_task", {"agent": "nobody", "text": "hello"})
    assert refused.is_error and "nobody" in refused.content[0].text, refused


async def check_progress(client, agent):
    progress = Progress()
    sent = send(client, "audit", progress=progress)
    start = await agent.take("audit")
    await progress.until(f"task {start['taskId']}")
    # The agent goes on only once the client has heard it, so none of this is buffered.
    for step in ("reading", "adding up"):
        await agent.update(start, WORKING, step)
        await progress.until(step)
    await agent.finish(start, "all in order")
    done = await sent
    assert (done["state"], done["text"]) == (COMPLETED, "all in order"), done


async def check_question(client, agent):
    sent = send(client, "sum")
    await agent.update(
        await agent.take("sum"), "TASK_STATE_INPUT_REQUIRED", "Which year?"
    )
    asked = await sent
    assert asked["state"] == "TASK_STATE_INPUT_REQUIRED", asked
    assert asked["text"] == "Which year?", asked

    sent = send(client, "2024", taskId=asked["taskId"])
    await agent.finish(await agent.take("2024"), "42")
    done = await sent
    assert done["taskId"] == asked["taskId"], done
    assert (done["state"], done["text"]) == (COMPLETED, "42"), done


async def check_cancel(client, agent):
    task = (await send(client, "endless", waitSeconds=0))["taskId"]
    await agent.take("endless")
    cancelled = await call(client, "cancel_task", taskId=task)
    assert cancelled["state"] == "TASK_STATE_CANCELED", cancelled
    await agent.receive("a2a.task.cancel", taskId=task)
    assert await call(client, "get_task", taskId=task) == cancelled


async def check_pick_up(first, second, agent):
    async with first as client:
        running = await send(client, "long", waitSeconds=0)
    assert running["state"] in ("TASK_STATE_SUBMITTED", WORKING), running
    task, start = running["taskId"], await agent.take("long")

    async with second as client:
        progress = Progress()
        getting = call(client, "get_task", progress, taskId=task, waitSeconds=45)
        got = asyncio.create_task(getting)
        await progress.until(f"task {task}")
        await agent.finish(start, "at last")
        done = await got
    assert (done["state"], done["text"]) == (COMPLETED, "at last"), done


async def check_no_token(url, version):
    nodes, admitted = Nodes(url), False
    try:
        async with session(nodes, version, {}):
            admitted = True
    except* MCPError:
        pass
    assert not admitted and set(nodes.statuses) == {401}, nodes.statuses


async def main(url_a, url_b, token):
    headers = {"Authorization": f"Bearer {token}"}
    async with asyncio.timeout(60), online(url_a, headers) as agent:
        for version in MODES:
            for nodes in (Nodes(url_b), Nodes(url_b, url_a)):
                async with session(nodes, version, headers) as client:
                    await check_catalog(client)
                    await check_progress(client, agent)
                    await check_question(client, agent)
                    await check_cancel(client, agent)
            for urls in ((url_b, url_a), (url_a, url_b)):
                first, second = (session(Nodes(url), version, headers) for url in urls)
                await check_pick_up(first, second, agent)
            await check_no_token(url_b, version)
            print(f"{version} works")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
