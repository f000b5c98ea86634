// Follows one task. It has a socket of its own, since a watch ends only with its socket.
/** @import {Frame} from '../../types.js' */
/** @import {Fault} from '../../lib/fault.js' */
/** @import {Piece} from './pieces.js' */

import { throttle } from '../../lib/throttle.js';
import { stayConnected } from '../../socket.js';
import { useEffect, useState } from '../../ui.js';
import { absorb, saidIn } from './pieces.js';

const SHOW_EVERY_MS = 200;

/**
 * `said` is the agent's latest status message, and `turn` rises with each change of status.
 * @typedef {{state?: string, said: string, turn: number, pieces: Piece[], fault?: Fault}} Progress
 */

/** @param {string} taskId @param {(progress: Progress) => void} onProgress */
function watch(taskId, onProgress) {
  /** @type {Map<string, Piece>} */
  const pieces = new Map();
  /** @type {Omit<Progress, 'pieces'>} */
  let status = { said: '', turn: 0 };
  /** @type {import('../../socket.js').Socket} */
  let current;
  const show = throttle(() => onProgress({ ...status, pieces: [...pieces.values()] }), SHOW_EVERY_MS);

  const stop = stayConnected({
    async onOpen(socket) {
      current = socket;
      const { task } = await socket.call({ type: 'a2a.task.watch', taskId });
      pieces.clear();
      for (const artifact of task.artifacts ?? []) absorb(pieces, artifact);
      status = { state: task.status.state, said: saidIn(task.status.message), turn: status.turn + 1 };
      show();
    },
    /** @param {Frame} frame */
    onFrame(frame) {
      if (frame.taskId !== taskId) return;
      // A new attempt takes back some of what was shown, and the next socket's snapshot has what is left.
      if (frame.discardedArtifacts) return current.close();
      if (frame.artifact) absorb(pieces, frame.artifact, frame.append);
      else if (frame.type === 'a2a.task.update') status = { state: frame.state, said: saidIn(frame.message), turn: status.turn + 1 };
      else status = { ...status, state: frame.state, turn: status.turn + 1 };
      show();
    },
    onLost(fault) {
      if (!fault.passes) status = { ...status, fault };
      show();
    },
  });
  return () => {
    show.cancel();
    stop();
  };
}

/** @param {string} taskId */
export function useProgress(taskId) {
  const [progress, setProgress] = useState(/** @type {Progress} */ ({ said: '', turn: 0, pieces: [] }));
  useEffect(() => watch(taskId, setProgress), [taskId]);
  return progress;
}
