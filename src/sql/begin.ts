import type { Shape } from './analysis.js';

const MAX_KEY_BYTES = 256;
const MODE = String.raw`(?:read\s+only|isolation\s+level\s+(?:repeatable\s+read|read\s+(?:un)?committed)|(?:not\s+)?deferrable)`;
const BEGIN = new RegExp(
  String.raw`^\s*(?:(begin)(?:\s+(?:transaction|work))?|start\s+transaction)((?:[\s,]+${MODE})*)[\s;]*$`,
  'i',
);

/** See `Shape.begin`. */
export function beginOf(key: string): Shape['begin'] {
  const [whole, begin, modes = ''] = (key.length <= MAX_KEY_BYTES && BEGIN.exec(key)) || [];
  if (whole === undefined || (modes !== '' && !/read\s+only/i.test(modes))) return undefined;
  return { tag: begin ? 'BEGIN' : 'START TRANSACTION', mode: modes === '' ? 'plain' : 'read only' };
}
