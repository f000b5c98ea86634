import { t } from '../i18n.js';
import { useAction } from '../lib/hooks.js';
import { html } from '../ui.js';
import { Problem } from './feedback.js';
import { Icon } from './icon.js';

const KEPT_MS = 10_000;

/**
 * The type is never the sender's, since a browser would open a blob of HTML as a page of this origin.
 * @param {string} name @param {BlobPart[]} contents
 */
function save(name, contents) {
  const link = document.createElement('a');
  link.href = URL.createObjectURL(new Blob(contents, { type: 'application/octet-stream' }));
  link.download = name.replace(/[\p{C}/\\]/gu, '_');
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), KEPT_MS);
}

/** @param {{name: string, read: () => Promise<BlobPart[]>}} props */
export function DownloadButton({ name, read }) {
  const { run, isBusy, fault } = useAction(async () => save(name, await read()));
  return html`
    <button aria-busy=${isBusy} aria-label="${t('download')} ${name}" onClick=${run}><${Icon} name="download" />${t('download')}</button>
    <${Problem} fault=${fault} />`;
}
