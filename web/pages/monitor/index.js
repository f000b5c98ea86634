// The monitor: the whole cluster at a glance.
/** @import {Cluster, Sample} from '../../types.js' */

import { request } from '../../api.js';
import { Loading, Problem } from '../../components/feedback.js';
import { FirstAgent } from '../../components/first-agent.js';
import { Page } from '../../components/shell.js';
import { t } from '../../i18n.js';
import { useCell } from '../../lib/cell.js';
import { number } from '../../lib/format.js';
import { useLoad } from '../../lib/hooks.js';
import { link, state } from '../../live.js';
import { withQuery } from '../../router.js';
import { html, useEffect, useRef, useState } from '../../ui.js';
import { Chat, Logs } from './feeds.js';
import { Graph } from './graph.js';
import { Plot, SPAN_S } from './plot.js';
import { Agents, Nodes } from './tables.js';

/** Asks only for the samples that it lacks, and at once when the connection comes back. */
function useCluster() {
  const samples = useRef(/** @type {Sample[]} */ ([]));
  const [connections, setConnections] = useState(0);
  useEffect(() => link.listen(() => link.value === 'live' && setConnections((count) => count + 1)), []);
  return useLoad(async (signal) => {
    /** @type {Cluster} */
    const fresh = await request(withQuery('/api/cluster', { after: samples.current.at(-1)?.at }), { signal });
    samples.current = [...samples.current, ...fresh.samples].slice(-SPAN_S);
    return { nodes: fresh.nodes, samples: samples.current };
  }, [connections], 1000);
}

/** @param {{totals: {available: number, connected: number}, nodes: Cluster['nodes']}} props */
const Totals = ({ totals, nodes }) => html`
  <section class="panel tile" aria-label=${t('monitor.online')}>
    <h2>${t('monitor.online')}</h2>
    <strong>${number(totals.connected)}</strong>
    <meter value=${totals.connected} max=${totals.available || 1} aria-hidden="true" />
    <dl>
      <div><dt>${t('monitor.registered')}</dt><dd>${number(totals.available)}</dd></div>
      <div><dt>${t('monitor.sockets')}</dt><dd>${number(nodes.reduce((sum, node) => sum + node.sockets, 0))}</dd></div>
    </dl>
  </section>`;

export function MonitorPage() {
  const [now, isLost, cluster] = [useCell(state), useCell(link) === 'lost', useCluster()];
  const { nodes = [], samples = [] } = cluster.data ?? {};
  const at = Date.parse(samples.at(-1)?.at ?? '');
  return html`
    <${Page} title=${t('nav.monitor')} lead=${t('monitor.lead')}>
      ${!isLost && !cluster.isStale && html`<${Problem} fault=${cluster.fault} />`}
      ${!now ? html`<${Loading} />` : html`
        <div class="stack wide ${isLost ? 'stale' : ''}">
          ${now.directory.totals.available === 0 && html`<${FirstAgent} />`}
          <div class="tiles">
            <${Totals} totals=${now.directory.totals} nodes=${nodes} />
            ${['messages', 'tasks', 'errors'].map((rate) => html`<${Plot} rate=${rate} samples=${samples} />`)}
          </div>
          <div class="halves">
            <${Graph} lines=${now.messages} now=${at} />
            <${Agents} directory=${now.directory} />
          </div>
          <${Nodes} nodes=${nodes} now=${at} />
          <div class="halves">
            <${Chat} lines=${now.messages} skipped=${now.skipped.messages} />
            <${Logs} lines=${now.logs} skipped=${now.skipped.logs} />
          </div>
        </div>`}
    <//>`;
}
