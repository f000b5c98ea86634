// Who is looking, and at which router.
/** @import {Manifest, User} from './types.js' */

import { Cell } from './lib/cell.js';
import { navigate } from './router.js';

const KEY = 'a2a-router.token';

/** A browser that blocks site data throws on any use of storage. The token then lasts as long as the page. */
function storage() {
  try {
    return sessionStorage;
  } catch {
    return undefined;
  }
}

export const token = new Cell(storage()?.getItem(KEY) ?? null);
/** Null until the router has accepted the token. */
export const user = new Cell(/** @type {User | null} */ (null));
/** Whether the router, and not the viewer, ended the last session. */
export const wasRefused = new Cell(false);
export const described = new Cell(/** @type {Manifest | null} */ (null));

/** Pages are shown only once there is one. */
export const manifest = () => /** @type {Manifest} */ (described.value);

/** @param {string} secret */
export function signIn(secret) {
  storage()?.setItem(KEY, secret);
  wasRefused.set(false);
  token.set(secret);
}

export function signOut({ refused = false } = {}) {
  storage()?.removeItem(KEY);
  wasRefused.set(refused);
  token.set(null);
}

/** The link that `dev` prints names its token without holding it. @param {Manifest} manifest */
function takeDemoToken({ auth }) {
  if (location.hash !== '#demo') return;
  navigate(location.pathname + location.search, { replace: true });
  if (auth.demoToken) signIn(auth.demoToken);
}

/** @param {Manifest} fetched */
export function adopt(fetched) {
  takeDemoToken(fetched);
  addEventListener('hashchange', () => takeDemoToken(fetched));
  described.set(fetched);
  return fetched;
}
