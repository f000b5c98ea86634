// Shell commands to copy. They read the token from A2A_TOKEN, so that it is never on screen.

import { manifest } from '../session.js';

/** As one word of a POSIX shell. @param {string} word */
export const quote = (word) => (/^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);

/** @param {string} id */
export const agentUrl = (id) => manifest().endpoints.a2a.replace('{agent}', () => encodeURIComponent(id));

/** @param {string} subcommand @param {string[]} operands */
export function cli(subcommand, ...operands) {
  const router = manifest().endpoints.a2a.replace('/a2a/{agent}', '');
  // An id may begin with a hyphen, and must not be read as a flag.
  const fence = operands.some((operand) => operand.startsWith('-')) ? ['--'] : [];
  return ['a2a-router', subcommand, '--router', quote(router), ...fence, ...operands.map(quote)].join(' ');
}

/** @param {string} id */
export const curl = (id) =>
  [
    `curl ${quote(`${agentUrl(id)}/message:send`)}`,
    `-H "Authorization: Bearer $A2A_TOKEN" -H 'A2A-Version: 1.0'`,
    `--json '{"message":{"messageId":"'$$-$RANDOM'","role":"ROLE_USER","parts":[{"text":"Hello"}]}}'`,
  ].join(' \\\n  ');
