"""Uses the registry with Google ADK's clients: adk_client.py URL TOKEN."""

import asyncio
import os
import sys

import google.auth
import httpx
from google.adk.integrations.agent_registry import AgentRegistry, agent_registry
from google.adk.integrations.skill_registry import GCPSkillRegistry
from google.adk.runners import InMemoryRunner
from google.genai import types
from google.oauth2.credentials import Credentials
from openapi_spec_validator import validate

PLACE = {"project_id": "demo", "location": "global"}


def point_adk_at(url, token):
    # The real one would look for credentials at a cloud metadata address.
    google.auth.default = lambda *_, **__: (Credentials(token), PLACE["project_id"])
    agent_registry.AGENT_REGISTRY_BASE_URL = f"{url}/v1"
    os.environ["AGENT_REGISTRY_ENDPOINT"] = f"{url}/v1"


async def check_agent(http):
    registry = AgentRegistry(**PLACE)
    [found] = registry.search_agents(search_string="echo")["agents"]
    assert found["name"].endswith("/agents/python-echo"), found

    agent = registry.get_remote_a2a_agent(found["name"], httpx_client=http)
    message = types.Content(role="user", parts=[types.Part(text="hello")])
    async with InMemoryRunner(agent, app_name="test") as runner:
        session = await runner.session_service.create_session(
            app_name="test", user_id="user"
        )
        run = runner.run_async(
            user_id="user", session_id=session.id, new_message=message
        )
        events = [event async for event in run]
    assert not any(event.error_message for event in events), events
    answers = [e.content for e in events if e.content and e.is_final_response()]
    assert [p.text for a in answers for p in a.parts] == ["echo: hello"], events


async def check_skill():
    registry = GCPSkillRegistry(**PLACE)
    [found] = await registry.search_skills(query="PDF forms")
    assert (found.name, found.description) == ("pdf-forms", "Fills PDF forms"), found
    skill = await registry.get_skill(name=found.name)
    assert (skill.name, skill.instructions) == ("pdf-forms", "Fill each field."), skill


async def main(url, token):
    point_adk_at(url, token)
    headers = {"Authorization": f"Bearer {token}"}
    async with httpx.AsyncClient(headers=headers, timeout=60) as http:
        await check_agent(http)
        print("agent works")
        await check_skill()
        print("skill works")
        validate((await http.get(f"{url}/api/openapi.json")).raise_for_status().json())
        print("the OpenAPI document is valid")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
