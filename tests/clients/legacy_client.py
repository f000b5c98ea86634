"""Calls an echo agent with the official SDK 0.3: legacy_client.py AGENT_URL TOKEN.

That client has no calls to list tasks or to delete a push config.
"""

import asyncio
import sys
from dataclasses import replace

import httpx
from a2a import types
from a2a.client import (
    A2ACardResolver,
    ClientConfig,
    ClientFactory,
    create_text_message_object,
)
from a2a.client.errors import A2AClientHTTPError, A2AClientJSONRPCError
from a2a.utils import get_artifact_text

CLOSED_PORT = "http://127.0.0.1:1/hook"


async def echo(client, text):
    message = create_text_message_object(content=text)
    task, update = [event async for event in client.send_message(message)][-1]
    assert task.status.state == types.TaskState.completed, task
    assert get_artifact_text(task.artifacts[0]) == f"echo: {text}", task
    return task, update


async def check(card, config):
    client = ClientFactory(replace(config, streaming=False)).create(card)
    task, _ = await echo(client, "hello")
    _, update = await echo(ClientFactory(config).create(card), "flow")
    assert update.final, update

    got = await client.get_task(types.TaskQueryParams(id=task.id))
    assert (got.status, got.artifacts) == (task.status, task.artifacts), got
    assert (await client.get_card()).skills[0].id == card.skills[0].id

    hook = types.PushNotificationConfig(id="hook", url=CLOSED_PORT)
    made = await client.set_task_callback(
        types.TaskPushNotificationConfig(task_id=task.id, push_notification_config=hook)
    )
    assert (made.task_id, made.push_notification_config.url) == (task.id, CLOSED_PORT)
    key = types.GetTaskPushNotificationConfigParams(
        id=task.id, push_notification_config_id="hook"
    )
    assert await client.get_task_callback(key) == made

    try:
        await client.get_task(types.TaskQueryParams(id="missing"))
    except A2AClientJSONRPCError as error:
        assert error.error.code == -32001, error
    except A2AClientHTTPError as error:
        assert error.status_code == 404, error
    else:
        raise AssertionError("a missing task was found")


async def main(url, token):
    headers = {"Authorization": f"Bearer {token}"}
    async with httpx.AsyncClient(headers=headers, timeout=60) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        for binding in ("JSONRPC", "HTTP+JSON"):
            config = ClientConfig(httpx_client=http, supported_transports=[binding])
            await check(card, config)
            print(f"{binding} works")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
