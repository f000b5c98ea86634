// Runs the steps against this router, on a socket that hosts the two sample agents.
/** @import {Frame} from '../../types.js' */

import { request } from '../../api.js';
import { Facts, Panel } from '../../components/content.js';
import { Code, Copyable } from '../../components/copy.js';
import { Notice, Problem } from '../../components/feedback.js';
import { Icon } from '../../components/icon.js';
import { Gate } from '../../components/sign-in.js';
import { nameOf, t } from '../../i18n.js';
import { pretty, shorten } from '../../lib/format.js';
import { useAction } from '../../lib/hooks.js';
import { manifest, token } from '../../session.js';
import { Socket } from '../../socket.js';
import { html, useEffect, useRef, useState } from '../../ui.js';
import { newCast, stepsFor } from './steps.js';

/** Anyone may write to the sample agents, so what a step keeps is bounded. */
const [FRAMES_KEPT, FRAME_CHARS] = [6, 4000];

function useRun() {
  const [cast, setCast] = useState(newCast);
  const [done, setDone] = useState(0);
  const [heard, setHeard] = useState(/** @type {Record<number, string[]>} */ ({}));
  const [isCut, setCut] = useState(false);
  const [socket, latest] = [useRef(/** @type {Socket | null} */ (null)), useRef(0)];
  useEffect(() => () => socket.current?.close(), []);
  const steps = stepsFor(cast);

  /** @param {Frame} frame */
  function hear(frame) {
    const step = latest.current;
    setHeard((all) =>
      all[step]?.length >= FRAMES_KEPT ? all : { ...all, [step]: [...(all[step] ?? []), shorten(pretty(frame), FRAME_CHARS)] });
  }

  async function connect() {
    const opened = (socket.current = new Socket({ onFrame: hear }));
    opened.closed.then(() => setCut(true));
    await opened.signIn(token.value);
    return opened;
  }

  const action = useAction(async () => {
    const [{ frames = [], path, learn }, wire] = [steps[done], socket.current ?? (await connect())];
    latest.current = done;
    const answers = await Promise.all(path ? [request(path)] : frames.map((frame) => wire.call(frame)));
    answers.forEach(hear);
    setCast({ ...cast, ...learn?.(answers[0]) });
    setDone(done + 1);
  });
  return { steps, done, heard, isCut, action };
}

/** @param {{onRestart: () => void}} props */
function Run({ onRestart }) {
  const { steps, done, heard, isCut, action } = useRun();
  const next = useRef(/** @type {HTMLElement | null} */ (null));
  // The button that was pressed has gone, so the keyboard moves to the next. The answer above it stays in view.
  useEffect(() => void (done > 0 && next.current?.focus({ preventScroll: true })), [done]);
  const restart = html`<button ref=${next} onClick=${onRestart}>${t('guide.restart')}</button>`;
  const controls = isCut ? html`<${Notice}>${t('guide.cut')}<//><div>${restart}</div>` : html`
    <${Problem} fault=${action.fault} />
    <div>
      <button ref=${next} class="primary" aria-busy=${action.isBusy} onClick=${action.run}><${Icon} name="play" />${t('guide.run')}</button>
    </div>`;
  return html`
    <ol class="steps">
      ${steps.map(({ name, frames = [], path }, index) => html`
        <li class=${index < done ? 'done' : ''} aria-current=${index === done ? 'step' : undefined}>
          <span class="mark">${index < done ? html`<${Icon} name="check" />` : index + 1}</span>
          <div class="stack">
            <div><h2>${nameOf('step', name)}</h2><p class="muted">${nameOf('step', `${name}.text`)}</p></div>
            <div class="halves top">
              <${Code} label=${t('guide.sent')} text=${path ? `GET ${path}` : frames.map(pretty).join('\n')} />
              ${heard[index] && html`<${Code} label=${t('guide.received')} text=${heard[index].join('\n')} />`}
            </div>
            ${index === done && token.value && controls}
          </div>
        </li>`)}
    </ol>
    ${done === steps.length && html`<div class="row"><strong>${t('guide.done')}</strong>${restart}</div>`}`;
}

export function Walkthrough() {
  const [round, setRound] = useState(0);
  const { endpoints, auth } = manifest();
  return html`
    <div class="stack wide">
      <${Panel} title=${t('guide.connect')}>
        <p class="muted">${t('guide.intro')}</p>
        <${Facts} rows=${[
          ['WebSocket', html`<${Copyable} text=${endpoints.socket} />`],
          [t('guide.header'), html`<${Copyable} text="x-a2a-token: ${auth.demoToken ?? 'TOKEN'}" />`],
        ]} />
      <//>
      ${!token.value && html`<${Gate} text=${t('gate.guide')} />`}
      <${Run} key=${round} onRestart=${() => setRound(round + 1)} />
    </div>`;
}
