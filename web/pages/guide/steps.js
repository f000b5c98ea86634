// The walkthrough's steps, in order.
/** @import {Frame} from '../../types.js' */

import { t } from '../../i18n.js';
import { randomHex } from '../../lib/format.js';

/** What the steps know so far. The ids are new each time, so they displace nobody's agents. */
export function newCast() {
  const suffix = randomHex(3);
  return { backend: `guide-backend-${suffix}`, frontend: `guide-frontend-${suffix}`, address: 'addr_…', taskId: '…' };
}

/**
 * A step sends `frames` or reads `path`, and `learn` takes what later steps need from its answer.
 * @typedef {ReturnType<typeof newCast>} Cast
 * @typedef {{name: string, frames?: Frame[], path?: string, learn?: (answer: Frame) => Partial<Cast>}} Step
 */

/** @param {string} id @param {'backend' | 'frontend'} role @param {number} delayMs @returns {Step} */
const start = (id, role, delayMs) => ({
  name: role,
  frames: [{
    type: 'agent.start',
    agent: {
      id,
      name: t(`sample.${role}.name`),
      description: t(`sample.${role}.description`),
      instruction: t(`sample.${role}.instruction`),
      delayMs,
      ephemeral: true,
    },
  }],
});

/** @param {Cast} cast @returns {Step[]} */
export const stepsFor = ({ backend, frontend, address, taskId }) => [
  start(backend, 'backend', 1500),
  start(frontend, 'frontend', 1200),
  { name: 'directory', frames: [{ type: 'a2a.directory.request', requester: backend, mode: 'connected', limit: 5 }] },
  { name: 'address', path: `/api/agent/directory/${frontend}`, learn: ({ connectionId }) => ({ address: connectionId }) },
  { name: 'direct', frames: [{ type: 'a2a.message.direct', from: backend, toAddress: address, text: t('sample.message') }] },
  { name: 'advise', frames: [{ type: 'a2a.decision.advise', requester: backend, project: t('team.example'), limit: 3 }] },
  {
    name: 'resource',
    frames: [{ type: 'a2a.resource.deliver', target: frontend, resource: { kind: 'json', name: 'brief', content: t('sample.brief') } }],
  },
  {
    name: 'start',
    frames: [{ type: 'a2a.processing.start', from: backend, target: frontend, task: t('sample.task') }],
    learn: ({ taskId }) => ({ taskId }),
  },
  { name: 'finish', frames: [{ type: 'a2a.processing.finish', target: frontend, taskId, result: t('sample.result') }] },
  { name: 'free', frames: [{ type: 'a2a.agent.free', target: frontend, note: t('sample.note') }] },
  { name: 'stop', frames: [backend, frontend].map((target) => ({ type: 'agent.stop', target })) },
];
