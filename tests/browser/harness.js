// A browser whose pages are watched for faults, and agents to look at.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { connect, createServer } from 'node:net';
import { delimiter, resolve } from 'node:path';

const require = createRequire(new URL('../clients/', import.meta.url));
const [{ chromium }, WebSocket] = [require('playwright-core'), require('ws')];

export const [NODES, DEV] = [process.env.NODE_URLS.split(','), process.env.DEV_URL];
export const [TOKEN, OTHER, ADMIN] = ['tok_demo_123', 'tok_other', 'tok_admin'];
/** It has no slash, so that it fits in an id. */
export const MARKUP = `<img class=planted src=x onerror=alert(1)><a class=planted href="javascript:alert('x')">`;
export const marked = (word) => `${word} ${MARKUP}`;
const PATIENCE_MS = 20_000;

const executablePath = process.env.PATH.split(delimiter).map((folder) => resolve(folder, process.env.CHROMIUM)).find(existsSync);
export const browser = await chromium.launch({ executablePath, args: ['--disable-background-networking', '--disable-quic'] });

/** The test fails if the page logs an error that is not `expected`, asks another host, or makes an element of `MARKUP`. */
export async function visit(test, url, { token, expected = /^$/, prepare, ...options } = {}) {
  const context = await browser.newContext({ locale: 'en-GB', ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  const [page, faults] = [await context.newPage(), []];
  const checkHost = (to) => to.startsWith('blob:') || new URL(to).host === new URL(url).host || faults.push(to);
  page.on('console', (line) => line.type() === 'error' && !expected.test(line.text()) && faults.push(line.text()));
  page.on('pageerror', (error) => faults.push(error.stack));
  page.on('request', (request) => checkHost(request.url()));
  page.on('websocket', (socket) => checkHost(socket.url()));
  await page.addInitScript((token) => {
    if (token) sessionStorage.setItem('a2a-router.token', token);
    addEventListener('securitypolicyviolation', (event) => console.error(`CSP: ${event.violatedDirective}`));
    new MutationObserver(() => {
      if (document.querySelector('.planted, a[href^="javascript"], a[href*="//agent.example"]')) console.error('markup');
    }).observe(document, { childList: true, subtree: true });
  }, token);
  test.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await prepare?.(page);
  await page.goto(url);
  return page;
}

export const see = (scope, text) => scope.getByText(text).filter({ visible: true }).first().waitFor();
export const press = (scope, name) => scope.getByRole('button', { name, exact: true }).first().click();
export const follow = (scope, name) => scope.getByRole('link', { name, exact: true }).first().click();
export const panel = (page, name) => page.getByRole('region', { name, exact: true });

export async function downloaded(page, name) {
  const [download] = await Promise.all([page.waitForEvent('download'), press(page, `Download ${name}`)]);
  return readFileSync(await download.path());
}

/** A socket with these agents on it. `next` gives the first frame not yet taken that passes `wanted`. */
export async function host(test, url, ...agents) {
  const socket = new WebSocket(`${url.replace('http', 'ws')}/ws/a2a?state=off`, { headers: { 'x-a2a-token': TOKEN } });
  const frames = [];
  let lastId = 0;
  socket.setMaxListeners(0).on('message', (frame) => frames.push(JSON.parse(frame)));
  test.after(() => socket.terminate());
  await once(socket, 'open');
  async function next(wanted) {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    while (!frames.some(wanted)) await once(socket, 'message', { signal });
    return frames.splice(frames.findIndex(wanted), 1)[0];
  }
  function call(type, fields) {
    const id = ++lastId;
    socket.send(JSON.stringify({ type, id, ...fields }));
    return next((frame) => frame.id === id);
  }
  const acks = await Promise.all(agents.map((agent) => call('agent.start', { agent: { name: agent.id, ...agent } })));
  acks.forEach((ack) => assert.equal(ack.type, 'ack', ack.message));
  return { call, next, acks };
}

export async function register(path, body) {
  const response = await fetch(`${NODES[0]}/v1/projects/p/locations/l/${path}`, {
    method: 'POST',
    headers: { 'x-a2a-token': TOKEN, 'content-type': 'application/json' },
    body: JSON.stringify(body),
  });
  assert.ok(response.ok, await response.text());
}

/** A TCP proxy to `url` that can be cut and mended. */
export async function proxy(test, url) {
  const [{ hostname, port }, open] = [new URL(url), new Set()];
  let isCut = false;
  const server = createServer((near) => {
    if (isCut) return near.destroy();
    const far = connect(port, hostname);
    open.add(near);
    for (const [one, other] of [[near, far], [far, near]]) {
      one.on('error', () => {}).on('close', () => other.destroy()).pipe(other);
    }
  });
  function cut() {
    isCut = true;
    open.forEach((socket) => socket.destroy());
  }
  await once(server.listen(0, '127.0.0.1'), 'listening');
  test.after(() => server.close() && cut());
  return { url: `http://127.0.0.1:${server.address().port}`, cut, mend: () => (isCut = false) };
}
