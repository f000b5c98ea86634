// The monitor's agents and nodes.
/** @import {Agent, ClusterNode, State} from '../../types.js' */
/** @import {Column} from '../../components/content.js' */

import { Panel, Table } from '../../components/content.js';
import { Empty } from '../../components/feedback.js';
import { Badge, Named, Presence } from '../../components/labels.js';
import { t } from '../../i18n.js';
import { duration, number } from '../../lib/format.js';
import { agentPath } from '../../router.js';
import { html, useMemo } from '../../ui.js';

/** @type {Column<Agent>[]} */
const AGENT_COLUMNS = [
  { name: t('agent'), kind: 'main', cell: ({ agentId, name }) => html`<${Named} to=${agentPath(agentId)} name=${name} id=${agentId} />` },
  { name: t('node'), kind: 'minor', cell: ({ node }) => node },
  { name: t('status'), kind: 'status', cell: (agent) => html`<${Presence} agent=${agent} />` },
];

/** @param {{directory: State['directory']}} props */
export const Agents = ({ directory }) => useMemo(() => {
  const { connected, available, totals } = directory;
  const rows = [...connected, ...available.filter(({ status }) => status !== 'online')];
  const note = rows.length < totals.available && t('monitor.some', { shown: rows.length, total: number(totals.available) });
  return html`
    <${Panel} title=${t('agents')} note=${note} actions=${html`<a href="/directory">${t('monitor.find')}</a>`} flush>
      <div class="pane roster">
        ${rows.length
          ? html`<${Table} columns=${AGENT_COLUMNS} rows=${rows} keyOf=${(/** @type {Agent} */ agent) => agent.agentId} />`
          : html`<${Empty} icon="directory" text=${t('monitor.noAgents')} />`}
      </div>
    <//>`;
}, [directory]);

/** @param {{nodes: ClusterNode[], now: number}} props */
export function Nodes({ nodes, now }) {
  /** @type {Column<ClusterNode>[]} */
  const columns = [
    { name: t('node'), kind: 'main', cell: ({ name, leader }) => html`
      <span class="row"><strong>${name}</strong>${leader && html`<${Badge} tone="busy">Decision Agent<//>`}</span>` },
    { name: t('version'), kind: 'minor', cell: (node) => node.version },
    { name: t('monitor.uptime'), kind: 'number minor', cell: (node) => duration(now - Date.parse(node.startedAt)) },
    { name: t('monitor.sockets'), kind: 'number', cell: (node) => number(node.sockets) },
    { name: t('rate.messages'), kind: 'number', cell: (node) => number(node.messages) },
    { name: t('rate.tasks'), kind: 'number minor', cell: (node) => number(node.tasks) },
    { name: t('rate.errors'), kind: 'number minor', cell: (node) => number(node.errors) },
  ];
  const note = nodes.length > 0 && !nodes.some(({ leader }) => leader) && t('monitor.noLeader');
  return html`<${Panel} title=${t('nodes')} note=${note} flush><${Table} columns=${columns} rows=${nodes} /><//>`;
}
