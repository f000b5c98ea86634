import { t } from '../i18n.js';
import { Cell, useCell } from '../lib/cell.js';
import { Fault } from '../lib/fault.js';
import { useAction } from '../lib/hooks.js';
import { described, signIn } from '../session.js';
import { Socket } from '../socket.js';
import { html, useLayoutEffect, useRef } from '../ui.js';
import { Empty } from './feedback.js';
import { Field, Form } from './form.js';

const isAsking = new Cell(false);

export const SignInButton = () => html`<button class="primary" onClick=${() => isAsking.set(true)}>${t('signIn')}</button>`;

/** Stands in for what needs a token, and says what that is. @param {{text: string}} props */
export const Gate = ({ text }) => html`<div class="gate"><${Empty} icon="lock" text=${text}><${SignInButton} /><//></div>`;

/** A token is kept only once the router has accepted it. @param {string} secret */
async function tryToken(secret) {
  const socket = new Socket();
  const who = await socket.signIn(secret).catch((fault) => {
    if (Fault.from(fault).passes) throw fault;
  }).finally(() => socket.close());
  if (!who) throw new Fault('unauthorized', t('signIn.refused'));
  signIn(secret);
}

function Dialog() {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const close = () => dialog.current?.close();
  const action = useAction((/** @type {{token: string}} */ { token }) => tryToken(token.trim()).then(close));
  const demo = described.value?.auth.demoToken;
  const others = html`
    ${demo && html`<button type="button" onClick=${() => action.run({ token: demo })}>${t('signIn.demo')}</button>`}
    <button type="button" class="quiet" onClick=${close}>${t('close')}</button>`;
  return html`
    <dialog ref=${dialog} aria-labelledby="sign-in" onClose=${() => isAsking.set(false)}>
      <${Form} action=${action} submit=${t('signIn')} beside=${others}>
        <h2 id="sign-in">${t('signIn')}</h2>
        <p class="muted">${t('signIn.adds')}</p>
        <${Field} label=${t('signIn.token')}><input name="token" type="password" autocomplete="off" required /><//>
        <p class="muted small">${t('signIn.kept')} <code>a2a-router user add ID</code></p>
      <//>
    </dialog>`;
}

export const SignInDialog = () => useCell(isAsking) && html`<${Dialog} />`;
