// The directory: what is registered, whom a project needs, and adding a card.

import { Page } from '../../components/shell.js';
import { Gate } from '../../components/sign-in.js';
import { Tabs } from '../../components/tabs.js';
import { t } from '../../i18n.js';
import { useCell } from '../../lib/cell.js';
import { route } from '../../router.js';
import { token } from '../../session.js';
import { html } from '../../ui.js';
import { AgentList, ResourceList } from './lists.js';
import { Register } from './register.js';
import { Team } from './team.js';

const TABS = /** @type {const} */ ([
  { name: 'agents', view: AgentList, needs: null },
  { name: 'mcpServers', view: ResourceList, needs: 'gate.registry' },
  { name: 'skills', view: ResourceList, needs: 'gate.registry' },
  { name: 'team', view: Team, needs: 'gate.team' },
  { name: 'register', view: Register, needs: 'gate.register' },
]);

export function DirectoryPage() {
  const params = useCell(route).searchParams;
  const tab = TABS.find(({ name }) => name === params.get('tab')) ?? TABS[0];
  return html`
    <${Page} title=${t('nav.directory')} lead=${t('directory.lead')}>
      <${Tabs} section="directory" names=${TABS.map(({ name }) => name)} current=${tab.name} />
      ${tab.needs && !token.value
        ? html`<${Gate} text=${t(tab.needs)} />`
        : html`<${tab.view} key=${tab.name} kind=${tab.name} text=${params.get('q') ?? ''} isOnline=${params.has('online')} />`}
    <//>`;
}
