// Text that is there to be copied.

import { t } from '../i18n.js';
import { html, useEffect, useRef, useState } from '../ui.js';
import { Icon } from './icon.js';

const CONFIRMED_MS = 1500;

/** @param {{text: string, source: {current: Node | null}}} props */
function CopyButton({ text, source }) {
  const [isDone, setDone] = useState(false);
  useEffect(() => {
    const timer = isDone ? setTimeout(() => setDone(false), CONFIRMED_MS) : 0;
    return () => clearTimeout(timer);
  }, [isDone]);
  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      setDone(true);
    } catch {
      // A page on plain HTTP has no clipboard API.
      if (source.current) getSelection()?.selectAllChildren(source.current);
      setDone(document.execCommand('copy'));
    }
  }
  const name = t(isDone ? 'copied' : 'copy');
  return html`
    <button type="button" class="quiet square" title=${name} aria-label=${name} onClick=${copy}>
      <${Icon} name=${isDone ? 'check' : 'copy'} />
    </button>`;
}

/** @param {{text: string, label?: string}} props */
export function Code({ text, label }) {
  const source = useRef(null);
  return html`
    <figure class="code">
      ${label && html`<figcaption>${label}</figcaption>`}
      <div><pre ref=${source}>${text}</pre><${CopyButton} text=${text} source=${source} /></div>
    </figure>`;
}

/** @param {{text: string}} props */
export function Copyable({ text }) {
  const source = useRef(null);
  return html`<span class="copyable"><code ref=${source}>${text}</code><${CopyButton} text=${text} source=${source} /></span>`;
}
