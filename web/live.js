// The console's own socket, which brings `state` and tells whether the router can be reached.
/** @import {State} from './types.js' */

import { Cell } from './lib/cell.js';
import { throttle } from './lib/throttle.js';
import { described, signOut, token, user } from './session.js';
import { stayConnected } from './socket.js';

const STATE_EVERY_MS = 500;

export const state = new Cell(/** @type {State | null} */ (null));
export const link = new Cell(/** @type {'connecting' | 'live' | 'lost' | 'locked'} */ ('connecting'));

function connect() {
  let latest = '';
  const show = throttle(() => state.set(JSON.parse(latest)), STATE_EVERY_MS);
  const stop = stayConnected({
    onState(json) {
      latest = json;
      show();
    },
    onOpen(_, who) {
      user.set(who);
      link.set('live');
    },
    // After close code 4004 the token is tried again, since it still holds if only its user's role changed.
    onLost: (fault) => (fault.passes ? link.set('lost') : signOut({ refused: true })),
  });
  return () => {
    show.cancel();
    stop();
  };
}

/** Starts afresh whenever the viewer changes, so that nothing of the last one's stays. */
export function followSession() {
  /** @type {(() => void) | undefined} */
  let stop;
  function restart() {
    if (!described.value) return;
    stop?.();
    state.set(null);
    user.set(null);
    const mayLook = token.value || described.value.auth.publicDirectory;
    link.set(mayLook ? 'connecting' : 'locked');
    stop = mayLook ? connect() : undefined;
  }
  token.listen(restart);
  described.listen(restart);
}
