// Moves between pages without loading the document again.

import { Cell } from './lib/cell.js';

export const route = new Cell(new URL(location.href));

/** @param {string} to @param {{replace?: boolean}} [options] */
export function navigate(to, { replace = false } = {}) {
  history[replace ? 'replaceState' : 'pushState'](null, '', to);
  route.set(new URL(location.href));
}

/** @param {string} path @param {Record<string, string | boolean | null | undefined>} params Empty ones are left out. */
export function withQuery(path, params) {
  const given = Object.entries(params).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

/** Keeps a page's filters in its URL, so that it can be shared. @param {Record<string, string | boolean>} changes */
export function setParams(changes) {
  const { pathname, searchParams } = route.value;
  navigate(withQuery(pathname, { ...Object.fromEntries(searchParams), ...changes }), { replace: true });
}

/** @param {string} kind @param {string} id */
export const entryPath = (kind, id) => `/directory/${kind}/${encodeURIComponent(id)}`;

/** The Decision Agent has no directory entry. @param {string} id */
export const agentPath = (id) => (id === 'decision-agent' ? '/directory?tab=team' : entryPath('agents', id));

/** @param {string} id */
export const taskPath = (id) => `/tasks/${encodeURIComponent(id)}`;

export function followLinks() {
  addEventListener('popstate', () => route.set(new URL(location.href)));
  addEventListener('click', (event) => {
    const link = event.target instanceof Element ? event.target.closest('a:not([target])') : null;
    const to = link?.getAttribute('href');
    if (!to?.startsWith('/') || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    navigate(to);
  });
}
