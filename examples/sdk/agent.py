"""An echo agent on the official A2A SDK. It knows nothing of the router."""

import argparse
import asyncio

import grpc
import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import (
    create_agent_card_routes,
    create_jsonrpc_routes,
    create_rest_routes,
)
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from a2a.types.a2a_pb2_grpc import add_A2AServiceServicer_to_server
from starlette.applications import Starlette
from starlette.routing import BaseRoute

HOST = "127.0.0.1"
BINDINGS = {"jsonrpc": "JSONRPC", "http": "HTTP+JSON", "grpc": "GRPC"}
SLOW_SECONDS = 8


def updater(context: RequestContext, queue: EventQueue) -> TaskUpdater:
    assert context.task_id and context.context_id
    return TaskUpdater(queue, context.task_id, context.context_id)


class Echo(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        task, text = updater(context, event_queue), context.get_user_input()
        if context.message and not context.current_task:
            print(f"started {context.task_id}", flush=True)
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        if text == "ask":
            question = new_text_part("What should I echo?")
            await task.requires_input(task.new_agent_message([question]))
            return
        await task.start_work()
        if text == "slow":
            for step in range(1, SLOW_SECONDS + 1):
                progress = new_text_part(f"step {step} of {SLOW_SECONDS}")
                await task.start_work(task.new_agent_message([progress]))
                await asyncio.sleep(1)
        await task.add_artifact([new_text_part("echo: ")], "answer")
        await task.add_artifact(
            [new_text_part(text)], "answer", append=True, last_chunk=True
        )
        await task.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        print(f"cancelled {context.task_id}", flush=True)
        await updater(context, event_queue).cancel()


def make_card(url: str, binding: str, streaming: bool) -> AgentCard:
    about = "Repeats a text. Try 'ask' and 'slow' too."
    return AgentCard(
        name="SDK echo",
        description=about,
        version="1.0.0",
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")
        ],
        capabilities=AgentCapabilities(streaming=streaming),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="echo", name="Echo", description=about, tags=["echo"])],
    )


async def serve(port: int, binding: str, streaming: bool) -> None:
    url, grpc_server = f"http://{HOST}:{port}", None
    if binding == "grpc":
        # The card stays on `port`, and names the free port that gRPC takes.
        grpc_server = grpc.aio.server()
        url = f"{HOST}:{grpc_server.add_insecure_port(f'{HOST}:0')}"
    card = make_card(url, BINDINGS[binding], streaming)
    handler = DefaultRequestHandler(Echo(), InMemoryTaskStore(), card)
    routes: list[BaseRoute] = [*create_agent_card_routes(card)]
    if grpc_server:
        add_A2AServiceServicer_to_server(GrpcHandler(handler), grpc_server)  # type: ignore[no-untyped-call]
        await grpc_server.start()
    elif binding == "http":
        routes += create_rest_routes(handler)
    else:
        routes += create_jsonrpc_routes(handler, "/")
    config = uvicorn.Config(Starlette(routes=routes), HOST, port, access_log=False)
    try:
        await uvicorn.Server(config).serve()
    finally:
        if grpc_server:
            await grpc_server.stop(None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9999)
    parser.add_argument("--binding", choices=BINDINGS, default="jsonrpc")
    parser.add_argument("--no-streaming", action="store_true")
    args = parser.parse_args()
    asyncio.run(serve(args.port, args.binding, not args.no_streaming))
