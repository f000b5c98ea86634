// Numbers and times as the viewer's locale writes them, and small helpers for text.

import { locale } from '../i18n.js';

export const number = new Intl.NumberFormat(locale).format;
export const compact = new Intl.NumberFormat(locale, { notation: 'compact', maximumFractionDigits: 1 }).format;

/** @param {Intl.DateTimeFormatOptions} options */
function timeFormat(options) {
  const { format } = new Intl.DateTimeFormat(locale, { hourCycle: 'h23', ...options });
  return (/** @type {string | number} */ at) => format(new Date(at));
}

export const clock = timeFormat({ timeStyle: 'medium' });
export const minute = timeFormat({ timeStyle: 'short' });
export const moment = timeFormat({ dateStyle: 'medium', timeStyle: 'medium' });

/** In the largest unit that fits. @param {[string, number][]} units */
function unitFormat(units) {
  const formats = units.map(([unit, size]) => ({
    size,
    format: new Intl.NumberFormat(locale, { style: 'unit', unit, maximumFractionDigits: 1 }).format,
  }));
  return (/** @type {number} */ amount) => {
    const { size, format } = formats.findLast(({ size }) => size <= amount) ?? formats[0];
    return format(Math.max(amount, 0) / size);
  };
}

export const duration = unitFormat([['millisecond', 1], ['second', 1e3], ['minute', 6e4], ['hour', 36e5], ['day', 864e5]]);
export const bytes = unitFormat([['byte', 1], ['kilobyte', 1e3], ['megabyte', 1e6]]);

/** @param {unknown} value */
export const pretty = (value) => JSON.stringify(value, null, 2);

/** @param {string} text @param {number} length */
export const shorten = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

/** Without case or accents, for matching. @param {string} text */
export const fold = (text) => text.normalize('NFD').replace(/\p{M}/gu, '').toLowerCase();

/** `crypto.randomUUID` is missing on plain HTTP. @param {number} length In bytes. */
export const randomHex = (length) =>
  Array.from(crypto.getRandomValues(new Uint8Array(length)), (byte) => byte.toString(16).padStart(2, '0')).join('');
