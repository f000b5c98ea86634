// How agents, tasks and traces are named wherever they appear.
/** @import {Children} from '../types.js' */

import { nameOf } from '../i18n.js';
import { agentPath } from '../router.js';
import { manifest } from '../session.js';
import { html } from '../ui.js';
import { Copyable } from './copy.js';
import { Icon } from './icon.js';

/** @type {Record<string, string>} */
const TONES = {
  idle: 'good', recibiendo: 'info', procesando: 'busy', enviando: 'info',
  WORKING: 'busy', INPUT_REQUIRED: 'warn', AUTH_REQUIRED: 'warn', COMPLETED: 'good', FAILED: 'bad', REJECTED: 'bad',
};

/** @param {{tone?: string, children: Children}} props */
export const Badge = ({ tone = '', children }) => html`<span class="badge ${tone}">${children}</span>`;

/** @param {{agent: {status: string, activity: string}}} props */
export function Presence({ agent }) {
  const value = agent.status === 'online' ? agent.activity : agent.status;
  return html`<${Badge} tone="dot ${TONES[value] ?? ''}">${nameOf('presence', value)}<//>`;
}

/** @param {{state: string}} props */
export function TaskState({ state }) {
  const value = state.replace('TASK_STATE_', '');
  return html`<${Badge} tone="dot ${TONES[value] ?? ''}">${nameOf('state', value)}<//>`;
}

/** @param {{id: string}} props */
export const AgentLink = ({ id }) => html`<a class="id" href=${agentPath(id)}>${id}</a>`;

/** A name that links to its page, over its id. @param {{to: string, name: string, id: string}} props */
export const Named = ({ to, name, id }) =>
  html`<div class="named"><a href=${to}>${name || id}</a><span class="id muted">${id}</span></div>`;

/** The link is the operator's `A2A_TRACE_URL`, and the only one that leaves the router. @param {{id: string}} props */
export function Trace({ id }) {
  const url = manifest().endpoints.trace?.replaceAll('{traceId}', encodeURIComponent(id));
  if (!url) return html`<${Copyable} text=${id} />`;
  return html`<a class="id" href=${url} title=${id} target="_blank" rel="noreferrer">${id.slice(0, 8)} <${Icon} name="external" /></a>`;
}
