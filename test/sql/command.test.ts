import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseCommand } from '../../src/sql/command.js';
import { STANDARD_DIALECT } from '../../src/sql/masked-text.js';
import { formatLsn } from '../../src/wire/lsn.js';

/** The text lies among other bytes, as in a message. */
function parse(sql: string) {
  const bytes = Buffer.from(`'"${sql}\0'`);
  return parseCommand(bytes, 2, bytes.length - 2, STANDARD_DIALECT);
}

/** Code, message and hint. */
function errorOf(sql: string): string | undefined {
  const command = parse(sql);
  if (command?.kind !== 'error') return undefined;
  const { error } = command;
  return [error.code, error.message, error.field('H')].filter(Boolean).join(' ');
}

const WAIT = "WAIT FOR LSN '1/A'";

test.each([
  WAIT,
  "\n wait\tfor lsn'00000001/0000000a' ;; ",
  "/* a /* nested */ 'comment' */ WAIT -- it's /*\n FOR LSN E'1\\x2fA' /**/",
  'WAIT FOR LSN $x$1/A$x$',
  "WAIT FOR LSN '1/'\n'A'",
  `${WAIT} WITH (MODE 'Standby_Replay', TIMEOUT 0, NO_THROW off)`,
  `${WAIT} WITH ("mode" standby_replay, no_throw 'FALSE')`,
])('%j waits for ever', (sql) => {
  expect(parse(sql)).toEqual({ kind: 'wait', lsn: 0x1_0000_000an, timeoutMs: 0, noThrow: false });
});

test.each([
  ['100', 100],
  ['1e3', 1000],
  ['.9', 1],
  ["'100'", 100],
  ["' 1.5 s '", 1500],
  ["'2600us'", 3],
  ["'1min'", 60_000],
  ["'24d'", 2_073_600_000],
])('TIMEOUT %s is %i ms', (value, timeoutMs) => {
  expect(parse(`${WAIT} WITH (NO_THROW, TIMEOUT ${value})`)).toMatchObject({ timeoutMs, noThrow: true });
});

test.each(['', '1', '1/', '1/G', ' 1/A', '123456789/0', '1/A/2', 'né'])(
  'the position %j is named in its error',
  (text) => {
    expect(errorOf(`WAIT FOR LSN '${text}'`)).toBe(`22P02 invalid input syntax for type pg_lsn: "${text}"`);
  },
);

test.each([
  ['WAIT FOR LSN', 'end of input'],
  ['WAIT FOR LSN $1', 'or near "$1"'],
  ['WAIT FOR LSN 0/1', 'or near "0"'],
  [`WAIT FOR "lsn" '0/1'`, 'or near ""lsn""'],
  [`${WAIT} TIMEOUT 5`, 'or near "TIMEOUT"'],
  [`${WAIT} WITH ()`, 'or near ")"'],
  [`${WAIT} WITH (TIMEOUT = 5)`, 'or near "="'],
  [`${WAIT} WITH (TIMEOUT $1)`, 'or near "$1"'],
  [`${WAIT} WITH ('timeout' 5)`, `or near "'timeout'"`],
  [`${WAIT} WITH (NO_THROW`, 'end of input'],
])('%s is a syntax error at %s', (sql, place) => {
  expect(errorOf(sql)).toBe(`42601 syntax error at ${place}`);
  expect(parse(sql)).toMatchObject({ atParse: true });
});

test.each([
  ['Patience 1', '42601 option "patience" not recognized'],
  ['NO_THROW, NO_THROW', '42601 conflicting or redundant options'],
  ['NO_THROW maybe', '42601 no_throw requires a Boolean value'],
  ['TIMEOUT', '42601 timeout requires a parameter'],
  ['TIMEOUT -1', '22023 timeout cannot be negative'],
  ["TIMEOUT 'soon'", '22023 invalid timeout value: "soon"'],
  [
    "TIMEOUT '1sec'",
    '22023 invalid timeout value: "1sec" Valid units for this parameter are "us", "ms", "s", "min", "h", and "d".',
  ],
  ["TIMEOUT '25d'", '22023 invalid timeout value: "25d" Value exceeds integer range.'],
  ["MODE 'Fast'", '22023 unrecognized value for WAIT option "mode": "Fast"'],
  ["MODE 'primary_flush'", '0A000 the pooler can wait for standby_replay only, not for primary_flush'],
])('WITH (%s) is %s', (options, expected) => {
  expect(errorOf(`${WAIT} WITH (${options})`)).toBe(expected);
  expect(parse(`${WAIT} WITH (${options})`)).toMatchObject({ atParse: false });
});

test('neither statement may have another behind it', () => {
  expect(errorOf(`${WAIT}; SELECT 1`)).toBe('0A000 WAIT FOR must be the only statement of its query');
  expect(errorOf('SHOW pgtether.lsn; SELECT 1')).toBe(
    '0A000 SHOW pgtether.lsn must be the only statement of its query',
  );
});

test.each([
  ['SHOW pgtether.lsn', 'pgtether.lsn'],
  ['show "pgtether" . "LSN";', 'pgtether.lsn'],
  ['SHOW "pgtether.lsn"', 'pgtether.lsn'],
  ['SHOW PgTether.Read_Consistency', 'pgtether.read_consistency'],
])('%s shows %s', (sql, name) => expect(parse(sql)).toEqual({ kind: 'show', name }));

test.each([
  'SET pgtether.read_consistency = strong',
  "SET LOCAL pgtether.read_consistency TO 'strong';",
  'SET SESSION "pgtether.read_consistency" TO "strong"',
])('%s is refused', (sql) => {
  expect(errorOf(sql)).toMatch(/^22023 invalid value .*"strong" Available values: session, pool/);
});

test.each([
  `SELECT $$${WAIT}$$`,
  "WAIT FOR LSN '1/A",
  'SHOW pgtether.l sn',
  "SHOW pgtether.'lsn'",
  'SHOW pgtether.other',
  "SET pgtether.read_consistency = 'Eventual'",
  'SET pgtether.read_consistency TO DEFAULT',
  'SET pgtether.other = strong',
])('%s is left to the server', (sql) => expect(parse(sql)).toBeUndefined());

test('any position is read back as it was printed', () => {
  fc.assert(
    fc.property(fc.bigInt(0n, 2n ** 64n - 1n), (lsn) => {
      expect(parse(`WAIT FOR LSN '${formatLsn(lsn)}'`)).toMatchObject({ lsn });
    }),
  );
});

test('no text makes it throw, and every wait has a timeout that a timer can hold', () => {
  const opening = fc.constantFrom(
    'WAIT FOR ',
    WAIT,
    `${WAIT} WITH (`,
    `${WAIT} WITH (TIMEOUT `,
    'SHOW pgtether.',
    'SET pgtether.read_consistency ',
  );
  const words = `LSN WITH TIMEOUT MODE NO_THROW to ( ) , ; = . ' " $$ $1 /* */ -- \n \\ E U& 1 -1 1e999 '1s' '0/0' E'\\UFFFFFFFF' '1constructor'`;
  const piece = fc.oneof(
    { arbitrary: fc.constantFrom(' ', ...words.split(' ')), weight: 9 },
    fc.string({ unit: 'binary', maxLength: 3 }),
  );
  fc.assert(
    fc.property(opening, fc.array(piece), fc.constantFrom('', ')'), (start, pieces, end) => {
      const command = parse(start + pieces.join('') + end);
      return command?.kind !== 'wait' || (command.timeoutMs >= 0 && command.timeoutMs < 2 ** 31);
    }),
    { numRuns: 5_000 },
  );
});
