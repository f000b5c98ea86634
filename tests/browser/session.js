import assert from 'node:assert/strict';
import { it } from 'node:test';

import { ADMIN, NODES, TOKEN, follow, host, panel, press, proxy, see, visit } from './harness.js';

export function session() {
  it('says what signing in adds, and signs in by keyboard', async (test) => {
    const page = await visit(test, `${NODES[0]}/tasks#demo`);
    await see(page, 'Sign in to see your tasks');
    await page.getByRole('button', { name: 'Sign in' }).first().press('Enter');
    await page.locator('dialog input:focus').fill('wrong');
    await page.keyboard.press('Enter');
    await see(page, 'does not accept this token');
    await page.locator('dialog input:focus').fill(TOKEN);
    await page.keyboard.press('Enter');
    await see(page, 'user-001');
    await page.reload();
    await press(page, 'Sign out');
    await see(page, 'Sign in to see your tasks');
    assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  });

  it('signs out when its token is revoked, and then hides a directory that is not public', async (test) => {
    let [socket, isRevoked] = [null, false];
    // These nodes' settings and users are fixed, so both are played between the page and the node.
    async function prepare(page) {
      const manifest = await (await fetch(`${NODES[0]}/api/agent/manifest`)).json();
      await page.route('**/manifest', (route) => route.fulfill({ json: { ...manifest, auth: { publicDirectory: false } } }));
      await page.routeWebSocket(/ws\/a2a/, (near) => {
        const far = (socket = near).connectToServer();
        near.onMessage((frame) => far.send(isRevoked ? frame.replace(TOKEN, 'revoked') : frame));
      });
    }
    const page = await visit(test, NODES[0], { token: TOKEN, prepare });
    await see(page, 'user-001');
    isRevoked = true;
    await socket.close({ code: 4004 });
    await see(page, 'you were signed out');
    await see(page, 'only to its users');
  });

  it('shows a lost connection, and recovers by itself', async (test) => {
    const link = await proxy(test, NODES[1]);
    const page = await visit(test, link.url, { expected: /net::ERR_|WebSocket connection/ });
    await see(page, /^Live$/);
    link.cut();
    await see(page, 'connection to the router was lost');
    await host(test, NODES[0], { id: 'latecomer' });
    link.mend();
    await see(panel(page, 'Agents'), 'latecomer');
    await see(page, /^Live$/);
  });

  it('speaks Spanish, in the dark, on a phone', async (test) => {
    const page = await visit(test, NODES[0], { token: ADMIN, locale: 'es-MX', colorScheme: 'dark', viewport: { width: 360, height: 740 } });
    const pages = { Monitor: 'Quién habla con quién', Directorio: 'crowd-10', Tareas: 'Aún no hay tareas', Auditoría: 'agent.start', Guía: 'Ejecutar este paso' };
    for (const [name, text] of Object.entries(pages)) {
      await follow(page, name);
      await see(page, text);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, name);
    }
    assert.equal(await page.getAttribute('html', 'lang'), 'es');
    assert.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), 'rgb(14, 16, 23)');
  });
}
