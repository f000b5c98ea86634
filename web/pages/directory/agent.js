// One agent: what it does, where it is, and how to call it.
/** @import {Agent, AgentSkill} from '../../types.js' */

import { readAgent, request, resourcePath } from '../../api.js';
import { Facts, Fold, Panel } from '../../components/content.js';
import { Code, Copyable } from '../../components/copy.js';
import { Loaded } from '../../components/feedback.js';
import { Presence } from '../../components/labels.js';
import { Page } from '../../components/shell.js';
import { Gate } from '../../components/sign-in.js';
import { t } from '../../i18n.js';
import { agentUrl, cli, curl } from '../../lib/commands.js';
import { duration, pretty } from '../../lib/format.js';
import { useLoad } from '../../lib/hooks.js';
import { withQuery } from '../../router.js';
import { token } from '../../session.js';
import { html } from '../../ui.js';
import { SendTask } from '../tasks/send.js';
import { Troubles } from './resource.js';

const CARD = '/.well-known/agent-card.json';

/** @param {{skills: AgentSkill[]}} props */
const Skills = ({ skills }) => html`
  <${Panel} title=${t('tab.skills')}>
    ${skills.length === 0 ? html`<p class="muted">${t('agent.noSkills')}</p>` : html`
      <ul class="items">
        ${skills.map(({ id, name, description, tags = [], examples = [] }) => html`
          <li>
            <div class="row">
              <strong>${name || id}</strong>
              ${tags.map((tag) => html`
                <a class="badge" href=${withQuery('/directory', { q: tag.split(/\s+/).map((word) => `tag:${word}`).join(' ') })}>${tag}</a>`)}
            </div>
            <p class="said">${description}</p>
            ${examples.map((example) => html`<p class="said muted"><q>${example}</q></p>`)}
          </li>`)}
      </ul>`}
  <//>`;

/** @param {{agent: Agent}} props */
function Profile({ agent }) {
  const { agentId: id, connectionId } = agent;
  // A new address means a new registration, which may have changed the card.
  const card = useLoad((signal) => request(`/a2a/${encodeURIComponent(id)}${CARD}`, { signal }), [connectionId]);
  const listed = useLoad(async (signal) => token.value && request(resourcePath('agents', id), { signal }), [connectionId]);
  const direct = JSON.stringify({ type: 'a2a.message.direct', from: 'my-agent', to: id, text: 'Hello' });
  return html`
    ${listed.data && html`<${Troubles} resource=${listed.data} />`}
    <div class="halves top">
      <div class="stack wide">
        <${Panel} title=${t('overview')}>
          <${Facts} rows=${[
            [t('id'), html`<${Copyable} text=${id} />`],
            [t('agent.address'), connectionId ? html`<${Copyable} text=${connectionId} />` : t('agent.noAddress')],
            [t('agent.url'), html`<${Copyable} text=${agentUrl(id)} />`],
            [t('node'), agent.node],
            [t('agent.replicas'), agent.replicas],
            [t('agent.delay'), agent.delayMs && duration(agent.delayMs)],
            [t('agent.instruction'), agent.instruction],
          ]} />
        <//>
        <${Skills} skills=${agent.skills ?? []} />
        <${Panel} title=${t('agent.card')}>
          <${Copyable} text=${agentUrl(id) + CARD} />
          <${Loaded} load=${card}>
            ${(/** @type {unknown} */ json) => html`<${Fold} summary=${t('agent.showCard')}><${Code} text=${pretty(json)} /><//>`}
          <//>
        <//>
      </div>
      <div class="stack wide">
        ${token.value ? html`<${SendTask} agent=${agent} />` : html`<${Gate} text=${t('gate.send')} />`}
        <${Panel} title=${t('commands')} note=${t('commands.token')}>
          <${Code} label=${t('commands.cli')} text=${cli('send', id, 'Hello')} />
          <${Code} label=${t('commands.http')} text=${curl(id)} />
          <${Code} label=${t('commands.socket')} text=${direct} />
        <//>
      </div>
    </div>`;
}

/** @param {{id: string}} props */
export function AgentPage({ id }) {
  const load = useLoad((signal) => readAgent(id, signal), [], 1000);
  const agent = load.data;
  return html`
    <${Page} parent="directory" title=${agent?.name ?? id} lead=${agent?.description} actions=${agent && html`<${Presence} agent=${agent} />`}>
      <${Loaded} load=${load}>${() => html`<${Profile} agent=${agent} />`}<//>
    <//>`;
}
