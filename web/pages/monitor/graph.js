// The picture of who is talking to whom.
/** @import {ChatLine} from '../../types.js' */
/** @import {Guest, Tie} from './seating.js' */

import { Panel } from '../../components/content.js';
import { Empty } from '../../components/feedback.js';
import { t } from '../../i18n.js';
import { shorten } from '../../lib/format.js';
import { agentPath } from '../../router.js';
import { html, useMemo } from '../../ui.js';
import { PEOPLE, SEATS, Seating } from './seating.js';

const [WIDTH, HEIGHT, RADIUS] = [640, 340, 15];
const RECENT_MS = 3000;
/** The hour on a clock face of each seat. They fill in this order, which spreads a few agents out. */
const HOURS = [9, 3, 0, 6, 10, 4, 2, 8, 11, 5, 1, 7];

/** @typedef {{x: number, y: number}} Point */

const PLACES = HOURS.map((hour) => {
  const angle = (hour / SEATS) * 2 * Math.PI;
  return { x: WIDTH / 2 + 245 * Math.sin(angle), y: HEIGHT / 2 - 122 * Math.cos(angle) };
});

/** An arc that bends to its own side, so that an answer does not hide the question. @param {Point} from @param {Point} to */
function arc(from, to) {
  const bend = { x: (from.x + to.x) / 2 + (to.y - from.y) * 0.1, y: (from.y + to.y) / 2 - (to.x - from.x) * 0.1 };
  /** @param {Point} end */
  const rim = ({ x, y }) => {
    const share = (RADIUS + 5) / Math.hypot(bend.x - x, bend.y - y);
    return `${x + (bend.x - x) * share} ${y + (bend.y - y) * share}`;
  };
  return `M${rim(from)}Q${bend.x} ${bend.y} ${rim(to)}`;
}

/** @param {Guest} guest */
const nameOf = ({ id }) => (id === PEOPLE ? t('graph.people') : id);

/** @param {{guest: Guest, place: Point, mood: string}} props */
function Seat({ guest, place: { x, y }, mood }) {
  const name = nameOf(guest);
  return html`
    <a class="seat ${mood}" href=${guest.id === PEOPLE ? '/tasks' : agentPath(guest.id)} aria-label=${name}>
      <title>${name}</title>
      <circle cx=${x} cy=${y} r=${RADIUS} />
      <text class="initial" x=${x} y=${y}>${[...name][0].toUpperCase()}</text>
      <text x=${x} y=${y + (y < HEIGHT / 2 - 1 ? -1 : 1) * (RADIUS + 13)}>${shorten(name, 18)}</text>
    </a>`;
}

/** @param {{lines: ChatLine[], now: number}} props */
export function Graph({ lines, now }) {
  const seating = useMemo(() => new Seating(), []);
  useMemo(() => seating.hear(lines, now), [lines, now]);
  const { seats, ties, isCrowded } = seating;
  const moodOf = (/** @type {Guest | Tie} */ { at }) => (now - at < RECENT_MS ? 'recent' : 'past');
  const placeOf = (/** @type {Guest} */ guest) => PLACES[seats.indexOf(guest)];
  return html`
    <${Panel} title=${t('graph.title')} note=${t(isCrowded ? 'graph.crowded' : 'graph.note')} flush>
      <div class="pane">
        ${ties.size === 0 ? html`<${Empty} icon="chat" text=${t('graph.empty')} />` : html`
          <svg class="graph" viewBox="0 0 ${WIDTH} ${HEIGHT}">
            ${['recent', 'past'].map((mood) => html`
              <marker id=${mood} class=${mood} markerUnits="userSpaceOnUse" markerWidth="9" markerHeight="9" refX="6" refY="4.5" orient="auto">
                <path d="M0 0L9 4.5L0 9z" />
              </marker>`)}
            ${[...ties].map(([key, tie]) => html`
              <path key=${key} class="tie ${moodOf(tie)}" d=${arc(placeOf(tie.from), placeOf(tie.to))} role="img"
                stroke-width=${Math.min(1 + Math.log10(tie.count), 3)} marker-end="url(#${moodOf(tie)})">
                <title>${nameOf(tie.from)} → ${nameOf(tie.to)}</title>
              </path>`)}
            ${seats.map((guest) => guest && html`<${Seat} key=${`/${guest.id}`} guest=${guest} place=${placeOf(guest)} mood=${moodOf(guest)} />`)}
          </svg>`}
      </div>
    <//>`;
}
