import assert from 'node:assert/strict';
import { it } from 'node:test';

import { DEV, NODES, TOKEN, follow, host, marked, panel, press, see, visit } from './harness.js';

export function monitor() {
  it('shows an empty cluster how to begin, signs in by the link that dev prints, and runs the guide', async (test) => {
    const page = await visit(test, `${DEV}/#demo`);
    await see(page, 'Connect your first agent');
    await see(page, 'user-001');
    assert.equal(page.url(), `${DEV}/`);
    await follow(page, 'Open the guide');
    const steps = page.locator('.steps > li');
    await steps.first().waitFor();
    for (const step of await steps.all()) await press(step, 'Run this step');
    await see(page, 'That is the whole flow.');
    for (const text of ['"fromAddress": "addr_', '"ranking"', 'TASK_STATE_COMPLETED']) await see(page, text);
    await follow(page, 'Reference');
    await page.locator('summary', { hasText: 'agent.start' }).click();
    await see(page, 'agent.maxConcurrentTasks');
  });

  it("shows another node's agents and traffic, and texts only to their users", async (test) => {
    const [from, to] = [marked('talker'), marked('listener')];
    const peer = await host(test, NODES[0], { id: from, name: marked('name') }, { id: to });
    const [page, screen] = [await visit(test, NODES[1], { token: TOKEN }), await visit(test, NODES[1])];
    await panel(page, 'Nodes').locator('tbody tr').nth(1).waitFor();
    await see(panel(page, 'Nodes').locator('tbody'), 'Decision Agent');
    await see(panel(page, 'Agents'), marked('name'));

    const chat = panel(page, 'Chat');
    await peer.call('a2a.message.direct', { from, to, text: marked('hello') });
    await peer.call('a2a.resource.deliver', { from, target: to, resource: { kind: 'url', name: marked('file'), content: 'https://agent.example' } });
    await peer.call('a2a.agent.free', { target: to, note: marked('note') });
    await peer.call('a2a.processing.start', { from, target: to, task: marked('work') });
    for (const word of ['hello', 'file', 'note', 'work']) await see(chat, marked(word));
    // The first `state` after a reload may be that of a screen with no token.
    await page.reload();
    await see(chat, marked('hello'));
    await see(panel(page, 'Agents'), 'Working');
    await page.getByRole('img', { name: `${from} → ${to}` }).waitFor({ state: 'attached' });
    for (const rate of ['Messages/s', 'Tasks/s']) await see(panel(page, rate), /peak [1-9]/);
    await see(panel(screen, 'Chat'), to);
    assert.equal(await screen.getByText(marked('hello')).count(), 0);

    await press(chat, 'Pause');
    await peer.call('a2a.message.direct', { from, to, text: 'meanwhile' });
    await peer.call('agent.stop', { target: to });
    await see(panel(page, 'Logs'), 'agent.stop');
    assert.equal(await chat.getByText('meanwhile').count(), 0);
    await press(chat, 'Resume');
    await chat.getByRole('searchbox').fill('MEANWHILE');
    await chat.getByText(marked('hello')).waitFor({ state: 'detached' });
    await see(chat, 'meanwhile');
  });

  it('keeps the picture of a crowd bounded and still', async (test) => {
    const page = await visit(test, `${NODES[0]}/guide`);
    const [first, soon, later] = await page.evaluate(async () => {
      const seating = new (await import('/web/pages/monitor/seating.js')).Seating();
      return [1000, 2000, 60_000].map((at) => {
        const line = (_, n) => ({ id: `${at}-${n}`, at: new Date(at).toISOString(), from: `a${at}-${n}`, to: `b${at}-${n}` });
        seating.hear(Array.from({ length: 200 }, line), at);
        return { seated: seating.seats.map(({ id }) => id), ties: seating.ties.size };
      });
    });
    assert.deepEqual(soon, first);
    assert.notDeepEqual(later.seated, first.seated);
    assert.equal(later.ties, 6);
  });
}
