// One task, as it happens or as it happened.
/** @import {Task, TaskStep} from '../../types.js' */
/** @import {Piece} from './pieces.js' */
/** @import {Progress} from './watch.js' */

import { request } from '../../api.js';
import { Facts, Panel } from '../../components/content.js';
import { Code, Copyable } from '../../components/copy.js';
import { DownloadButton } from '../../components/download-button.js';
import { Loaded, Problem } from '../../components/feedback.js';
import { AgentLink, TaskState, Trace } from '../../components/labels.js';
import { Page } from '../../components/shell.js';
import { t } from '../../i18n.js';
import { useCell } from '../../lib/cell.js';
import { Fault } from '../../lib/fault.js';
import { bytes, clock, duration, moment, number, shorten } from '../../lib/format.js';
import { useAction, useLoad } from '../../lib/hooks.js';
import { user } from '../../session.js';
import { callOnce } from '../../socket.js';
import { html, useEffect, useState } from '../../ui.js';
import { MOST_PIECES, PREVIEW_CHARS, contentsOf } from './pieces.js';
import { Answer } from './send.js';
import { useProgress } from './watch.js';

const isPaused = (state = '') => state.endsWith('_REQUIRED');
const isOpen = (state = '') => isPaused(state) || /_(SUBMITTED|WORKING)$/.test(state);

/** @param {{taskId: string, piece: Piece}} props */
function File({ taskId, piece }) {
  const { kind, name, preview, length } = piece;
  async function read() {
    const { task } = await callOnce({ type: 'a2a.task.watch', taskId });
    const contents = contentsOf(task.artifacts ?? [], piece);
    if (!contents.length) throw new Fault('not_found', t('task.withdrawn'));
    return contents;
  }
  const note = kind === 'raw' ? bytes(length) : length > PREVIEW_CHARS && t('task.cut', { length: number(PREVIEW_CHARS) });
  return html`
    <li>
      <div class="row">
        <strong>${name}</strong><span class="muted small">${note}</span>
        ${kind !== 'url' && html`<div class="actions"><${DownloadButton} name=${name} read=${read} /></div>`}
      </div>
      ${kind !== 'raw' && html`<${Code} text=${kind === 'text' ? preview : preview.trimEnd()} />`}
    </li>`;
}

/** @param {{taskId: string, progress: Progress}} props */
const Output = ({ taskId, progress: { state, said, pieces, fault } }) => html`
  <${Panel} title=${t('task.output')} note=${pieces.length >= MOST_PIECES && t('task.many', { count: MOST_PIECES })}>
    <${Problem} fault=${fault} />
    ${said && !isPaused(state) && html`<p class="said">${said}</p>`}
    ${pieces.length > 0
      ? html`<ul class="items">${pieces.map((piece) => html`<${File} key=${piece.key} taskId=${taskId} piece=${piece} />`)}</ul>`
      : html`<p class="muted">${t(!state ? 'loading' : isOpen(state) ? 'task.waiting' : 'task.noOutput')}</p>`}
  <//>`;

/** @param {{steps: TaskStep[]}} props */
const Timeline = ({ steps }) => html`
  <${Panel} title=${t('task.timeline')}>
    <ol class="timeline">
      ${steps.map(({ event, at, state, asked, attempt, text }) => html`
        <li key=${event}>
          <div class="row">
            ${asked ? html`<strong>${t('task.asked')}</strong>` : html`<${TaskState} state=${state} />`}
            ${attempt > 1 && html`<span class="muted small">${t('task.attempt')} ${attempt}</span>`}
            ${at && html`<time class="actions" title=${moment(at)}>${clock(at)}</time>`}
          </div>
          ${text && html`<p class="said">${text}</p>`}
        </li>`)}
    </ol>
  <//>`;

/** @param {{task: Task}} props */
const Details = ({ task }) => html`
  <${Panel} title=${t('overview')}>
    <${Facts} rows=${[
      [t('agent'), html`<${AgentLink} id=${task.agentId} />`],
      [t('task.caller'), html`<span class="row">${task.caller}${task.from && html`<${AgentLink} id=${task.from} />`}</span>`],
      [t('created'), moment(task.createdAt)],
      [t('task.took'), !isOpen(task.state) && duration(Date.parse(task.statusAt) - Date.parse(task.createdAt))],
      [t('task.attempt'), task.attempt],
      [t('id'), html`<${Copyable} text=${task.taskId} />`],
      [t('task.context'), html`<${Copyable} text=${task.contextId} />`],
      [t('trace'), task.traceId && html`<${Trace} id=${task.traceId} />`],
    ]} />
  <//>`;

/** Reads the timeline again after a change of status, but lets each reading finish first. @param {string} id @param {number} turn */
function useStory(id, turn) {
  const [asked, setAsked] = useState(turn);
  /** @type {import('../../lib/hooks.js').Load<Task & {timeline: TaskStep[]}>} */
  const story = useLoad((signal) => request(`/api/tasks/${encodeURIComponent(id)}`, { signal }), [asked]);
  useEffect(() => void (story.isStale || setAsked(turn)), [turn, story.isStale]);
  return story;
}

/** @param {{id: string}} props */
export function TaskPage({ id }) {
  const [progress, who] = [useProgress(id), useCell(user)];
  const story = useStory(id, progress.turn);
  const cancel = useAction(() => callOnce({ type: 'a2a.task.cancel', taskId: id }));
  const [task, state] = [story.data, progress.state ?? story.data?.state];
  const actions = state && html`
    <span role="status"><${TaskState} state=${state} /></span>
    ${isOpen(state) && html`<button class="danger" aria-busy=${cancel.isBusy} onClick=${cancel.run}>${t('task.cancel')}</button>`}`;
  const question = isPaused(progress.state) && who && (who.userId === task?.caller
    ? html`<${Answer} key=${task.timeline.findLast(({ asked }) => asked)?.event} task=${task} question=${progress.said} />`
    : html`<${Panel} title=${t('answer.title')} note=${t('answer.theirs')}><p class="said">${progress.said}</p><//>`);
  return html`
    <${Page} parent="tasks" title=${shorten(task?.text || t('task'), 90)} actions=${actions}>
      <${Problem} fault=${cancel.fault} />
      <${Loaded} load=${story}>
        ${() => html`
          <div class="halves top">
            <div class="stack wide">${question}<${Output} taskId=${id} progress=${progress} /></div>
            <div class="stack wide"><${Timeline} steps=${task?.timeline} /><${Details} task=${task} /></div>
          </div>`}
      <//>
    <//>`;
}
