// The pages of an MCP server and of a skill.
/** @import {Children, Resource} from '../../types.js' */
/** @import {Column} from '../../components/content.js' */

import { idOf, request, resourcePath, respond } from '../../api.js';
import { Facts, Fold, PagedTable, Panel } from '../../components/content.js';
import { Code, Copyable } from '../../components/copy.js';
import { DownloadButton } from '../../components/download-button.js';
import { Loaded, Notice } from '../../components/feedback.js';
import { Badge } from '../../components/labels.js';
import { Page } from '../../components/shell.js';
import { nameOf, t } from '../../i18n.js';
import { cli } from '../../lib/commands.js';
import { bytes, moment, pretty } from '../../lib/format.js';
import { useLoad, usePages } from '../../lib/hooks.js';
import { withQuery } from '../../router.js';
import { html } from '../../ui.js';

/** A skill's, as a query names it. @param {Resource} resource */
export const stateOf = ({ state }) => state && html`<${Badge} tone=${state === 'STATE_ACTIVE' ? 'good' : ''}>${state.replace('STATE_', '')}<//>`;

/** What the registry has found wrong with an entry. @param {{resource: Resource}} props */
export function Troubles({ resource: { obstacle, health, warnings = [] } }) {
  const all = [obstacle, health?.error, ...warnings].filter(Boolean);
  return all.length > 0 && html`<${Notice}>${all.map((trouble) => html`<p>${trouble}</p>`)}<//>`;
}

/** @param {{kind: string, id: string, command: string, children: (resource: Resource) => Children}} props */
function ResourcePage({ kind, id, command, children }) {
  const load = useLoad((signal) => request(resourcePath(kind, id), { signal }), []);
  /** @param {Resource} resource */
  const show = (resource) => html`
    <${Troubles} resource=${resource} />
    <div class="halves">
      <${Panel} title=${t('overview')}>
        <${Facts} rows=${[
          [t('id'), html`<${Copyable} text=${id} />`],
          ...(resource.interfaces ?? []).map(({ url, protocolBinding }) => [protocolBinding, html`<${Copyable} text=${url} />`]),
          [t('status'), stateOf(resource)],
          [t('visibility'), nameOf('visibility', resource.visibility)],
          [t('updated'), moment(resource.updateTime)],
        ]} />
      <//>
      <${Panel} title=${t('commands')} note=${t('commands.token')}><${Code} text=${cli(command, id)} /><//>
    </div>
    ${children(resource)}`;
  return html`
    <${Page} parent="directory" title=${load.data?.displayName || id} lead=${load.data?.description}>
      <${Loaded} load=${load}>${show}<//>
    <//>`;
}

/** @param {Resource} server */
const toolsOf = ({ tools = [] }) => html`
  <${Panel} title=${t('tools')}>
    ${tools.length === 0 && html`<p class="muted">${t('server.noTools')}</p>`}
    <ul class="items">
      ${tools.map(({ name, description, inputSchema }) => html`
        <li>
          <strong class="id">${name}</strong>
          <p class="said">${description}</p>
          ${inputSchema && html`<${Fold} summary=${t('schema')}><${Code} text=${pretty(inputSchema)} /><//>`}
        </li>`)}
    </ul>
  <//>`;

/** @param {{id: string}} props */
export const ServerPage = ({ id }) =>
  html`<${ResourcePage} kind="mcpServers" id=${id} command="registry show --kind mcp">${toolsOf}<//>`;

/** @param {{skill: Resource}} props */
function Revisions({ skill }) {
  const path = `${resourcePath('skills', idOf(skill))}/revisions`;
  const pages = usePages(async (pageToken, signal) => {
    const page = await request(withQuery(path, { pageToken }), { signal });
    return { items: page.skillRevisions ?? [], next: page.nextPageToken };
  }, []);
  const read = async (/** @type {string} */ id) => [await (await respond(`${path}/${encodeURIComponent(id)}?alt=media`)).blob()];
  /** @type {Column<{name: string, createTime: string, sizeBytes: string}>[]} */
  const columns = [
    { name: t('skill.revision'), kind: 'main', cell: (it) => html`
      <span class="row"><code>${idOf(it)}</code>${it.name === skill.defaultRevision && html`<${Badge} tone="good">${t('skill.default')}<//>`}</span>` },
    { name: t('created'), kind: 'minor', cell: (it) => moment(it.createTime) },
    { name: t('size'), kind: 'number minor', cell: (it) => bytes(Number(it.sizeBytes)) },
    { name: 'ZIP', cell: (it) => html`<${DownloadButton} name="${idOf(skill)}.zip" read=${() => read(idOf(it))} />` },
  ];
  return html`<${PagedTable} pages=${pages} columns=${columns} keyOf=${idOf} />`;
}

/** @param {{id: string}} props */
export const SkillPage = ({ id }) => html`
  <${ResourcePage} kind="skills" id=${id} command="skill pull">
    ${(/** @type {Resource} */ skill) => html`<${Revisions} skill=${skill} />`}
  <//>`;
