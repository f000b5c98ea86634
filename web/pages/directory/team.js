// The Decision Agent's advice on a project.
/** @import {Advice} from '../../types.js' */

import { request } from '../../api.js';
import { Panel } from '../../components/content.js';
import { Empty, Notice } from '../../components/feedback.js';
import { Field, Form } from '../../components/form.js';
import { AgentLink, Presence } from '../../components/labels.js';
import { t } from '../../i18n.js';
import { number } from '../../lib/format.js';
import { useAction } from '../../lib/hooks.js';
import { html } from '../../ui.js';

/** @param {{ranking: Advice['ranking']}} props */
const Candidates = ({ ranking }) => html`
  <ul class="items">
    ${ranking.map((agent) => html`
      <li>
        <div class="row">
          <${AgentLink} id=${agent.agentId} /><${Presence} agent=${agent} />
          <span class="actions muted small"><meter value=${agent.score} aria-label=${t('team.score')} />${number(agent.score)}</span>
        </div>
        <p class="said">${agent.reason}</p>
      </li>`)}
  </ul>`;

/** @param {{advice: Advice}} props */
function Recommendation({ advice: { team, ranking, uncovered, ranker } }) {
  const [chosen, others] = [true, false].map((isIn) => ranking.filter(({ agentId }) => team.includes(agentId) === isIn));
  return html`
    <${Panel} title=${t('team.title')} note=${t(ranker === 'lexical' ? 'team.lexical' : 'team.hybrid')}>
      ${team.length ? html`<${Candidates} ranking=${chosen} />` : html`<${Empty} icon="search" text=${t('team.nobody')} />`}
      ${uncovered.length > 0 && html`<${Notice}>${t('team.uncovered', { needs: uncovered.join(', ') })}<//>`}
    <//>
    ${others.length > 0 && html`<${Panel} title=${t('team.others')}><${Candidates} ranking=${others} /><//>`}`;
}

export function Team() {
  const action = useAction((body) => request('/api/advice', { body }));
  return html`
    <div class="halves top">
      <${Panel} title=${t('team.project')}>
        <${Form} action=${action} submit=${t('team.ask')}>
          <${Field} label=${t('team.describe')}><textarea name="project" rows="6" required placeholder=${t('team.example')} /><//>
        <//>
      <//>
      <div class="stack wide" aria-live="polite">
        ${action.data ? html`<${Recommendation} advice=${action.data} />` : html`<div class="gate"><${Empty} icon="directory" text=${t('team.empty')} /></div>`}
      </div>
    </div>`;
}
