import type { Dialect } from './analysis.js';
import { literalValue } from './masked-text.js';
import { STRING_MARK, scanKey, spanOf } from './scanner.js';

/** The identifiers that a text gives PREPARE TRANSACTION, as byte strings. */
export function preparedTransactionIds(text: string, dialect: Dialect): string[] {
  const bytes = Buffer.from(text, 'latin1');
  const beforeStrings = scanKey(bytes, 0, bytes.length, dialect, false)?.split(
    String.fromCharCode(STRING_MARK),
  );
  return (beforeStrings ?? [])
    .slice(0, -1)
    .flatMap((before, ordinal) =>
      /\bprepare\s+transaction\s*(?:e|u&)?$/i.test(before)
        ? [literalValue(bytes, spanOf(ordinal)) ?? '']
        : [],
    );
}
