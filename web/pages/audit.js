// The audit trail, for admins.
/** @import {AuditEntry} from '../types.js' */
/** @import {Column} from '../components/content.js' */

import { request } from '../api.js';
import { PagedTable } from '../components/content.js';
import { Empty } from '../components/feedback.js';
import { Search } from '../components/form.js';
import { Badge, Trace } from '../components/labels.js';
import { Page } from '../components/shell.js';
import { t } from '../i18n.js';
import { useCell } from '../lib/cell.js';
import { moment, number } from '../lib/format.js';
import { usePages } from '../lib/hooks.js';
import { route, setParams, taskPath, withQuery } from '../router.js';
import { user } from '../session.js';
import { html } from '../ui.js';

const FILTERS = /** @type {const} */ (['user', 'action', 'target', 'outcome', 'id']);
const REFRESH_MS = 3000;

/** @type {Record<string, string>} */
const TONES = { ok: 'good', completed: 'good', canceled: '', flagged: 'warn', redacted: 'warn' };

/** @type {Column<AuditEntry>[]} */
const COLUMNS = [
  { name: t('audit.at'), cell: ({ at }) => html`<time>${moment(at)}</time>` },
  { name: t('audit.user'), cell: ({ user, agent }) => html`${user} ${agent && html`<span class="id muted">${agent}</span>`}` },
  { name: t('audit.action'), cell: ({ action, count }) => html`<code>${action}</code>${count > 1 && ` × ${number(count)}`}` },
  { name: t('audit.target'), kind: 'main', cell: ({ target, detail }) => html`
    <div class="roomy"><span class="id">${target}</span> <span class="muted small">${detail}</span></div>` },
  { name: t('audit.outcome'), cell: ({ outcome }) => html`<${Badge} tone=${TONES[outcome] ?? 'bad'}>${outcome}<//>` },
  { name: t('task'), cell: ({ taskId }) => taskId && html`<a class="id" href=${taskPath(taskId)}>…${taskId.slice(-8)}</a>` },
  { name: t('trace'), cell: ({ traceId }) => traceId && html`<${Trace} id=${traceId} />` },
];

function Trail() {
  const params = useCell(route).searchParams;
  const filters = Object.fromEntries(FILTERS.map((name) => [name, params.get(name)?.trim()]));
  const pages = usePages(async (cursor, signal) => {
    const { entries, nextCursor } = await request(withQuery('/api/audit', { ...filters, cursor, limit: '50' }), { signal });
    return { items: entries, next: nextCursor };
  }, Object.values(filters), REFRESH_MS);
  const empty = html`<${Empty} icon="audit" title=${t('noMatch')} text=${t('audit.hint')} />`;
  return html`
    <div class="toolbar">
      ${FILTERS.map((name) => html`
        <${Search} label=${t(`audit.${name}`)} value=${params.get(name) ?? ''} onSearch=${(/** @type {string} */ text) => setParams({ [name]: text })} />`)}
    </div>
    <${PagedTable} pages=${pages} columns=${COLUMNS} empty=${empty} />`;
}

export function AuditPage() {
  const who = useCell(user);
  return html`
    <${Page} title=${t('nav.audit')} lead=${t('audit.lead')}>
      ${who && (who.admin ? html`<${Trail} />` : html`<div class="gate"><${Empty} icon="lock" text=${t('audit.admins')} /></div>`)}
    <//>`;
}
