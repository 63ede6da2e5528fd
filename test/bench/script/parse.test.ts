import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseScript } from '../../../src/bench/script/parse.js';
import { ScriptError } from '../../../src/bench/script/source.js';
import { readTextFile } from '../../../src/config/text-file.js';
import { createSandbox } from '../../support/sandbox.js';
import { interpret } from './interpreter.js';

const SCRIPT = "\\set a 1 + \\\n  2\n-- note\n  SELECT :a::int,\n':b' AS c \\gset p_\n\\syncpipeline\n";

test('commands have their places, names and captures', () => {
  expect(parseScript(SCRIPT, 'a.sql', 'prepared').commands).toMatchObject([
    { kind: 'set', line: 1, column: 1, firstLine: '\\set a 1 + \\' },
    {
      kind: 'sql',
      line: 4,
      column: 3,
      firstLine: 'SELECT :a::int,',
      pieces: ['SELECT ', "::int,\n'", "' AS c "],
      names: ['a', 'b'],
      capture: { kind: 'gset', prefix: 'p_' },
    },
    { kind: 'syncpipeline', line: 6 },
  ]);
});

test.each([
  ['CRLF', SCRIPT.replaceAll('\n', '\r\n')],
  ['CR', SCRIPT.replaceAll('\n', '\r')],
  ['a byte-order mark', `\ufeff${SCRIPT}`],
  ['UTF-16', Buffer.from(`\ufeff${SCRIPT}`, 'utf16le')],
  ['no last newline', SCRIPT.trimEnd()],
])('a file with %s reads the same', (_, saved) => {
  const file = join(createSandbox(), 'a.sql');
  writeFileSync(file, saved);
  const read = (script: string): string => JSON.stringify(parseScript(script, 'a.sql', 'simple'));
  expect(read(readTextFile(file))).toBe(read(SCRIPT));
});

test('a string keeps the line breaks that it was written with', () => {
  const strings = "'a\r\nb\rc\n\ufeffd', $$\r\n$$, E'\r'";
  expect(parseScript(`-- note\r\nSELECT\r${strings};\r\n`, 'a.sql', 'simple').commands).toMatchObject([
    { line: 2, pieces: [`SELECT\n${strings};`] },
  ]);
});

test('sleeps are in seconds unless they say otherwise', () => {
  const script = ['2', '2 ms', '2US', '-1', ':t ms', '3\\\n ms'].map((time) => `\\sleep ${time}\n`).join('');
  expect(interpret(script, { t: '1.9' }).values).toEqual(
    [2e6, 2000, 2, 0, 1000, 3000].map((n) => `sleep ${n}`),
  );
});

test('a variable keeps the text that it was given', () => {
  expect(interpret('\\set b :a\nSELECT :a, :b', { a: '1.50' }).statements).toEqual(['SELECT 1.50, 1.5']);
});

test.each([
  ['-- nothing\n', '1:1: empty command list'],
  ['SELECT 1;\n  \\set x 1 + \\\n  * 2', '3:3: syntax error at "*"'],
  ['SELECT 1 \\gset\n\\aset', '2:1: \\aset must follow an SQL command'],
  ['SELECT 1;\n\\if 1\nSELECT 2;', '2:1: \\if without matching \\endif'],
  ['\\shell true', "1:1: pgbench's \\shell is not supported"],
  ["-- caf\ufffd\nSELECT 'caf\ufffd'", '2:1: the statement is not valid UTF-8'],
  ['S\0E\0', '1:2: the file has NUL bytes'],
  [`\\set x ${'('.repeat(600)}`, '1:508: the expression is nested over 500 deep'],
  [`\\set x ${'1+'.repeat(3000)}1`, '1:5008: the expression is over the limit of 5000 tokens'],
])('fault %# is placed and named', (text, message) => {
  expect(() => parseScript(text, 'a.sql', 'simple')).toThrow(`a.sql:${message}`);
});

test('expressions at the limits run', () => {
  const script = `\\set x debug(${'1+'.repeat(2498)}1)\n\\set x debug(${'abs('.repeat(498)}1${')'.repeat(498)})`;
  expect(interpret(script).values).toEqual(['int 2499', 'int 1']);
});

test('only parameters are limited in number', () => {
  const select = (count: number): string => `SELECT ${Array(count).fill(':a')}`;
  expect(parseScript(select(255), 'a.sql', 'extended').commands).toHaveLength(1);
  expect(parseScript(select(256), 'a.sql', 'simple').commands).toHaveLength(1);
  expect(() => parseScript(select(256), 'a.sql', 'extended')).toThrow('too many arguments (maximum is 255)');
});

test('any text loads and runs, or fails with an error of ours', () => {
  const words =
    String.raw`\ \; \: ; ' E' " $$ $a$ /* */ -- ( ) , : :x 1 1e . - < ~ not is null case when then end
    abs least random constructor __proto__ 9223372036854775808 ms`.split(/\s+/);
  const commands = ['set x', 'if', 'elif', 'else', 'endif', 'sleep', 'gset'].map((name) => `\n\\${name} `);
  const piece = fc.oneof(
    { weight: 9, arbitrary: fc.constantFrom(...words, ...commands, ' ', '\n', '\r', '\\\n') },
    fc.string({ unit: 'binary', maxLength: 2 }),
  );
  const check = (pieces: string[], separator: string): void => {
    try {
      interpret(pieces.join(separator));
    } catch (error) {
      expect(error).toBeInstanceOf(ScriptError);
      expect((error as Error).message).toMatch(/^test\.sql:\d+:\d+: \S/);
    }
  };
  fc.assert(fc.property(fc.array(piece), fc.constantFrom('', ' '), check), { numRuns: 5000 });
});
