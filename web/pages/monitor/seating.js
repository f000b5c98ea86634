// Who appears in the picture of traffic, and where. An agent keeps its seat while it talks, so nothing jumps.
/** @import {ChatLine} from '../../types.js' */

export const SEATS = 12;
/** Stands for the users who send tasks with no agent of their own. No agent's id is empty. */
export const PEOPLE = '';
/** How long an agent must have been quiet to lose its seat to another. */
const YIELD_MS = 15_000;
const FORGET_MS = 600_000;

/** @typedef {{id: string, at: number}} Guest */
/** @typedef {{from: Guest, to: Guest, count: number, at: number}} Tie */

export class Seating {
  /** @type {(Guest | undefined)[]} */
  seats = Array(SEATS).fill(undefined);
  /** By the seats of its two ends, so there are at most `SEATS` squared. @type {Map<string, Tie>} */
  ties = new Map();
  /** Whether some of the latest lines are between agents that have no seat. */
  isCrowded = false;
  /** @type {Set<string>} */
  #heard = new Set();

  /** @param {ChatLine[]} lines The latest window, which overlaps the one before. @param {number} now By the cluster's clock. */
  hear(lines, now) {
    const talk = lines.filter(({ from, to, kind, at }) => from !== to && kind !== 'note' && now - Date.parse(at) < FORGET_MS);
    for (const { id, from = PEOPLE, to = PEOPLE, at } of talk) {
      if (!this.#heard.has(id)) this.#note([from, to], Date.parse(at));
    }
    this.#heard = new Set(talk.map(({ id }) => id));
    this.seats = this.seats.map((guest) => (guest && now - guest.at < FORGET_MS ? guest : undefined));
    for (const [key, { from, to, at }] of this.ties) {
      if (now - at >= FORGET_MS || !this.seats.includes(from) || !this.seats.includes(to)) this.ties.delete(key);
    }
    this.isCrowded = talk.some(({ from = PEOPLE, to = PEOPLE }) => this.#seatOf(from) < 0 || this.#seatOf(to) < 0);
  }

  /** @param {string} id */
  #seatOf(id) {
    return this.seats.findIndex((guest) => guest?.id === id);
  }

  /** Both ends get a seat, or neither does. @param {string[]} ends @param {number} at */
  #note(ends, at) {
    const standing = ends.filter((id) => this.#seatOf(id) < 0);
    const free = this.seats
      .map((guest, seat) => ({ seat, since: guest?.at ?? 0, id: guest?.id }))
      .filter(({ since, id }) => id === undefined || (at - since > YIELD_MS && !ends.includes(id)))
      .sort((one, other) => one.since - other.since);
    if (free.length < standing.length) return;
    standing.forEach((id, index) => (this.seats[free[index].seat] = { id, at }));

    const seats = ends.map((id) => this.#seatOf(id));
    const [from, to] = seats.map((seat) => /** @type {Guest} */ (this.seats[seat]));
    for (const guest of [from, to]) guest.at = Math.max(guest.at, at);
    const last = this.ties.get(seats.join());
    this.ties.set(seats.join(), { from, to, at, count: last?.from === from && last.to === to ? last.count + 1 : 1 });
  }
}
