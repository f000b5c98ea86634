// What shows while there is nothing else to show.
/** @import {Children} from '../types.js' */

import { t } from '../i18n.js';
import { html } from '../ui.js';
import { Icon } from './icon.js';

/** @param {{icon: string, title?: string, text: string, children?: Children}} props */
export const Empty = ({ icon, title, text, children }) => html`
  <div class="empty">
    <${Icon} name=${icon} />
    ${title && html`<strong>${title}</strong>`}
    <p>${text}</p>
    ${children}
  </div>`;

export const Loading = () => html`<div class="empty" role="status"><span class="spinner" />${t('loading')}</div>`;

/** @param {{tone?: string, children: Children}} props */
export const Notice = ({ tone = 'warn', children }) =>
  html`<div class="notice ${tone}" role="alert"><${Icon} name="alert" /><div>${children}</div></div>`;

/** @param {{fault?: Error}} props */
export const Problem = ({ fault }) => fault && html`<${Notice} tone="bad">${fault.message}<//>`;

/** @template T @param {{load: import('../lib/hooks.js').Load<T>, children: (data: T) => Children}} props */
export function Loaded({ load: { data, fault }, children }) {
  if (data !== undefined) return html`<${Problem} fault=${fault} />${children(data)}`;
  if (fault?.code === 'not_found') return html`<${Empty} icon="search" title=${t('missing.title')} text=${fault.message} />`;
  return fault ? html`<${Problem} fault=${fault} />` : html`<${Loading} />`;
}
