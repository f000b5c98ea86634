// A socket agent that answers every task with its own text.

const { A2A_URL = 'http://127.0.0.1:3000', A2A_TOKEN } = process.env;
if (!A2A_TOKEN) throw new Error('set A2A_TOKEN');

const agent = { id: 'node-echo', name: 'Node echo', description: 'Repeats a text.' };
const url = `${A2A_URL.replace(/^http/, 'ws').replace(/\/+$/, '')}/ws/a2a?state=off`;
const socket = new WebSocket(url, { headers: { authorization: `Bearer ${A2A_TOKEN}` } });
const send = (frame) => socket.send(JSON.stringify(frame));

socket.addEventListener('error', () => {
  console.error(`the socket to ${A2A_URL} failed: check A2A_URL and A2A_TOKEN`);
  process.exitCode = 1;
});
socket.addEventListener('open', () => send({ type: 'agent.start', agent }));
socket.addEventListener('message', ({ data }) => {
  const frame = JSON.parse(data);
  if (frame.type === 'a2a.processing.start') {
    const { target, taskId, attempt, task } = frame;
    send({ type: 'a2a.processing.finish', target, taskId, attempt, result: `echo: ${task}` });
  } else if (frame.type === 'ack' && frame.command === 'agent.start') {
    console.log(`${agent.id} is online`);
  } else if (frame.type === 'error') {
    console.error(`${frame.code}: ${frame.message}`);
  }
});
