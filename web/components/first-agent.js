import { t } from '../i18n.js';
import { cli } from '../lib/commands.js';
import { manifest } from '../session.js';
import { html } from '../ui.js';
import { Panel } from './content.js';
import { Code } from './copy.js';

const START = JSON.stringify({ type: 'agent.start', agent: { id: 'my-agent', name: 'My agent' } });

/** What an empty cluster shows. */
export function FirstAgent() {
  const { endpoints, auth } = manifest();
  const token = auth.demoToken ?? 'TOKEN';
  const connect = `export A2A_TOKEN=${token}\n${cli('connect --id my-agent', 'http://127.0.0.1:9999')}`;
  return html`
    <${Panel} title=${t('first.title')} actions=${html`<a class="button primary" href="/guide">${t('first.guide')}</a>`}>
      <p class="muted">${t('first.text')}</p>
      <div class="halves">
        <div class="stack">
          <${Code} label=${t('first.socket')} text=${`${endpoints.socket}\nx-a2a-token: ${token}`} />
          <${Code} label=${t('first.frame')} text=${START} />
        </div>
        <div class="stack">
          <${Code} label=${t('first.connect')} text=${connect} />
          ${!auth.demoToken && html`<${Code} label=${t('first.token')} text="a2a-router user add ana" />`}
        </div>
      </div>
    <//>`;
}
