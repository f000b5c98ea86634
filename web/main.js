import { App } from './app.js';
import { language } from './i18n.js';
import { followSession } from './live.js';
import { followLinks } from './router.js';
import { html, render } from './ui.js';

document.documentElement.lang = language;
followLinks();
followSession();
render(html`<${App} />`, document.body);
