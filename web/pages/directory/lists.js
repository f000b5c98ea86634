// The directory's searchable lists.
/** @import {Agent, Resource} from '../../types.js' */
/** @import {Column} from '../../components/content.js' */

import { REGISTRY, idOf, request } from '../../api.js';
import { PagedTable } from '../../components/content.js';
import { Code } from '../../components/copy.js';
import { Empty } from '../../components/feedback.js';
import { FirstAgent } from '../../components/first-agent.js';
import { Check, Search } from '../../components/form.js';
import { Named, Presence } from '../../components/labels.js';
import { t } from '../../i18n.js';
import { cli } from '../../lib/commands.js';
import { moment } from '../../lib/format.js';
import { usePages } from '../../lib/hooks.js';
import { agentPath, entryPath, setParams, withQuery } from '../../router.js';
import { html } from '../../ui.js';
import { stateOf } from './resource.js';
import { find } from './search.js';

const REFRESH_MS = 2000;

/** @param {Agent} agent */
const agentId = (agent) => agent.agentId;
const noMatch = () => html`<${Empty} icon="search" title=${t('noMatch')} text=${t('directory.hint')} />`;

/** @param {{label: string, text: string}} props */
const Query = ({ label, text }) =>
  html`<${Search} label=${label} value=${text} onSearch=${(/** @type {string} */ q) => setParams({ q })} />`;

/** @type {Column<{description?: string}>} */
const DESCRIPTION = { name: t('description'), kind: 'main minor', cell: (entry) => html`<p class="clamp muted">${entry.description}</p>` };

/** @type {Column<Agent>[]} */
const AGENT_COLUMNS = [
  { name: t('agent'), kind: 'name', cell: ({ agentId, name }) => html`<${Named} to=${agentPath(agentId)} name=${name} id=${agentId} />` },
  DESCRIPTION,
  { name: t('node'), kind: 'minor', cell: ({ node }) => node },
  { name: t('status'), kind: 'status', cell: (agent) => html`<${Presence} agent=${agent} />` },
];

/** @param {{text: string, isOnline: boolean}} props */
export function AgentList({ text, isOnline }) {
  const pages = usePages((cursor, signal) => find({
    text, cursor, idOf: agentId, filter: isOnline ? 'online=true' : '',
    async read(q, after) {
      const { agents, hasMore } = await request(withQuery('/api/agent/search', { q, after }), { signal });
      return { items: agents, next: hasMore ? agents.at(-1)?.agentId : null };
    },
  }), [text, isOnline], REFRESH_MS);
  const isBare = !text && !isOnline && !pages.isStale && pages.number === 1 && pages.data?.items.length === 0;
  return html`
    <div class="toolbar">
      <${Query} label=${t('search.agents')} text=${text} />
      <${Check} label=${t('directory.online')} checked=${isOnline} onToggle=${(/** @type {boolean} */ online) => setParams({ online })} />
    </div>
    ${isBare ? html`<${FirstAgent} />` : html`<${PagedTable} pages=${pages} columns=${AGENT_COLUMNS} keyOf=${agentId} empty=${noMatch()} />`}`;
}

/** @param {{kind: 'mcpServers' | 'skills', text: string}} props */
export function ResourceList({ kind, text }) {
  const pages = usePages((cursor, signal) => find({
    text, cursor, idOf,
    async read(searchString, pageToken) {
      const page = await request(withQuery(`${REGISTRY}/${kind}:search`, { searchString, pageToken, pageSize: '50' }), { signal });
      return { items: page[kind] ?? [], next: page.nextPageToken };
    },
  }), [text]);
  /** @type {Column<Resource>[]} */
  const columns = [
    { name: t('name'), kind: 'name', cell: (it) => html`<${Named} to=${entryPath(kind, idOf(it))} name=${it.displayName} id=${idOf(it)} />` },
    DESCRIPTION,
    kind === 'skills'
      ? { name: t('status'), cell: stateOf }
      : { name: t('tools'), kind: 'number', cell: (it) => it.tools?.length ?? 0 },
    { name: t('updated'), kind: 'minor', cell: (it) => moment(it.updateTime) },
  ];
  const add = kind === 'skills' ? cli('skill push', './my-skill') : cli('registry add --kind mcp --id my-server', 'https://example.com/mcp');
  const empty = text ? noMatch() : html`<${Empty} icon="directory" text=${t(`none.${kind}`)}><${Code} text=${add} /><//>`;
  return html`
    <div class="toolbar"><${Query} label=${t(`search.${kind}`)} text=${text} /></div>
    <${PagedTable} pages=${pages} columns=${columns} keyOf=${idOf} empty=${empty} />`;
}
