import fc from 'fast-check';
import { parseSync } from 'libpg-query';
import { beforeAll, expect, test } from 'vitest';
import { ANY_EFFECT, type Shape } from '../../src/sql/analysis.js';
import { literalValue, type MaskedText, toByteString } from '../../src/sql/masked-text.js';
import { allSpans, MAX_KEY_BYTES, scanKey } from '../../src/sql/scanner.js';
import { loadParser } from '../../src/sql/shapes.js';
import { TextShape } from '../../src/sql/text-shape.js';
import { fixTimeLiterals, hasTimeLiteral } from '../../src/sql/time-literal.js';
import { shape, UTF8 } from '../sql/describe-analysis.js';
import { fuzz, mutants, soup } from './mutation.js';

beforeAll(loadParser);

const MARKS = [...`'"\\$-/*;(),.&eEnbxU01 \n\r\f\vé`, "''", '--', '/*', '*/', '$$', '$a$', '$1', "'\n'"];
const SQL = {
  samples: [
    // Each of these is valid SQL, with other calls, if a comment or string is ended in the wrong place.
    'SELECT 1 -- a\r, f() -- b\n, g()',
    'SELECT 1 /* /* */ , f() -- */\n, g()',
    "SELECT '\\', f() --', g()\n, E'\\', h() --'\n",
    'SELECT $a$ $$, f() -- $a$\n, a$$, g() -- $$\n, "--", h()',
    "SELECT E'a'\n'\\', f() --'\n, (g()), (h())",
    "SELECT a, 'x', 1.5e3, .5, $1 FROM s.t WHERE b = E'\\'' /* note */ AND c IN (1, 2) -- note\n",
    "SELECT set_config('a.b', 'v', false), set_config($$timezone$$, 'UTC', 't'), current_setting('c.d')",
    "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (nextval('s'), 'c') RETURNING \"A\"\"b\"",
    "SELECT ('a'::t, 'now'::date), ('b'::t, 'now'::date), ('s'::regclass), ('t'::regclass)",
    "SET SESSION a.b TO 'x', 1; SET LOCAL TIME ZONE 'UTC'; RESET ROLE; SET NAMES 'UTF8'",
    "DO $a$ BEGIN PERFORM pg_advisory_lock(1); EXECUTE 'LISTEN x'; END $a$ LANGUAGE 'plpgsql'",
    "SELECT U&'d\\0061', B'01', x'1F', n'n', 'a'\n'b', interval '1' day, 0x1F, 1_000 FOR UPDATE",
    'WITH w AS (DELETE FROM t RETURNING *) SELECT f(a), (a) INTO TEMP u FROM w LIMIT 1',
    "BEGIN; DECLARE c CURSOR WITH HOLD FOR SELECT 1; PREPARE p AS SELECT 1; EXECUTE p('x'); COMMIT",
    "COPY t FROM '/file'; COPY t (a) FROM STDIN (FORMAT 'csv'); LOAD 'm'; NOTIFY c, 'x'",
    "EXPLAIN (ANALYZE 0) SELECT query_to_xml('SELECT setseed(1)', true, true, '')",
    "SELECT set_config('a.b', '1', 0::bool), lastval(), 'pg_temp.t'::regclass, a[1:2] FROM pg_temp.t",
  ],
  words: [...MARKS, "'a.b'", "'f'", ' SELECT ', ', (1)', ' set ', ' begin ', ' format(', '\x01', '\0'],
};

function meaningOf(of: Shape) {
  const { plannable, controlsTransaction, copyIn, resets, footprint } = of as TextShape;
  const references = [...footprint.references].sort();
  return { plannable, controlsTransaction, copyIn, resets, references, ...footprint.toAnalysis() };
}

function parses(text: string): boolean {
  try {
    return !text.includes('\0') && parseSync(text) !== undefined;
  } catch {
    return false;
  }
}

/** The reading of the text itself, with no scanner, key or cache before the parser. */
function directShape(text: string): Shape {
  const asWritten = {
    key: text,
    sql: () => `${text}\n`,
    resolve: toByteString,
    unmasked: () => toByteString(text),
  };
  return TextShape.parse(asWritten as unknown as MaskedText, UTF8);
}

test('a text means by its key what it means to the parser as written, or else is assumed to do anything', () => {
  const agrees = (text: string): void => {
    const ours = meaningOf(shape(text));
    if ((ours.effects & ANY_EFFECT) === ANY_EFFECT && ours.otherSettings) return;
    expect(ours).toEqual(meaningOf(directShape(text)));
  };
  const examples = SQL.samples.map((text): [string] => [text]);
  fc.assert(fc.property(mutants(SQL).filter(parses), agrees), { numRuns: 100, examples });
});

const inside = fc.tuple(soup(MARKS, 4), soup(MARKS, 4)).map((ends) => ends.join('hunter2'));
const escapes = soup(
  [
    '\\n',
    '\\v',
    '\\101',
    '\\x41',
    '\\x',
    '\\u00e9',
    '\\U0001F600',
    '\\uD83D\\ude00',
    '\\q',
    '\\é',
    "''",
    '1',
  ],
  4,
);
const literal = fc.oneof(
  inside.map((text) => `'${text.replaceAll("'", "''")}'`),
  inside.map((text) => `E'${text.replace(/['\\]/g, '\\$&')}'`),
  inside.map((text) => `$q$${text}$q$`),
  escapes.map((text) => `e'${text}' -- '\n'hunter2${text}'`),
);

test('a string has the value that the parser gives it', () => {
  fc.assert(
    fc.property(literal, (written) => {
      const text = `SELECT ${written}`;
      fc.pre(parses(text));
      const { sval } = parseSync(text).stmts[0].stmt.SelectStmt.targetList[0].ResTarget.val.A_Const.sval;
      const bytes = Buffer.from(text);
      scanKey(bytes, 0, bytes.length, UTF8, true);
      expect(allSpans().map((span) => literalValue(bytes, span))).toEqual([toByteString(sval)]);
    }),
  );
});

test('a string may go on after megabytes of white space', () => {
  const continued = `SELECT set_config('a.'${'\n'.repeat(12e6)}'b', 'v', false)`;
  expect(meaningOf(shape(continued)).settingNames).toEqual(['a.b']);
});

test('no string, number or comment is left in what is shown of a statement', () => {
  const number = fc.constantFrom(
    '7',
    '7.7',
    '.7',
    '7e7',
    '7.E-7',
    '0x7F',
    '0o7',
    '7_7',
    '7_7.7_7',
    '7.7_7e7',
  );
  const comment = inside.map((text) => `a --${text.replace(/[\n\r]/g, '')}\n`);
  const prefixed = fc.constantFrom("B'7'", "x'7'", "N'hunter2'", "U&'hunter2'", 'a /* /* */ hunter2 */');
  fc.assert(
    fc.property(fc.array(fc.oneof(literal, number, comment, prefixed)), (values) => {
      const shown = shape(`SELECT "é", f(${values.join(', ')})`).describe();
      expect(shown).toMatch(/^SELECT "é", f\([^\d']*\)$/);
      expect(shown).not.toContain('hunter');
    }),
  );
});

const DIALECTS = [
  UTF8,
  { encoding: 'SJIS', standardStrings: false },
  { encoding: 'LATIN1', standardStrings: undefined },
];
const BYTES = { samples: SQL.samples.map(toByteString), words: SQL.words, bytes: true } as const;

fuzz('any bytes have a shape and a bounded key, whatever lies around them', BYTES, (text) => {
  const bytes = Buffer.from(text, 'latin1');
  for (const dialect of DIALECTS) {
    const key = scanKey(bytes, 0, bytes.length, dialect, true);
    expect(key?.length ?? 0).toBeLessThanOrEqual(Math.min(bytes.length, MAX_KEY_BYTES));
    const found = shape(bytes, dialect) as TextShape;
    expect(found.key).toBe(key);
    expect(found.describe()).not.toContain('\x01');
  }
  const fixed = fixTimeLiterals(text, '2030-01-02 03:04:05+00');
  if (fixed !== undefined) expect(hasTimeLiteral(fixed)).toBe(false);
});
