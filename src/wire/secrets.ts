/** Which messages of a connection a trace must not show. In doubt, one is withheld. */

import type { Frame } from './frame.js';
import { Backend, Frontend, HEADER_BYTES } from './protocol.js';

export const WITHHELD = '(withheld: it may hold a password)';

/** Past this many, every Bind is withheld. */
const MAX_SECRET_STATEMENTS = 1_000;

const SASL_FINAL = '\0\0\0\x0c';
const GIVES_PASSWORD = /password"?\s*(?:[=:]|(?:e|u&)?'|\$\w*\$|\/\*|--|%[\d$]*[ls]|to\s+e?['$])/i;
const URL_WITH_PASSWORD = /:\/\/[^\s:/@]{0,256}:[^\s@]{1,256}@/;

export function mayHoldPassword(text: string): boolean {
  return GIVES_PASSWORD.test(text) || URL_WITH_PASSWORD.test(text);
}

/** Its methods take each whole message, and return what is to stand for the contents if they must not be shown. */
export class Secrets {
  /** The statements whose text was withheld, such as `... password = $1`. Their parameters are withheld too. */
  private readonly statements = new Set<string>();
  /** Counts of ReadyForQuery, from the one that ends start-up. */
  private asked = 1;
  private answered = 0;
  /** An error can quote its statement, so errors are withheld until this many are answered. */
  private quietUntil = 0;

  inSent(frame: Frame): string | undefined {
    const { type } = frame;
    if (type === Frontend.Password) return '(withheld)';
    const body = bodyOf(frame);
    const [first = '', second = ''] = body.split('\0', 2);
    const full = this.statements.size >= MAX_SECRET_STATEMENTS;
    const secret = mayHoldPassword(body) || (type === Frontend.Bind && (full || this.statements.has(second)));
    if (type === Frontend.Parse && !full) {
      if (secret) this.statements.add(first);
      else if (first === '') this.statements.delete(first);
    }
    if (secret) this.quietUntil = this.asked + 1;
    if (type === Frontend.Query || type === Frontend.Sync || type === Frontend.FunctionCall) this.asked++;
    return secret ? WITHHELD : undefined;
  }

  inReceived(frame: Frame): string | undefined {
    const { type } = frame;
    const body = bodyOf(frame);
    if (type === Backend.ReadyForQuery) this.answered++;
    if (type === Backend.Authentication)
      return body.startsWith(SASL_FINAL) ? 'SASLFinal (withheld)' : undefined;
    if (type !== Backend.ErrorResponse && type !== Backend.NoticeResponse) {
      return mayHoldPassword(body) ? WITHHELD : undefined;
    }
    if (this.answered >= this.quietUntil && !mayHoldPassword(body)) return undefined;
    const code = body.split('\0').find((field) => /^C[\dA-Z]{5}$/.test(field));
    return code === undefined ? WITHHELD : `C=${code.slice(1)} ${WITHHELD}`;
  }
}

function bodyOf({ bytes, start, end }: Frame): string {
  return bytes.toString('latin1', start + HEADER_BYTES, end);
}
