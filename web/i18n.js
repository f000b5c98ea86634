// The console speaks the first of the browser's languages that it knows.

import { en } from './locales/en.js';
import { es } from './locales/es.js';

/** @typedef {keyof typeof en} Key */

/** With its region, which decides how numbers and dates are written. */
export const locale = navigator.languages.find((tag) => /^(en|es)(-[A-Z0-9]{2,3})?$/i.test(tag)) ?? 'en';
export const language = locale.slice(0, 2).toLowerCase();
/** @type {Record<string, string>} */
const words = language === 'es' ? es : en;

/** @param {Key} key @param {Record<string, string | number>} [values] */
export const t = (key, values = {}) => words[key].replace(/\{(\w+)\}/g, (_, name) => String(values[name]));

/** The name of a wire value. One that is newer than the console shows as it came. @param {string} group @param {string} value */
export const nameOf = (group, value) => words[`${group}.${value}`] ?? value;
