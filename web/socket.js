// The router's socket protocol: commands with their answers, and connecting again.
/** @import {Frame, User} from './types.js' */

import { Fault } from './lib/fault.js';
import { token } from './session.js';

const PATIENCE_MS = 15_000;
const PROBE_MS = 5000;
const LONGEST_RETRY_MS = 4000;

/** @typedef {{onState?: (json: string) => void, onFrame?: (frame: Frame) => void}} Listeners */

export class Socket {
  /** @type {Map<number, (answer: Frame | Fault) => void>} */
  #waiting = new Map();
  #lastId = 0;
  #wire;
  #ended = new AbortController();

  /** It gets `state` only if it has `onState`. @param {Listeners} [listeners] */
  constructor({ onState, onFrame } = {}) {
    const wire = new WebSocket(`${location.origin.replace(/^http/, 'ws')}/ws/a2a${onState ? '' : '?state=off'}`);
    const { signal } = this.#ended;
    const late = setTimeout(() => this.close(), PATIENCE_MS);
    this.#wire = wire;
    this.closed = new Promise((resolve) => signal.addEventListener('abort', resolve));
    this.opened = new Promise((resolve, reject) => {
      wire.addEventListener('open', resolve);
      this.closed.then(() => reject(Fault.unreachable()));
    }).finally(() => clearTimeout(late));
    wire.addEventListener('close', () => this.close());
    wire.addEventListener('message', ({ data }) => {
      // Left unparsed, since a busy cluster's next `state` often comes before this one is shown.
      if (data.startsWith('{"type":"state"')) return onState?.(data);
      const frame = JSON.parse(data);
      if (frame.type === 'state') onState?.(data);
      else (this.#waiting.get(frame.id) ?? onFrame)?.(frame);
    }, { signal });
  }

  /** Gives the `ack`, or throws the error. @param {Frame} command @returns {Promise<Frame>} */
  async call(command) {
    await this.opened;
    if (this.#ended.signal.aborted) throw Fault.unreachable();
    const id = ++this.#lastId;
    const late = setTimeout(() => this.close(), PATIENCE_MS);
    /** @type {Frame | Fault} */
    const answer = await new Promise((resolve) => {
      this.#waiting.set(id, resolve);
      this.#wire.send(JSON.stringify({ ...command, id }));
    });
    clearTimeout(late);
    this.#waiting.delete(id);
    if (answer instanceof Fault) throw answer;
    if (answer.type === 'error') throw new Fault(answer.code, answer.message);
    return answer;
  }

  /** @param {string | null} secret @returns {Promise<User | null>} */
  async signIn(secret) {
    await this.opened;
    if (!secret) return null;
    const { userId, admin } = await this.call({ type: 'auth', token: secret });
    return { userId, admin };
  }

  /** Takes effect at once: over a dead link, the browser's own `close` event can be minutes away. */
  close() {
    this.#ended.abort();
    this.#wire.close();
    this.#waiting.forEach((answer) => answer(Fault.unreachable()));
  }
}

/** Uses a socket of its own, so that the frames that follow a command go nowhere. @param {Frame} command */
export async function callOnce(command) {
  const socket = new Socket();
  try {
    await socket.signIn(token.value);
    return await socket.call(command);
  } finally {
    socket.close();
  }
}

/** A page cannot see pings, so it asks over HTTP whether the node is still there. @param {Socket} socket */
function probe(socket) {
  const ask = () => fetch('/healthz', { cache: 'no-store', signal: AbortSignal.timeout(PROBE_MS) });
  const timer = setInterval(() => ask().then((answer) => answer.text()).catch(() => socket.close()), PROBE_MS);
  socket.closed.then(() => clearInterval(timer));
}

/**
 * Keeps a signed-in socket open, until the returned function is called or the router refuses for good.
 * @param {Listeners & {onOpen: (socket: Socket, user: User | null) => unknown, onLost: (fault: Fault) => void}} listeners
 */
export function stayConnected({ onOpen, onLost, ...listeners }) {
  const secret = token.value;
  let [isStopped, failures, timer] = [false, 0, 0];
  /** @type {Socket} */
  let socket;

  async function connect() {
    let fault = Fault.unreachable();
    socket = new Socket(listeners);
    probe(socket);
    try {
      await onOpen(socket, await socket.signIn(secret));
      failures = 0;
      await socket.closed;
    } catch (error) {
      fault = Fault.from(error);
      socket.close();
    }
    if (isStopped) return;
    // The jitter keeps the screens of a restarted node from all returning at once.
    if (fault.passes) timer = setTimeout(connect, Math.min(250 * 2 ** failures++, LONGEST_RETRY_MS) * (0.5 + Math.random() / 2));
    onLost(fault);
  }

  connect();
  return () => {
    isStopped = true;
    clearTimeout(timer);
    socket.close();
  };
}
