// What surrounds every page: navigation, the viewer, and the state of the connection.
/** @import {Children} from '../types.js' */

import { t } from '../i18n.js';
import { useCell } from '../lib/cell.js';
import { link, state } from '../live.js';
import { route } from '../router.js';
import { described, signOut, token, user, wasRefused } from '../session.js';
import { html, useEffect, useLayoutEffect, useRef } from '../ui.js';
import { Notice } from './feedback.js';
import { Icon } from './icon.js';
import { Badge } from './labels.js';
import { SignInButton, SignInDialog } from './sign-in.js';

const SECTIONS = /** @type {const} */ (['monitor', 'directory', 'tasks', 'audit', 'guide']);
const LINK_TONES = { connecting: '', live: 'good', lost: 'bad', locked: '' };

function Navigation() {
  const [current, who] = [useCell(route).pathname.split('/')[1] || 'monitor', useCell(user)];
  return html`
    <nav class="sections" aria-label=${t('nav')}>
      ${SECTIONS.filter((name) => name !== 'audit' || who?.admin).map((name) => html`
        <a key=${name} href=${name === 'monitor' ? '/' : `/${name}`} aria-current=${name === current ? 'page' : undefined}>
          <${Icon} name=${name} />${t(`nav.${name}`)}
        </a>`)}
    </nav>`;
}

function Viewer() {
  const [secret, who, status, node] = [useCell(token), useCell(user), useCell(link), useCell(state)?.node];
  const version = useCell(described)?.version;
  return html`
    <div class="viewer">
      <span class="muted small minor">${[node, version && `v${version}`].filter(Boolean).join(' · ')}</span>
      <span role="status"><${Badge} tone="dot ${LINK_TONES[status]}">${t(`link.${status}`)}<//></span>
      ${who && html`<span class="user minor">${who.userId}</span>`}
      ${secret ? html`<button onClick=${() => signOut()}>${t('signOut')}</button>` : html`<${SignInButton} />`}
    </div>`;
}

function Alerts() {
  const [status, isRefused, channel] = [useCell(link), useCell(wasRefused), useCell(state)?.channel];
  return html`
    <div class="alerts">
      ${status === 'lost' && html`<${Notice} tone="bad">${t('alert.lost')}<//>`}
      ${status === 'live' && channel?.connected === false && html`<${Notice}>${t('alert.bus')}<//>`}
      ${isRefused && html`<${Notice}>${t('alert.refused')}<//>`}
    </div>`;
}

/** @param {{children: Children}} props */
export function Shell({ children }) {
  const [main, { pathname }] = [useRef(/** @type {HTMLElement | null} */ (null)), useCell(route)];
  const shown = useRef(pathname);
  // As after loading a document, the keyboard and screen readers go on from the top of the new page.
  useLayoutEffect(() => {
    if (shown.current === pathname) return;
    shown.current = pathname;
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [pathname]);
  return html`
    <a class="skip" href="#main">${t('skip')}</a>
    <header class="top">
      <a class="brand" href="/"><img src="/web/favicon.svg" alt="" width="26" height="26" />a2a-router</a>
      <${Navigation} />
      <${Viewer} />
    </header>
    <${Alerts} />
    <main id="main" ref=${main} tabindex="-1">${children}</main>
    <${SignInDialog} />`;
}

/** @param {{title: string, lead?: Children, parent?: 'directory' | 'tasks', actions?: Children, children: Children}} props */
export function Page({ title, lead, parent, actions, children }) {
  useEffect(() => void (document.title = `${title} · a2a-router`), [title]);
  return html`
    <div class="heading">
      <div>
        ${parent && html`<a class="small" href="/${parent}">← ${t(`nav.${parent}`)}</a>`}
        <h1>${title}</h1>
        ${lead && html`<p class="muted">${lead}</p>`}
      </div>
      ${actions && html`<div class="actions">${actions}</div>`}
    </div>
    ${children}`;
}
