import { useLayoutEffect, useState } from '../ui.js';

/** A value that components can follow. @template T */
export class Cell {
  /** @type {Set<() => void>} */
  #listeners = new Set();

  /** @param {T} value */
  constructor(value) {
    this.value = value;
  }

  /** @param {T} value */
  set(value) {
    if (value === this.value) return;
    this.value = value;
    this.#listeners.forEach((listener) => listener());
  }

  /** @param {() => void} listener */
  listen(listener) {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }
}

/** @template T @param {Cell<T>} cell */
export function useCell(cell) {
  const [, show] = useState(cell.value);
  useLayoutEffect(() => {
    show(cell.value);
    return cell.listen(() => show(cell.value));
  }, [cell]);
  return cell.value;
}
