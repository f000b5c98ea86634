// Starting a task, and answering one.
/** @import {Agent, Task} from '../../types.js' */

import { Panel } from '../../components/content.js';
import { Field, Form } from '../../components/form.js';
import { t } from '../../i18n.js';
import { randomHex } from '../../lib/format.js';
import { useAction } from '../../lib/hooks.js';
import { navigate, taskPath } from '../../router.js';
import { callOnce } from '../../socket.js';
import { html, useMemo } from '../../ui.js';

/** The same text sent again from one form is a retry, since the first may have arrived although its answer did not. */
function useSender() {
  const last = useMemo(() => ({ task: '', key: '' }), []);
  return (/** @type {{task: string} & Record<string, unknown>} */ fields) => {
    if (fields.task !== last.task) Object.assign(last, { task: fields.task, key: randomHex(16) });
    return callOnce({ type: 'a2a.processing.start', idempotencyKey: last.key, ...fields });
  };
}

/** @param {{agent: Agent}} props */
export function SendTask({ agent }) {
  const [send, durable] = [useSender(), agent.status !== 'online'];
  const action = useAction(async (/** @type {{task: string}} */ { task }) => {
    const traceparent = `00-${randomHex(16)}-${randomHex(8)}-01`;
    navigate(taskPath((await send({ target: agent.agentId, task, durable, traceparent })).taskId));
  });
  return html`
    <${Panel} title=${t('tasks.new')}>
      <${Form} action=${action} submit=${t('send')} beside=${durable && html`<span class="muted small">${t('send.waits')}</span>`}>
        <${Field} label=${t('send.what')}><textarea name="task" rows="3" required /><//>
      <//>
    <//>`;
}

/** @param {{task: Task, question: string}} props */
export function Answer({ task: { agentId, taskId }, question }) {
  const send = useSender();
  const action = useAction((/** @type {{task: string}} */ { task }) => send({ target: agentId, taskId, task, durable: true }));
  return html`
    <div class="asking">
      <${Panel} title=${t('answer.title')}>
        <p class="said">${question}</p>
        <${Form} action=${action} submit=${t('answer.send')}>
          <${Field} label=${t('answer.yours')}><textarea name="task" rows="2" required /><//>
        <//>
      <//>
    </div>`;
}
