// Calls an echo agent with the official JavaScript SDK: sdk_client.js AGENT_URL TOKEN.
import assert from 'node:assert/strict';
import { ListTasksRequest, SendMessageRequest, TaskPushNotificationConfig, TaskState } from '@a2a-js/sdk';
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from '@a2a-js/sdk/client';
import { TaskNotCancelableError, TaskNotFoundError } from '@a2a-js/sdk/errors';

const CLOSED_PORT = 'http://127.0.0.1:1/hook';
const [url, token] = process.argv.slice(2);
const options = { serviceParameters: { Authorization: `Bearer ${token}` } };

const say = (text) =>
  SendMessageRequest.fromJSON({ message: { messageId: crypto.randomUUID(), role: 'ROLE_USER', parts: [{ text }] } });
const textOf = (artifact) => artifact.parts.map((part) => part.content.value).join('');

async function check(client) {
  const task = await client.sendMessage(say('hello'), options);
  assert.equal(task.status.state, TaskState.TASK_STATE_COMPLETED);
  assert.deepEqual(task.artifacts.map(textOf), ['echo: hello']);

  const events = await Array.fromAsync(client.sendMessageStream(say('flow'), options), ({ payload }) => payload);
  assert.equal(events[0].$case, 'task');
  assert.equal(textOf(events.find((event) => event.$case === 'artifactUpdate').value.artifact), 'echo: flow');
  assert.equal(events.at(-1).value.status.state, TaskState.TASK_STATE_COMPLETED);

  assert.deepEqual((await client.getTask({ id: task.id }, options)).artifacts, task.artifacts);
  const page = await client.listTasks(ListTasksRequest.fromJSON({ contextId: task.contextId }), options);
  assert.deepEqual(page.tasks.map(({ id }) => id), [task.id]);

  const key = { taskId: task.id, id: 'hook' };
  const hook = TaskPushNotificationConfig.fromJSON({ ...key, url: CLOSED_PORT });
  const made = await client.createTaskPushNotificationConfig(hook, options);
  assert.equal(made.url, CLOSED_PORT);
  assert.deepEqual(await client.getTaskPushNotificationConfig(key, options), made);
  await client.deleteTaskPushNotificationConfig(key, options);
  await assert.rejects(client.getTaskPushNotificationConfig(key, options), TaskNotFoundError);

  await assert.rejects(client.getTask({ id: 'missing' }, options), TaskNotFoundError);
  await assert.rejects(client.cancelTask({ id: task.id }, options), TaskNotCancelableError);
}

for (const transport of [new JsonRpcTransportFactory(), new RestTransportFactory()]) {
  // The SDK resolves the card's path as a relative URL, so the agent's must end in a slash.
  await check(await new ClientFactory({ transports: [transport] }).createFromUrl(url.replace(/\/?$/, '/')));
  console.log(`${transport.protocolName} works`);
}
