// The guide: a walkthrough that runs, and the reference.

import { Page } from '../../components/shell.js';
import { Tabs } from '../../components/tabs.js';
import { t } from '../../i18n.js';
import { useCell } from '../../lib/cell.js';
import { route } from '../../router.js';
import { html } from '../../ui.js';
import { Reference } from './reference.js';
import { Walkthrough } from './walkthrough.js';

export function GuidePage() {
  const tab = useCell(route).searchParams.get('tab') === 'reference' ? 'reference' : 'walkthrough';
  // The walkthrough is only hidden, so that its agents stay online while one looks a command up.
  return html`
    <${Page} title=${t('nav.guide')} lead=${t('guide.lead')}>
      <${Tabs} section="guide" names=${['walkthrough', 'reference']} current=${tab} />
      <div hidden=${tab !== 'walkthrough'}><${Walkthrough} /></div>
      ${tab === 'reference' && html`<${Reference} />`}
    <//>`;
}
