// An artifact as files. Its parts of one kind and file name are one piece, however many chunks they came in.
/** @import {Artifact, Part} from '../../types.js' */

import { pretty } from '../../lib/format.js';

/** A task may hold hundreds of megabytes. The page keeps the end of each piece, and a download reads it anew. */
export const PREVIEW_CHARS = 20_000;
export const MOST_PIECES = 100;
const EXTENSIONS = { text: '.txt', data: '.json', raw: '', url: '' };

/** @typedef {{key: string, artifactId: string, kind: keyof typeof EXTENSIONS, name: string, preview: string, length: number}} Piece */

/** @param {Part} part */
const kindOf = (part) => /** @type {const} */ (['text', 'raw', 'url']).find((kind) => typeof part[kind] === 'string') ?? 'data';

/** @param {Artifact} artifact @param {Part} part */
const keyOf = ({ artifactId }, part) => JSON.stringify([artifactId, kindOf(part), part.filename]);

/** @param {Part} part */
const textOf = (part) => part.text ?? `${part.url ?? pretty(part.data ?? null)}\n`;

/** Base64 in either alphabet, as A2A allows. @param {string} raw */
function decode(raw) {
  const binary = atob(raw.replaceAll('-', '+').replaceAll('_', '/'));
  return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
}

/** @param {Map<string, Piece>} pieces @param {Artifact} artifact @param {boolean} [append] */
export function absorb(pieces, artifact, append) {
  const { artifactId, parts = [] } = artifact;
  if (!append) pieces.forEach((piece, key) => piece.artifactId === artifactId && pieces.delete(key));
  for (const part of parts) {
    const key = keyOf(artifact, part);
    const kind = kindOf(part);
    if (!pieces.has(key) && pieces.size >= MOST_PIECES) continue;
    const title = artifact.name || artifactId;
    const name = part.filename || (/\.\w+$/.test(title) ? title : title + EXTENSIONS[kind]);
    const piece = pieces.get(key) ?? { key, artifactId, kind, name, preview: '', length: 0 };
    const text = kind === 'raw' ? '' : textOf(part);
    const length = part.raw ? Math.floor(part.raw.replace(/=+$/, '').length * 0.75) : text.length;
    // A slice alone would keep the whole of a long text alive.
    const preview = structuredClone((piece.preview + text).slice(-PREVIEW_CHARS));
    pieces.set(key, { ...piece, preview, length: piece.length + length });
  }
}

/** The whole of one piece. @param {Artifact[]} artifacts @param {Piece} piece @returns {BlobPart[]} */
export const contentsOf = (artifacts, { key }) =>
  artifacts
    .flatMap((artifact) => artifact.parts.filter((part) => keyOf(artifact, part) === key))
    .map((part) => (typeof part.raw === 'string' ? decode(part.raw) : textOf(part)));

/** What a message says. @param {{parts: Part[]} | undefined} message */
export const saidIn = (message) =>
  (message?.parts ?? []).filter((part) => kindOf(part) !== 'raw').map(textOf).join('\n').slice(0, PREVIEW_CHARS);
