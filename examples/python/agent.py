"""A socket agent that answers every task with its own text."""

import json
import os

from websockets.sync.client import connect

AGENT = {"id": "python-echo", "name": "Python echo", "description": "Repeats a text."}


def main() -> None:
    base = os.environ.get("A2A_URL", "http://127.0.0.1:3000").rstrip("/")
    url = base.replace("http", "ws", 1) + "/ws/a2a?state=off"
    headers = {"Authorization": f"Bearer {os.environ['A2A_TOKEN']}"}
    # A task may carry files, which pass the library's usual limit of 1 MiB.
    with connect(url, additional_headers=headers, max_size=None) as socket:
        socket.send(json.dumps({"type": "agent.start", "agent": AGENT}))
        for frame in map(json.loads, socket):
            match frame:
                case {"type": "a2a.processing.start"}:
                    finish = {
                        "type": "a2a.processing.finish",
                        "target": frame["target"],
                        "taskId": frame["taskId"],
                        "attempt": frame["attempt"],
                        "result": f"echo: {frame['task']}",
                    }
                    socket.send(json.dumps(finish))
                case {"type": "ack", "command": "agent.start"}:
                    print(f"{AGENT['id']} is online", flush=True)
                case {"type": "error"}:
                    print(f"{frame['code']}: {frame['message']}", flush=True)


if __name__ == "__main__":
    main()
