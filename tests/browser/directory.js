import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { it } from 'node:test';
import { gzipSync } from 'node:zlib';

import { NODES, TOKEN, downloaded, follow, host, marked, panel, press, register, see, visit } from './harness.js';

const skills = [{ id: marked('id'), name: marked('skill'), description: marked('does'), tags: ['ledger', marked('tag')], examples: [marked('try')] }];

/** A ZIP of one stored file. Its CRC and size are the ones that end a gzip stream. */
function zip(name, text) {
  const short = (...values) => Buffer.from(Uint16Array.from(values).buffer);
  const [path, data] = [Buffer.from(name), Buffer.from(text)];
  const entry = Buffer.concat([short(20, 0, 0, 0, 33), gzipSync(data).subarray(-8), short(data.length, 0, path.length, 0)]);
  const local = Buffer.concat([short(0x4b50, 0x0403), entry, path, data]);
  const central = Buffer.concat([short(0x4b50, 0x0201, 20), entry, short(0, 0, 0, 0, 0, 0, 0), path]);
  return Buffer.concat([local, central, short(0x4b50, 0x0605, 0, 0, 1, 1, central.length, 0, local.length, 0, 0)]);
}

export function directory() {
  it('finds any agent with no token, and quotes its id for the shell', async (test) => {
    const id = marked("-it's $(echo x) 100%");
    const crowd = Array.from({ length: 60 }, (_, n) => ({ id: `crowd-${n + 10}`, description: 'zeta' }));
    const peer = await host(test, NODES[0], { id, name: marked('Accountant'), description: marked('about'), skills }, { id: 'zeta' }, ...crowd);
    const page = await visit(test, `${NODES[1]}/directory?q=crow`);
    await see(page, 'crowd-10');
    await press(page, 'Next');
    await see(page, 'crowd-69');
    for (const [typed, first] of [['zeta', 'zeta'], ['tag:ledger', id], ['crowd-42', 'crowd-42'], ['accoun', id], ['crowd-43', 'crowd-43'], [id, id]]) {
      await page.getByRole('searchbox').fill(typed);
      await see(page.locator('tbody tr').first(), first);
    }
    await page.getByRole('searchbox').fill('( OR "nowhere\\');
    await see(page, 'Nothing matches');

    await page.goto(`${NODES[1]}/directory/agents/${encodeURIComponent(id)}`);
    for (const text of [...['about', 'skill', 'does', 'tag', 'try'].map(marked), peer.acks[0].connectionId, 'Sign in to send']) await see(page, text);
    await page.getByText('Show its JSON').click();
    await see(page, 'supportedInterfaces');
    const command = await panel(page, 'Commands').locator('pre').first().textContent();
    const words = execFileSync('sh', ['-c', command.replace('a2a-router', "printf '%s\\n'")], { encoding: 'utf8' });
    assert.deepEqual(words.split('\n').slice(-4), ['--', id, 'Hello', '']);

    await peer.call('agent.stop', { target: 'zeta' });
    await page.goto(`${NODES[1]}/directory?q=zeta`);
    await see(page.locator('tbody'), 'Down');
    await page.getByLabel('Online only').check();
    await see(page.locator('tbody tr').first(), 'crowd-10');
  });

  it('shows MCP servers and skills, and downloads a skill', async (test) => {
    const tools = [{ name: marked('tool'), description: marked('does'), inputSchema: { type: 'object', title: marked('input') } }];
    const interfaces = [{ url: 'https://agent.example/mcp', protocolBinding: 'JSONRPC' }];
    const archive = zip('SKILL.md', `---\nname: pdf\ndescription: ${JSON.stringify(marked('Reads'))}\n---\n`);
    await register('services?serviceId=maps', { displayName: marked('Maps'), interfaces, mcpServerSpec: { type: 'TOOL_SPEC', content: tools } });
    await register('skills?skillId=pdf', { initialRevision: { archiveUploadSource: { archiveContent: archive.toString('base64') } } });
    const page = await visit(test, `${NODES[1]}/directory?tab=mcpServers&q=map`, { token: TOKEN });
    await follow(page, marked('Maps'));
    for (const text of [marked('tool'), marked('does'), interfaces[0].url]) await see(page, text);
    await page.goBack();
    await follow(page, 'Skills');
    await follow(page, 'pdf');
    await see(page, marked('Reads'));
    assert.deepEqual(await downloaded(page, 'pdf.zip'), archive);
  });

  it('recommends a team, and registers a card', async (test) => {
    await host(test, NODES[0], { id: marked('stars'), description: marked('Astronomy and telescopes') });
    const page = await visit(test, `${NODES[1]}/directory?tab=team`, { token: TOKEN });
    await page.getByRole('textbox').fill('astronomy telescopes');
    await press(page, 'Recommend a team');
    for (const text of [marked('stars'), 'Covers']) await see(panel(page, 'Recommended team'), text);

    await follow(page, 'Register a card');
    await page.getByLabel('Its id').fill('carded');
    await page.getByLabel('URL or JSON').fill('{');
    await press(page, 'Register');
    await see(page, 'nor valid JSON');
    await page.getByLabel('URL or JSON').fill(JSON.stringify({ name: marked('Card'), url: 'javascript:alert(1)', preferredTransport: marked('by'), skills }));
    await press(page, 'Register');
    await page.getByRole('heading', { name: marked('Card') }).waitFor();
    await page.getByRole('alert').waitFor();
  });
}
