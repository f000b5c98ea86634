// Reading from the router, and acting on it, from a component.

import { useEffect, useMemo, useRef, useState } from '../ui.js';
import { Fault } from './fault.js';

const RETRY_MS = 2000;

/** @template T @typedef {{data?: T, fault?: Fault, isStale?: boolean}} Load */

/**
 * Reads when `inputs` change, again after a fault that may pass, and `every` so many ms while the tab is visible.
 * The last data stays, marked stale, until the next comes.
 * @template T
 * @param {(signal: AbortSignal) => Promise<T>} read @param {unknown[]} inputs @param {number} [every]
 * @returns {Load<T>}
 */
export function useLoad(read, inputs, every) {
  const turn = useMemo(() => ({}), inputs);
  const [load, setLoad] = useState(/** @type {Load<T> & {turn?: object}} */ ({}));
  useEffect(() => {
    const left = new AbortController();
    const { signal } = left;
    let timer = 0;
    const whenVisible = () =>
      document.hidden ? document.addEventListener('visibilitychange', run, { once: true, signal }) : run();
    async function run() {
      const { data, fault } = await read(signal).then(
        (data) => ({ data, fault: undefined }),
        (error) => ({ data: undefined, fault: Fault.from(error) }),
      );
      if (signal.aborted) return;
      setLoad((last) => ({ data: fault?.passes && last.turn === turn ? last.data : data, fault, turn }));
      const wait = fault ? fault.passes && RETRY_MS : every;
      if (wait) timer = setTimeout(whenVisible, wait);
    }
    run();
    return () => {
      left.abort();
      clearTimeout(timer);
    };
  }, [turn]);
  return { data: load.data, fault: load.fault, isStale: load.turn !== turn };
}

/** @template T @typedef {{items: T[], next?: string | null}} Listing */

/**
 * One page of a list at a time, so that a long list costs no more than a short one.
 * @template T
 * @param {(cursor: string | undefined, signal: AbortSignal) => Promise<Listing<T>>} read
 * @param {unknown[]} inputs @param {number} [every]
 */
export function usePages(read, inputs, every) {
  const list = useMemo(() => ({}), inputs);
  const [place, setPlace] = useState({ list, cursors: /** @type {string[]} */ ([]) });
  const cursors = place.list === list ? place.cursors : [];
  const load = useLoad((signal) => read(cursors.at(-1), signal), [list, cursors.at(-1)], every);
  const next = load.data?.next;
  return {
    ...load,
    number: cursors.length + 1,
    back: cursors.length ? () => setPlace({ list, cursors: cursors.slice(0, -1) }) : undefined,
    forward: next ? () => load.isStale || setPlace({ list, cursors: [...cursors, next] }) : undefined,
  };
}

/**
 * Something that the viewer sets off. It runs once at a time.
 * @template A, T @param {(input: A) => Promise<T>} act
 */
export function useAction(act) {
  const [outcome, setOutcome] = useState(/** @type {{isBusy?: boolean, data?: T, fault?: Fault}} */ ({}));
  const isRunning = useRef(false);
  /** @param {A} input */
  async function run(input) {
    if (isRunning.current) return;
    isRunning.current = true;
    setOutcome({ isBusy: true });
    setOutcome(await act(input).then((data) => ({ data }), (error) => ({ fault: Fault.from(error) })));
    isRunning.current = false;
  }
  return { ...outcome, run };
}
