// Turns what is typed into the registry's query language, so that no input is a syntax error.
/** @import {Listing} from '../../lib/hooks.js' */

const FIELD = /^(tag|version|binding|description|skills|tools|state|online)([:=])(.+)$/;

/** @param {string} text */
const quoted = (text) => `"${text.replace(/["\\]/g, '\\$&')}"`;

/** @param {string} word */
function termsOf(word) {
  const [, field, sign, value] = FIELD.exec(word) ?? [];
  if (field) return [`${field}${sign}${quoted(value)}`];
  return /[\p{L}\p{N}]/u.test(word) ? [`${quoted(word)}*`] : [];
}

/**
 * One page of what matches. Results come in the order of their ids, so an id that was typed in full is asked for
 * separately and put first; otherwise it could be many pages in.
 * @template T
 * @param {{text: string, filter?: string, cursor?: string, idOf: (item: T) => string,
 *   read: (query: string, cursor?: string) => Promise<Listing<T>>}} search
 * @returns {Promise<Listing<T>>}
 */
export async function find({ text, filter = '', cursor, idOf, read }) {
  const [typed, none] = [text.trim(), { items: [] }];
  const terms = typed.split(/\s+/).flatMap(termsOf);
  /** @type {Listing<T>[]} */
  const [exact, page] = await Promise.all([
    typed && !cursor ? read(`id=${quoted(typed)} ${filter}`) : none,
    typed && !terms.length ? none : read([...terms, filter].join(' '), cursor),
  ]);
  const first = new Set(exact.items.map(idOf));
  return { items: [...exact.items, ...page.items.filter((item) => !first.has(idOf(item)))], next: page.next };
}
