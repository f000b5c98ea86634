// The boxes and tables that pages are made of.
/** @import {Children} from '../types.js' */

import { t } from '../i18n.js';
import { html } from '../ui.js';
import { Loaded } from './feedback.js';

/** @param {{title: string, note?: Children, actions?: Children, flush?: boolean, children: Children}} props */
export const Panel = ({ title, note, actions, flush, children }) => html`
  <section class="panel" aria-label=${title}>
    <header>
      <h2>${title}</h2>
      ${note && html`<span class="muted small">${note}</span>`}
      ${actions && html`<div class="actions">${actions}</div>`}
    </header>
    <div class=${flush ? 'flush' : 'body stack'}>${children}</div>
  </section>`;

/** Rows with no value are left out. @param {{rows: [string, Children][]}} props */
export const Facts = ({ rows }) => html`
  <dl class="facts">
    ${rows.map(([name, value]) => (value ? html`<dt>${name}</dt><dd>${value}</dd>` : null))}
  </dl>`;

/**
 * A column's `kind` is a class: `number` aligns it, `main` gives it the room, and `minor` hides it on a phone.
 * @template T @typedef {{name: string, kind?: string, cell: (row: T) => Children}} Column
 */

/** @template T @param {{columns: Column<T>[], rows: T[], keyOf?: (row: T) => string}} props */
export const Table = ({ columns, rows, keyOf }) => html`
  <table>
    <thead><tr>${columns.map(({ name, kind }) => html`<th scope="col" class=${kind}>${name}</th>`)}</tr></thead>
    <tbody>
      ${rows.map((row) => html`
        <tr key=${keyOf?.(row)}>${columns.map(({ kind, cell }) => html`<td class=${kind}>${cell(row)}</td>`)}</tr>`)}
    </tbody>
  </table>`;

/**
 * @template T
 * @param {{pages: ReturnType<typeof import('../lib/hooks.js').usePages<T>>, columns: Column<T>[],
 *   keyOf?: (row: T) => string, empty: Children}} props
 */
export function PagedTable({ pages, columns, keyOf, empty }) {
  const { back, forward, number, isStale } = pages;
  /** @param {{items: T[]}} page */
  const show = ({ items }) => (items.length ? html`<${Table} columns=${columns} rows=${items} keyOf=${keyOf} />` : empty);
  return html`
    <div class="panel" aria-busy=${isStale}>
      <div class="flush"><${Loaded} load=${pages}>${show}<//></div>
      ${(back || forward) && html`
        <footer>
          <span class="muted small">${t('page.number', { number })}</span>
          <div class="actions">
            <button disabled=${!back} onClick=${back}>${t('page.back')}</button>
            <button disabled=${!forward} onClick=${forward}>${t('page.forward')}</button>
          </div>
        </footer>`}
    </div>`;
}

/** @param {{summary: Children, children: Children}} props */
export const Fold = ({ summary, children }) =>
  html`<details><summary>${summary}</summary><div class="stack">${children}</div></details>`;
