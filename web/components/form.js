/** @import {Children} from '../types.js' */

import { html, useEffect, useRef } from '../ui.js';
import { Problem } from './feedback.js';
import { Icon } from './icon.js';

const TYPING_MS = 150;

/**
 * Gives its fields to an action, and shows how that went.
 * @param {{action: {run: (fields: Record<string, string>) => void, isBusy?: boolean, fault?: Error}, submit: string,
 *   beside?: Children, children: Children}} props
 */
export function Form({ action, submit, beside, children }) {
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  function onSubmit(event) {
    event.preventDefault();
    action.run(Object.fromEntries([...new FormData(event.currentTarget)].map(([name, value]) => [name, String(value)])));
  }
  /** @param {KeyboardEvent & {currentTarget: HTMLFormElement}} event */
  function onKeyDown(event) {
    if (event.key === 'Enter' && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
  }
  return html`
    <form class="stack" onSubmit=${onSubmit} onKeyDown=${onKeyDown}>
      ${children}
      <${Problem} fault=${action.fault} />
      <div class="row"><button class="primary" aria-busy=${action.isBusy}>${submit}</button>${beside}</div>
    </form>`;
}

/** @param {{label: string, children: Children}} props */
export const Field = ({ label, children }) => html`<label class="field"><span>${label}</span>${children}</label>`;

/** @param {{label: string, name?: string, checked?: boolean, onToggle?: (checked: boolean) => void}} props */
export function Check({ label, onToggle, ...input }) {
  const onChange = (/** @type {{currentTarget: HTMLInputElement}} */ event) => onToggle?.(event.currentTarget.checked);
  return html`<label class="check"><input type="checkbox" ...${input} onChange=${onChange} />${label}</label>`;
}

/** Reports its text once the typing pauses. @param {{label: string, value: string, onSearch: (text: string) => void}} props */
export function Search({ label, value, onSearch }) {
  const [input, timer] = [useRef(/** @type {HTMLInputElement | null} */ (null)), useRef(0)];
  useEffect(() => () => clearTimeout(timer.current), []);
  useEffect(() => {
    if (input.current && !timer.current) input.current.value = value;
  }, [value]);
  function onInput() {
    clearTimeout(timer.current);
    timer.current = setTimeout(() => {
      timer.current = 0;
      if (input.current) onSearch(input.current.value);
    }, TYPING_MS);
  }
  return html`
    <div class="search">
      <${Icon} name="search" />
      <input ref=${input} type="search" maxlength="256" aria-label=${label} placeholder=${label} onInput=${onInput} />
    </div>`;
}
