import assert from 'node:assert/strict';
import { it } from 'node:test';

import { ADMIN, NODES, OTHER, TOKEN, downloaded, follow, host, marked, panel, press, proxy, see, visit } from './harness.js';

const isStart = ({ type }) => type === 'a2a.processing.start';

export function tasks() {
  it('sends a task, streams it through a lost connection, answers it, and downloads its artifacts', async (test) => {
    const target = marked('writer');
    const [peer, link] = [await host(test, NODES[0], { id: target, instruction: marked('rule') }), await proxy(test, NODES[1])];
    const page = await visit(test, `${link.url}/directory/agents/${encodeURIComponent(target)}`, { token: TOKEN, expected: /net::ERR_|WebSocket connection/ });
    await see(page, marked('rule'));
    await page.getByRole('textbox').fill(marked('Write'));
    await press(page, 'Send');
    const { taskId } = await peer.next(isStart);
    const update = (fields) => peer.call('a2a.task.update', { target, taskId, ...fields });
    const write = (text, append) => update({ artifact: { artifactId: 'a', name: 'story', parts: [{ text }] }, append });
    await write(marked('one'), false);
    await see(page, marked('one'));

    link.cut();
    await see(page, 'connection to the router was lost');
    await write(' two', true);
    link.mend();
    await see(page, `${marked('one')} two`);
    await page.getByText('connection to the router was lost').waitFor({ state: 'detached' });

    await update({ state: 'TASK_STATE_INPUT_REQUIRED', text: marked('Which?') });
    await see(panel(page, 'The agent asks'), marked('Which?'));
    await page.getByLabel('Your answer').fill('The long one');
    await press(page, 'Answer');
    assert.equal((await peer.next(isStart)).task, 'The long one');
    const [long, binary] = [' more'.repeat(10_000), Buffer.from([0, 251, 255, 254])];
    await write(long, true);
    const parts = [{ raw: binary.toString('base64'), filename: marked('f'), mediaType: 'text/html' }, { url: 'https://agent.example/x' }, { data: [marked('d')] }];
    await update({ artifact: { artifactId: marked('b'), name: marked('files'), parts } });
    await peer.call('a2a.processing.finish', { target, taskId, result: marked('done') });
    for (const text of [marked('done'), 'https://agent.example/x', 'The last 20,000']) await see(panel(page, 'Output'), text);
    for (const text of ['The long one', 'Completed']) await see(panel(page, 'Timeline'), text);
    assert.equal(String(await downloaded(page, 'story.txt')), `${marked('one')} two${long}`);
    assert.deepEqual(await downloaded(page, marked('f')), binary);
    await page.locator('a[href^="https://traces.example/"]').waitFor();

    await follow(page, 'Tasks');
    await follow(page, marked('Write'));
    await see(panel(page, 'Output'), marked('done'));
  });

  it("lets an admin cancel anyone's task and read the audit trail, and nobody else", async (test) => {
    const peer = await host(test, NODES[0], { id: 'slow' });
    const { taskId } = await peer.call('a2a.processing.start', { target: 'slow', task: 'Take your time' });
    const other = await visit(test, `${NODES[1]}/tasks/${taskId}`, { token: OTHER, expected: /404/ });
    await see(other, 'Not found');
    await other.goto(`${NODES[1]}/audit`);
    await see(other, 'Only admins');

    const page = await visit(test, `${NODES[1]}/tasks`, { token: ADMIN });
    await see(page, 'No tasks yet');
    await page.getByLabel('Every user’s').check();
    await follow(page, 'Take your time');
    await press(page, 'Cancel task');
    await peer.next(({ type }) => type === 'a2a.task.cancel');
    await see(panel(page, 'Timeline'), 'Cancelled');
    await follow(page, 'Audit');
    await see(page, marked('writer'));
    await page.getByLabel('Action').fill('task.cancel');
    await see(page.locator('tbody tr').first(), 'task.cancel');
  });
}
