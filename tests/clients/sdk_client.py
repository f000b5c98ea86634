"""Calls an echo agent with the official SDK 1.x: sdk_client.py AGENT_URL TOKEN."""

import asyncio
import sys
from dataclasses import replace

import grpc
import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientCallContext, ClientConfig, ClientFactory
from a2a.helpers import get_artifact_text, get_stream_response_text, new_text_message
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError

COMPLETED = types.TaskState.TASK_STATE_COMPLETED
CLOSED_PORT = "http://127.0.0.1:1/hook"


def say(text):
    message = new_text_message(text, role=types.Role.ROLE_USER)
    return types.SendMessageRequest(message=message)


async def refused(call, error):
    try:
        answer = await call
    except error:
        return
    raise AssertionError(f"expected {error.__name__}, got {answer}")


async def check(card, config, context):
    client = ClientFactory(replace(config, streaming=False)).create(card)
    [answer] = [e async for e in client.send_message(say("hello"), context=context)]
    task = answer.task
    assert task.status.state == COMPLETED, answer
    assert get_artifact_text(task.artifacts[0]) == "echo: hello", task

    streaming = ClientFactory(config).create(card)
    events = [e async for e in streaming.send_message(say("flow"), context=context)]
    assert events[0].HasField("task"), events
    assert "echo: flow" in map(get_stream_response_text, events), events
    assert events[-1].status_update.status.state == COMPLETED, events

    got = await client.get_task(types.GetTaskRequest(id=task.id), context=context)
    assert (got.status, got.artifacts) == (task.status, task.artifacts), got
    request = types.ListTasksRequest(context_id=task.context_id)
    page = await client.list_tasks(request, context=context)
    assert ([t.id for t in page.tasks], page.total_size) == ([task.id], 1), page
    request = types.GetExtendedAgentCardRequest()
    extended = await client.get_extended_agent_card(request, context=context)
    assert extended.skills == card.skills, extended

    key = {"task_id": task.id, "id": "hook"}
    hook = types.TaskPushNotificationConfig(**key, url=CLOSED_PORT)
    made = await client.create_task_push_notification_config(hook, context=context)
    assert (made.id, made.url) == ("hook", CLOSED_PORT), made
    get = types.GetTaskPushNotificationConfigRequest(**key)
    assert await client.get_task_push_notification_config(get, context=context) == made
    request = types.ListTaskPushNotificationConfigsRequest(task_id=task.id)
    hooks = await client.list_task_push_notification_configs(request, context=context)
    assert list(hooks.configs) == [made], hooks
    delete = types.DeleteTaskPushNotificationConfigRequest(**key)
    await client.delete_task_push_notification_config(delete, context=context)
    hooks = await client.list_task_push_notification_configs(request, context=context)
    assert not hooks.configs, hooks

    missing = types.GetTaskRequest(id="missing")
    await refused(client.get_task(missing, context=context), TaskNotFoundError)
    ended = types.CancelTaskRequest(id=task.id)
    await refused(client.cancel_task(ended, context=context), TaskNotCancelableError)


async def main(url, token):
    headers = {"Authorization": f"Bearer {token}"}
    context = ClientCallContext(service_parameters=headers, timeout=60)
    async with httpx.AsyncClient(timeout=60) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        for binding in ("JSONRPC", "HTTP+JSON", "GRPC"):
            config = ClientConfig(
                httpx_client=http,
                grpc_channel_factory=grpc.aio.insecure_channel,
                supported_protocol_bindings=[binding],
            )
            await check(card, config, context)
            print(f"{binding} works")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
