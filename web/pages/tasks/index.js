// Past and running tasks, newest first.
/** @import {Task} from '../../types.js' */
/** @import {Column} from '../../components/content.js' */

import { request } from '../../api.js';
import { PagedTable } from '../../components/content.js';
import { Empty } from '../../components/feedback.js';
import { Check } from '../../components/form.js';
import { AgentLink, Named, TaskState, Trace } from '../../components/labels.js';
import { Page } from '../../components/shell.js';
import { t } from '../../i18n.js';
import { useCell } from '../../lib/cell.js';
import { moment } from '../../lib/format.js';
import { usePages } from '../../lib/hooks.js';
import { route, setParams, taskPath, withQuery } from '../../router.js';
import { user } from '../../session.js';
import { html } from '../../ui.js';

const REFRESH_MS = 3000;

/** @type {Column<Task>[]} */
const COLUMNS = [
  { name: t('task'), kind: 'main', cell: ({ taskId, text }) => html`<${Named} to=${taskPath(taskId)} name=${text} id=${taskId} />` },
  { name: t('agent'), kind: 'minor', cell: ({ agentId }) => html`<${AgentLink} id=${agentId} />` },
  { name: t('task.caller'), kind: 'minor', cell: ({ caller }) => caller },
  { name: t('created'), kind: 'minor', cell: ({ createdAt }) => moment(createdAt) },
  { name: t('trace'), kind: 'minor', cell: ({ traceId }) => traceId && html`<${Trace} id=${traceId} />` },
  { name: t('status'), kind: 'status', cell: ({ state }) => html`<${TaskState} state=${state} />` },
];

export function TasksPage() {
  const [all, who] = [useCell(route).searchParams.has('all'), useCell(user)];
  const pages = usePages(async (before, signal) => {
    const { tasks, hasMore } = await request(withQuery('/api/tasks', { all, before }), { signal });
    return { items: tasks, next: hasMore ? tasks.at(-1).taskId : null };
  }, [all], REFRESH_MS);
  const actions = html`
    ${who?.admin && html`<${Check} label=${t('tasks.all')} checked=${all} onToggle=${(/** @type {boolean} */ all) => setParams({ all })} />`}
    <a class="button primary" href="/directory?online=true">${t('tasks.new')}</a>`;
  const empty = html`<${Empty} icon="tasks" title=${t('tasks.none')} text=${t('tasks.hint')} />`;
  return html`
    <${Page} title=${t('nav.tasks')} lead=${t('tasks.lead')} actions=${actions}>
      <${PagedTable} pages=${pages} columns=${COLUMNS} keyOf=${(/** @type {Task} */ task) => task.taskId} empty=${empty} />
    <//>`;
}
