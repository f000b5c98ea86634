// Chat and logs, newest first.
/** @import {ChatLine, Children, LogLine} from '../../types.js' */

import { Panel } from '../../components/content.js';
import { Empty } from '../../components/feedback.js';
import { Search } from '../../components/form.js';
import { Icon } from '../../components/icon.js';
import { AgentLink, Badge } from '../../components/labels.js';
import { nameOf, t } from '../../i18n.js';
import { clock, compact, fold } from '../../lib/format.js';
import { taskPath } from '../../router.js';
import { token } from '../../session.js';
import { html, useMemo, useState } from '../../ui.js';

/**
 * A line changes only by gaining its content when the viewer signs in, so it is rendered again only then.
 * @template {object} L @param {{line: L, show: (line: L) => Children}} props
 */
const Line = ({ line, show }) => useMemo(() => html`<li>${show(line)}</li>`, [Object.keys(line).length]);

/**
 * @template {{id: string}} L
 * @param {{title: string, lines: L[], skipped: number, hint?: string, show: (line: L) => Children,
 *   wordsOf: (line: L) => unknown[]}} props
 */
function Feed({ title, lines, skipped, hint, show, wordsOf }) {
  const [filter, setFilter] = useState('');
  const [held, setHeld] = useState(/** @type {L[] | null} */ (null));
  const wanted = fold(filter).split(/\s+/).filter(Boolean);
  const matches = (/** @type {L} */ line) => wanted.every((word) => fold(wordsOf(line).join(' ')).includes(word));
  const shown = (held ?? lines).filter(matches).reverse();
  const actions = html`
    <${Search} label=${t('feed.filter')} value=${filter} onSearch=${setFilter} />
    <button class=${held ? 'primary' : ''} onClick=${() => setHeld(held ? null : lines)}>
      <${Icon} name=${held ? 'play' : 'pause'} />${t(held ? 'feed.resume' : 'feed.pause')}
    </button>`;
  const foot = [hint, skipped > 0 && t('feed.sampled', { skipped: compact(skipped) })].filter(Boolean).join(' ');
  return html`
    <${Panel} title=${title} actions=${actions} flush>
      <div class="pane">
        ${shown.length
          ? html`<ol class="feed">${shown.map((line) => html`<${Line} key=${line.id} line=${line} show=${show} />`)}</ol>`
          : html`<${Empty} icon=${filter ? 'search' : 'chat'} text=${t(filter ? 'noMatch' : 'feed.empty')} />`}
      </div>
      ${foot && html`<p class="foot muted small">${foot}</p>`}
    <//>`;
}

/** @param {string | undefined} id */
const party = (id) => (id ? html`<${AgentLink} id=${id} />` : html`<span class="muted">${t('user')}</span>`);

/** @type {Record<string, string>} */
const KIND_TONES = { task: 'busy', result: 'good', advice: 'info' };

/** @param {ChatLine} line */
const chatLine = ({ at, kind, from, to, name, text, truncated, taskId }) => html`
  <time>${clock(at)}</time>
  <div>
    <div class="row">
      ${party(from)}${kind !== 'note' && html`<span class="muted">→</span>${party(to)}`}
      <${Badge} tone=${KIND_TONES[kind]}>${nameOf('kind', kind)}<//>
      ${taskId && html`<a class="small" href=${taskPath(taskId)}>${t('feed.openTask')}</a>`}
    </div>
    ${(name || text) && html`<p class="said">${name && html`<strong>${name} </strong>`}${text}${truncated && '…'}</p>`}
  </div>`;

/** @param {LogLine} line */
const logLine = ({ at, node, command, agentId, code }) => html`
  <time>${clock(at)}</time>
  <div class="row">
    <code>${command}</code>${agentId && party(agentId)}${code && html`<${Badge} tone="bad">${code}<//>`}
  </div>
  <span class="muted small minor">${node}</span>`;

/** @param {ChatLine} line */
const chatWords = ({ kind, from, to, name, text, taskId }) => [nameOf('kind', kind), from, to, name, text, taskId];
/** @param {LogLine} line */
const logWords = ({ node, command, agentId, code }) => [node, command, agentId, code];

/** @param {{lines: ChatLine[], skipped: number}} props */
export const Chat = (props) =>
  html`<${Feed} ...${props} title=${t('feed.chat')} hint=${!token.value && t('gate.chat')} show=${chatLine} wordsOf=${chatWords} />`;

/** @param {{lines: LogLine[], skipped: number}} props */
export const Logs = (props) => html`<${Feed} ...${props} title=${t('feed.logs')} show=${logLine} wordsOf=${logWords} />`;
