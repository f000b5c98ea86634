import { nameOf, t } from '../i18n.js';
import { html } from '../ui.js';

/** Each tab is a link, so it has a URL of its own. @param {{section: 'directory' | 'guide', names: string[], current: string}} props */
export const Tabs = ({ section, names, current }) => html`
  <nav class="tabs" aria-label=${t(`nav.${section}`)}>
    ${names.map((name) => html`
      <a href="/${section}?tab=${name}" aria-current=${name === current ? 'page' : undefined}>${nameOf('tab', name)}</a>`)}
  </nav>`;
