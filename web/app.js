// Which page a path names.

import { request } from './api.js';
import { Empty, Loaded } from './components/feedback.js';
import { Page, Shell } from './components/shell.js';
import { Gate } from './components/sign-in.js';
import { t } from './i18n.js';
import { useCell } from './lib/cell.js';
import { useLoad } from './lib/hooks.js';
import { AuditPage } from './pages/audit.js';
import { AgentPage } from './pages/directory/agent.js';
import { DirectoryPage } from './pages/directory/index.js';
import { ServerPage, SkillPage } from './pages/directory/resource.js';
import { GuidePage } from './pages/guide/index.js';
import { MonitorPage } from './pages/monitor/index.js';
import { TasksPage } from './pages/tasks/index.js';
import { TaskPage } from './pages/tasks/task.js';
import { route } from './router.js';
import { adopt, manifest, token } from './session.js';
import { html } from './ui.js';

/**
 * `needs` says what signing in adds, for a page that shows nothing without a token.
 * @type {{path: RegExp, view: (props: {id: string}) => unknown, needs?: import('./i18n.js').Key, open?: boolean}[]}
 */
const PAGES = [
  { path: /^\/$/, view: MonitorPage },
  { path: /^\/directory$/, view: DirectoryPage },
  { path: /^\/directory\/agents\/(.+)$/, view: AgentPage },
  { path: /^\/directory\/mcpServers\/(.+)$/, view: ServerPage, needs: 'gate.registry' },
  { path: /^\/directory\/skills\/(.+)$/, view: SkillPage, needs: 'gate.registry' },
  { path: /^\/tasks$/, view: TasksPage, needs: 'gate.tasks' },
  { path: /^\/tasks\/(.+)$/, view: TaskPage, needs: 'gate.tasks' },
  { path: /^\/audit$/, view: AuditPage, needs: 'gate.audit' },
  { path: /^\/guide$/, view: GuidePage, open: true },
];

/** @param {string} path */
function find(path) {
  const page = PAGES.find((page) => page.path.test(path));
  try {
    return page && { ...page, id: decodeURIComponent(page.path.exec(path)?.[1] ?? '') };
  } catch {
    return undefined;
  }
}

function Current() {
  const [{ pathname }, secret] = [useCell(route), useCell(token)];
  const page = find(pathname);
  if (!page) return html`<${Page} title=${t('missing.title')}><${Empty} icon="search" text=${t('missing.text')} /><//>`;
  const needs = page.open || manifest().auth.publicDirectory ? page.needs : 'gate.closed';
  if (needs && !secret) return html`<${Page} title=${t('gate.title')}><${Gate} text=${t(needs)} /><//>`;
  // The key drops whatever a page holds when the viewer changes.
  return html`<${page.view} key=${`${pathname} ${secret}`} id=${page.id} />`;
}

export function App() {
  const ready = useLoad(async () => adopt(await request('/api/agent/manifest', { anonymous: true })), []);
  return html`<${Shell}><${Loaded} load=${ready}>${() => html`<${Current} />`}<//><//>`;
}
