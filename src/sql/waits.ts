import type { Shape } from './analysis.js';

const SESSION_LOCK = /\bpg_advisory_lock(?:_shared)?"?\s*\(/i;
const OTHER_WAIT = /\bpg_(?:sleep(?:_for|_until)?|advisory_xact_lock(?:_shared)?)"?\s*\(|(?:^|;)\s*lock\s/i;

/** From a text without its literals and comments. It decides only who is served first, so a guess will do. */
export function waitsOf(key: string): Shape['waits'] {
  if (SESSION_LOCK.test(key)) return 'for a session lock';
  return OTHER_WAIT.test(key) ? 'otherwise' : undefined;
}
