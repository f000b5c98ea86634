// The command reference, made from the manifest.
/** @import {Schema} from '../../types.js' */
/** @import {Column} from '../../components/content.js' */

import { Facts, Fold, Panel, Table } from '../../components/content.js';
import { Copyable } from '../../components/copy.js';
import { Empty } from '../../components/feedback.js';
import { Search } from '../../components/form.js';
import { Badge } from '../../components/labels.js';
import { t } from '../../i18n.js';
import { fold, number } from '../../lib/format.js';
import { manifest } from '../../session.js';
import { html, useState } from '../../ui.js';

/** @typedef {{name: string, type: string, isRequired: boolean, description?: string}} Field */

/** Every command has these. */
const COMMON = ['type', 'id', 'traceparent'];

/** The schemas that a value may match, with references followed. @param {Schema} schema @param {Schema} root @returns {Schema[]} */
function choicesOf(schema, root) {
  const named = schema.$ref && root.$defs?.[schema.$ref.replace('#/$defs/', '')];
  const inner = named ? [named] : (schema.anyOf ?? schema.oneOf);
  return inner ? inner.flatMap((choice) => choicesOf(choice, root)) : [schema];
}

/** @param {Schema} schema @param {Schema} root @returns {string} */
function typeOf(schema, root) {
  const names = choicesOf(schema, root).flatMap((choice) => {
    if (choice.items) return `${typeOf(choice.items, root)}[]`;
    return (choice.enum ?? (choice.const ? [choice.const] : null))?.map((value) => JSON.stringify(value)) ?? choice.type ?? 'JSON';
  });
  return names.filter((name) => name !== 'null').join(' | ');
}

/** A command's fields, and those of the objects directly in it. @param {Schema} schema @returns {Field[]} */
function fieldsOf(schema, root = schema, prefix = '') {
  const own = Object.entries(schema.properties ?? {}).filter(([name]) => prefix || !COMMON.includes(name));
  return own.flatMap(([name, field]) => [
    { name: prefix + name, type: typeOf(field, root), isRequired: !!schema.required?.includes(name), description: field.description },
    ...(prefix ? [] : choicesOf(field, root).flatMap((inner) => fieldsOf(inner, root, `${name}.`))),
  ]);
}

/** The manifest's prose is English, with names between backticks. @param {string} [text] */
const prose = (text = '') =>
  html`<span lang="en" class="muted">${text.split('`').map((part, index) => (index % 2 ? html`<code>${part}</code>` : part))}</span>`;

/** @type {Column<Field>[]} */
const COLUMNS = [
  { name: t('reference.field'), cell: ({ name, isRequired }) => html`
    <code>${name}</code> ${isRequired && html`<${Badge} tone="busy">${t('reference.required')}<//>`}` },
  { name: t('reference.type'), cell: ({ type }) => html`<div class="id muted roomy">${type}</div>` },
  { name: t('description'), kind: 'main', cell: ({ description }) => html`<div class="roomy">${prose(description)}</div>` },
];

export function Reference() {
  const { commands, endpoints, errorCodes, limits } = manifest();
  const [filter, setFilter] = useState('');
  const shown = commands.filter(({ type, description }) => fold(`${type} ${description}`).includes(fold(filter.trim())));
  return html`
    <${Panel} title=${t('commands')} note=${t('reference.common')} actions=${html`<${Search} label=${t('feed.filter')} value=${filter} onSearch=${setFilter} />`}>
      ${shown.length === 0 && html`<${Empty} icon="search" text=${t('noMatch')} />`}
      <ul class="items commands">
        ${shown.map(({ type, description, schema }) => {
          const fields = fieldsOf(schema);
          return html`
            <li key=${type}>
              <${Fold} summary=${html`<strong class="id">${type}</strong> ${prose(description)}`}>
                ${fields.length
                  ? html`<div class="flush"><${Table} columns=${COLUMNS} rows=${fields} /></div>`
                  : html`<p class="muted">${t('reference.noFields')}</p>`}
              <//>
            </li>`;
        })}
      </ul>
    <//>
    <div class="halves top">
      <div class="stack wide">
        <${Panel} title=${t('reference.endpoints')}>
          <${Facts} rows=${Object.entries(endpoints).map(([name, url]) => [name, url && html`<${Copyable} text=${url} />`])} />
        <//>
        <${Panel} title=${t('reference.errors')}><div class="row">${errorCodes.map((code) => html`<code class="badge">${code}</code>`)}</div><//>
      </div>
      <${Panel} title=${t('reference.limits')}>
        <${Facts} rows=${Object.entries(limits).map(([name, limit]) => [name, number(limit)])} />
      <//>
    </div>`;
}
