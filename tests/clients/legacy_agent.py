"""A streaming echo agent on the official SDK 0.3."""

import argparse

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentSkill, Part, TextPart
from a2a.utils import new_task

BINDINGS = {
    "jsonrpc": ("JSONRPC", A2AStarletteApplication),
    "http": ("HTTP+JSON", A2ARESTFastAPIApplication),
}


class Echo(AgentExecutor):
    async def execute(self, context, event_queue):
        print(f"started {context.task_id}", flush=True)
        await event_queue.enqueue_event(new_task(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        await task.add_artifact([Part(TextPart(text="echo: "))], "answer")
        rest = Part(TextPart(text=context.get_user_input()))
        await task.add_artifact([rest], "answer", append=True, last_chunk=True)
        await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9999)
    parser.add_argument("--binding", choices=BINDINGS, default="jsonrpc")
    args = parser.parse_args()
    transport, application = BINDINGS[args.binding]
    about = "Repeats a text."
    card = AgentCard(
        name="Legacy echo",
        description=about,
        version="1.0.0",
        url=f"http://127.0.0.1:{args.port}",
        preferred_transport=transport,
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="echo", name="Echo", description=about, tags=["echo"])],
    )
    app = application(card, DefaultRequestHandler(Echo(), InMemoryTaskStore())).build()
    uvicorn.run(app, host="127.0.0.1", port=args.port)


if __name__ == "__main__":
    main()
