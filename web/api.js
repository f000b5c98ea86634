// The router's HTTP API.

import { Fault } from './lib/fault.js';
import { signOut, token } from './session.js';

/** Any project and location name the same entries. */
export const REGISTRY = '/v1/projects/default/locations/global';
const PATIENCE_MS = 30_000;

/** @typedef {{body?: unknown, signal?: AbortSignal, anonymous?: boolean}} Options A `body` makes it a POST. */

/** @param {string} path @param {Options} [options] */
export async function respond(path, { body, signal, anonymous } = {}) {
  const secret = anonymous ? null : token.value;
  const response = await fetch(path, {
    method: body ? 'POST' : 'GET',
    body: body ? JSON.stringify(body) : null,
    cache: 'no-store',
    headers: { ...(secret && { authorization: `Bearer ${secret}` }), ...(body ? { 'content-type': 'application/json' } : {}) },
    signal: AbortSignal.any([AbortSignal.timeout(PATIENCE_MS), ...(signal ? [signal] : [])]),
  }).catch(() => Promise.reject(Fault.unreachable()));
  if (response.ok) return response;

  if (response.status === 401 && secret && secret === token.value) signOut({ refused: true });
  const answer = await response.json().catch(() => ({}));
  // The registry and A2A wrap their errors, as Google's APIs do.
  const { message = `HTTP ${response.status}` } = answer.error ?? answer;
  const passes = response.status >= 500 || response.status === 429;
  throw new Fault(passes ? 'unavailable' : response.status === 404 ? 'not_found' : 'refused', message);
}

/** @param {string} path @param {Options} [options] @returns {Promise<any>} */
export async function request(path, options) {
  return (await respond(path, options)).json().catch(() => Promise.reject(Fault.unreachable()));
}

/** @param {string} id @param {AbortSignal} [signal] @returns {Promise<import('./types.js').Agent>} */
export const readAgent = (id, signal) => request(`/api/agent/directory/${encodeURIComponent(id)}`, { signal });

/** @param {string} kind @param {string} id */
export const resourcePath = (kind, id) => `${REGISTRY}/${kind}/${encodeURIComponent(id)}`;

/** The id at the end of a registry resource's name. @param {{name: string}} resource */
export const idOf = ({ name }) => name.slice(name.lastIndexOf('/') + 1);
