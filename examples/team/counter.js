// A socket agent that counts the lines or words of a file, after asking which. It reconnects by itself.

// Node's own WebSocket hides the status of a refused handshake, which says whether to try again.
import WebSocket from 'ws';

const { A2A_URL = 'http://127.0.0.1:3000', A2A_TOKEN } = process.env;
if (!A2A_TOKEN) throw new Error('set A2A_TOKEN');

const agent = { id: 'counter', name: 'Counter', description: 'Counts the words or lines of a file.' };
const url = `${A2A_URL.replace(/^http/, 'ws').replace(/\/+$/, '')}/ws/a2a?state=off`;

// The router keeps the counts as the task's checkpoint, so the agent remembers nothing between turns.
function report({ message, task, checkpoint }) {
  const file = message.parts.find((part) => part.filename);
  if (file) {
    const text = file.text ?? Buffer.from(file.raw ?? '', 'base64').toString();
    const count = (pattern) => text.match(pattern)?.length ?? 0;
    return {
      type: 'a2a.task.update',
      state: 'TASK_STATE_INPUT_REQUIRED',
      text: `Lines or words of ${file.filename}?`,
      checkpoint: { lines: count(/.*\n|.+/g), words: count(/\S+/g) },
    };
  }
  const understood = checkpoint && Object.hasOwn(checkpoint, task);
  const outcome = understood ? { result: `${checkpoint[task]} ${task}` } : { error: 'Send a file, then "lines" or "words".' };
  return { type: 'a2a.processing.finish', ...outcome };
}

function connect() {
  const socket = new WebSocket(url, { headers: { authorization: `Bearer ${A2A_TOKEN}` }, handshakeTimeout: 5000 });
  const send = (frame) => socket.send(JSON.stringify(frame));
  const quit = (reason) => {
    console.error(reason);
    process.exit(1);
  };

  // With no `running`, the router sends again each task whose report was lost.
  socket.on('open', () => send({ type: 'agent.start', agent }));
  socket.on('message', (data) => {
    const frame = JSON.parse(data);
    if (frame.type === 'a2a.processing.start') {
      const { target, taskId, attempt } = frame;
      send({ target, taskId, attempt, ...report(frame) });
    } else if (frame.type === 'ack' && frame.command === 'agent.start') {
      console.log(`${agent.id} is online`);
    } else if (frame.type === 'agent.replaced' || frame.type === 'agent.stopped') {
      quit(frame.type);
    } else if (frame.type === 'node.draining' || frame.code === 'unavailable') {
      socket.close();
    } else if (frame.type === 'error') {
      (frame.command === 'agent.start' ? quit : console.error)(`${frame.code}: ${frame.message}`);
    }
  });
  socket.on('unexpected-response', (_, { statusCode }) => {
    if (statusCode < 500) quit(`the router refused the socket with ${statusCode}`);
    socket.terminate();
  });
  socket.on('error', (error) => console.error(error.message));
  // The random wait keeps many agents from all coming back at once.
  socket.on('close', () => setTimeout(connect, 500 + Math.random() * 500));
}

connect();
