import { t } from '../i18n.js';

/** A refusal or a failure, from the socket, from HTTP or from the console itself. */
export class Fault extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }

  static unreachable() {
    return new Fault('unavailable', t('fault.unreachable'));
  }

  /** @param {unknown} error */
  static from(error) {
    return error instanceof Fault ? error : new Fault('internal', String(error));
  }

  /** Whether trying again later may work. */
  get passes() {
    return this.code === 'unavailable' || this.code === 'quota_exceeded';
  }
}
