/** Keeps docs/troubleshooting.md true to the source. There, and here, … stands for a value within a message. */

import { readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { TABLES } from '../../src/admin/console/tables.js';

const SOURCE = new URL('../../src/', import.meta.url);
/** These are no part of a running pooler. */
const TOOLS = /^(?:bench|client|cli\/(?:compare|demo|postgres|trace))\//;

/** A call that tells a client or the log of a fault, up to its message if that is written out. */
const COMPLAINT = new RegExp(
  String.raw`(?:ErrorResponse\.of\(\s*'\w+',\s*[^,()]+,|new (?:\w*Refusal|AuthError)\(\s*[^,()]+,` +
    String.raw`|\b(?:refusal|tooMany|adminShutdown)\(|\blog\.(?:warn|error)\(\s*(?:\{[^;]*?\}|[\w.]+(?:\(\w*\))?),)` +
    String.raw`\s*(['"\x60])(.+?)\1`,
  'g',
);

const page = readFileSync(new URL('../../docs/troubleshooting.md', import.meta.url), 'utf8');
const source = readdirSync(SOURCE, { recursive: true, encoding: 'utf8' })
  .filter((path) => path.endsWith('.ts') && !TOOLS.test(path))
  .map((path) => readFileSync(new URL(path, SOURCE), 'utf8').replace(/\$\{[^{}]*\}/g, '…'))
  .join('\n');

/** What the first column of each table of messages quotes. It may leave out a message's end. */
const quoted = [...page.matchAll(/^\| Message .*\n.*\n((?:\|.*\n)+)/gm)]
  .flatMap(([, rows]) => rows.trimEnd().split('\n'))
  .flatMap((row) => Array.from(row.split('|')[1].matchAll(/`(.+?)`/g), ([, message]) => message));

test('every message that the page quotes begins a string of the source', () => {
  expect(quoted.length).toBeGreaterThan(100);
  const isWritten = (message: string) => [...'\'"`'].some((quote) => source.includes(quote + message));
  expect(quoted.filter((message) => !isWritten(message))).toEqual([]);
});

test('every error that the pooler words for a client, and every warning of its log, has a row on the page', () => {
  const messages = Array.from(source.matchAll(COMPLAINT), ([, , message]) => message);
  expect(messages.length).toBeGreaterThan(70);
  expect(messages.filter((message) => !quoted.some((start) => message.startsWith(start)))).toEqual([]);
});

test('every table that the page sends its reader to is one of the console', () => {
  const named = Array.from(page.matchAll(/SHOW ([A-Z_]+)\b/g), ([, name]) => name.toLowerCase());
  expect(named).toContain('activity');
  expect(named.filter((name) => !TABLES.has(name))).toEqual([]);
});
