// Adds a remote agent to the registry, from its A2A card.

import { REGISTRY, request } from '../../api.js';
import { Panel } from '../../components/content.js';
import { Check, Field, Form } from '../../components/form.js';
import { t } from '../../i18n.js';
import { Fault } from '../../lib/fault.js';
import { useAction } from '../../lib/hooks.js';
import { agentPath, navigate, withQuery } from '../../router.js';
import { html, useRef } from '../../ui.js';

/** @param {string} card Its JSON, or its URL. */
function sourceOf(card) {
  if (/^https?:\/\//i.test(card)) return { cardUrl: card };
  try {
    return { content: JSON.parse(card) };
  } catch {
    throw new Fault('invalid_json', t('register.invalid'));
  }
}

/** @param {Record<string, string>} fields */
async function register({ id, card, isPrivate }) {
  const serviceId = id.trim();
  const agentSpec = { type: 'A2A_AGENT_CARD', ...sourceOf(card.trim()) };
  await request(withQuery(`${REGISTRY}/services`, { serviceId }), { body: { agentSpec, visibility: isPrivate ? 'private' : 'public' } });
  navigate(agentPath(serviceId));
}

export function Register() {
  const [action, card] = [useAction(register), useRef(/** @type {HTMLTextAreaElement | null} */ (null))];
  /** @param {{currentTarget: HTMLInputElement}} event */
  async function readFile(event) {
    const text = await event.currentTarget.files?.[0]?.text();
    if (text && card.current) card.current.value = text;
  }
  return html`
    <div class="narrow">
      <${Panel} title=${t('tab.register')}>
        <p class="muted">${t('register.lead')}</p>
        <${Form} action=${action} submit=${t('register.submit')}>
          <${Field} label=${t('register.id')}><input name="id" required maxlength="128" placeholder="weather" /><//>
          <${Field} label=${t('register.card')}>
            <textarea ref=${card} class="id" name="card" rows="9" required spellcheck=${false} placeholder="https://agent.example.com" />
          <//>
          <${Field} label=${t('register.file')}><input type="file" accept=".json,application/json" onChange=${readFile} /><//>
          <${Check} name="isPrivate" label=${t('register.private')} />
        <//>
      <//>
    </div>`;
}
