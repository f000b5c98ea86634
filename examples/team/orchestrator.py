"""Asks who fits a project, hands them a file, answers them and gathers the results."""

import argparse
import asyncio
import os
import sys
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote
from uuid import uuid4

import httpx

Json = dict[str, Any]

PROJECT = "Count the words of a file, and repeat its text"
RETRY_SECONDS = 60


async def post(router: httpx.AsyncClient, path: str, body: Json) -> Json:
    """Tries again while a node or an agent is away. The key makes that safe."""
    headers = {"Idempotency-Key": str(uuid4())}
    deadline = None
    while True:
        try:
            response = await router.post(path, json=body, headers=headers)
        except httpx.TransportError as error:
            problem = repr(error)
        else:
            if response.is_success:
                return dict(response.json())
            problem = f"{response.status_code} {response.text}"
            if response.status_code not in (429, 502, 503, 504):
                raise RuntimeError(f"{path}: {problem}")
        if deadline is None:
            print(f"retrying {path}: {problem}", file=sys.stderr)
            deadline = time.monotonic() + RETRY_SECONDS
        elif time.monotonic() > deadline:
            raise RuntimeError(f"{path}: {problem}")
        await asyncio.sleep(0.5)


def text_of(*holders: Json) -> str:
    return "".join(part.get("text", "") for it in holders for part in it["parts"])


async def send(router: httpx.AsyncClient, agent: str, part: Json, **ids: str) -> Json:
    """Starts a task or follows one up, and returns it once it ends or pauses."""
    message = {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": [part], **ids}
    path = f"/a2a/{quote(agent)}/message:send"
    task: Json = (await post(router, path, {"message": message}))["task"]
    if has_question(task):
        print(f"{agent} asks: {text_of(task['status']['message'])}", flush=True)
    return task


def has_question(task: Json) -> bool:
    return bool(task["status"]["state"] == "TASK_STATE_INPUT_REQUIRED")


async def lead(router: httpx.AsyncClient, path: Path, answer: str) -> None:
    file = {
        "text": await asyncio.to_thread(path.read_text, encoding="utf-8"),
        "filename": path.name,
        "mediaType": "text/plain",
    }
    advice = await post(router, "/api/advice", {"project": PROJECT})
    if advice["uncovered"]:
        raise RuntimeError(f"nobody covers {advice['uncovered']}")
    team = sorted(advice["team"])
    print(f"team: {', '.join(team)}", flush=True)

    tasks = await asyncio.gather(*(send(router, agent, file) for agent in team))
    for agent, task in zip(team, tasks, strict=True):
        if has_question(task):
            task = await send(router, agent, {"text": answer}, taskId=task["id"])
        if task["status"]["state"] != "TASK_STATE_COMPLETED":
            raise RuntimeError(f"{agent} did not complete: {task['status']}")
        print(f"{agent} answers: {text_of(*task.get('artifacts', []))}", flush=True)


async def main(path: Path, answer: str) -> None:
    async with httpx.AsyncClient(
        base_url=os.environ.get("A2A_URL", "http://127.0.0.1:3000"),
        headers={
            "Authorization": f"Bearer {os.environ['A2A_TOKEN']}",
            "A2A-Version": "1.0",
        },
        # A call lasts as long as its task, so only a long silence counts as a loss.
        timeout=httpx.Timeout(5, read=120),
    ) as router:
        await lead(router, path, answer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a text file in UTF-8")
    parser.add_argument("--answer", default="words", help="the reply to a question")
    args = parser.parse_args()
    asyncio.run(main(args.file, args.answer))
