import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseCommands } from '../../src/admin/console/command.js';
import { CommandError } from '../../src/admin/console/lexer.js';
import { averageOf, NO_TRAFFIC } from '../../src/admin/console/traffic.js';

const orders = (text: string) =>
  parseCommands(text).map((command) => (command.kind === 'order' ? command.order : command.kind));

test.each([
  ['pause', { verb: 'PAUSE', database: undefined }],
  ['\ufeff Pause\tMy-Db ;;\r\n', { verb: 'PAUSE', database: 'My-Db' }],
  ['/* a /* nested; */ one */ KILL "a;""b" -- ; SHUTDOWN', { verb: 'KILL', database: 'a;"b' }],
  ['disable café--x', { verb: 'DISABLE', database: 'café' }],
  ['kill_client 12', { verb: 'KILL_CLIENT', clients: { id: 12 } }],
  ['kill_client user Ann', { verb: 'KILL_CLIENT', clients: { user: 'Ann' } }],
  [`CANCEL_CLIENT APPLICATION 'my app'`, { verb: 'CANCEL_CLIENT', clients: { application: 'my app' } }],
  ['shutdown Wait_For_Clients', { verb: 'SHUTDOWN', how: 'wait for clients' }],
  [
    "SET Server_Check_Query TO 'select '';'''",
    { verb: 'SET', key: 'server_check_query', value: "select ';'" },
  ],
  ['set query_timeout=1.5', { verb: 'SET', key: 'query_timeout', value: '1.5' }],
  ["set stats_users = ''", { verb: 'SET', key: 'stats_users', value: '' }],
  ['SET extra_float_digits = 3', 'courtesy'],
  ["SET TIME ZONE 'UTC'", 'courtesy'],
  ['SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY', 'courtesy'],
  ['select pools', 'show'],
])('reads %j', (text, meaning) => {
  expect(orders(text)).toEqual([meaning]);
});

test.each([
  ['SHOW pols', 'did you mean pools?'],
  ['SHOW constructor', 'invalid command'],
  ['SELECT 1 + 1', 'invalid command'],
  ['SHOW FDS', 'not supported'],
  ['SUSPEND', 'not supported'],
  ['DISABLE', 'a database is required'],
  ['KILL ""', 'is empty'],
  ['KILL a b', 'too many arguments'],
  ['KILL_CLIENT 0x10', 'takes an id'],
  ['CANCEL_CLIENT USER', 'takes an id'],
  [`KILL_CLIENT APPLICATION ''`, 'is empty'],
  ['SHUTDOWN later', 'WAIT_FOR_SERVERS'],
  ['SET verbose', 'key = value'],
  ['RELOAD; PAUSE "a', 'unterminated quoted'],
  ['PAUSE /* a', 'unterminated /*'],
])('refuses %j', (text, phrase) => {
  expect(() => parseCommands(text)).toThrow(phrase);
});

test('any name can be quoted', () => {
  fc.assert(
    fc.property(fc.string({ minLength: 1 }), (database) => {
      expect(orders(`KILL "${database.replaceAll('"', '""')}"`)).toEqual([{ verb: 'KILL', database }]);
    }),
  );
});

test("a command's text means to the supervisor what it meant to the worker", () => {
  const piece = fc.constantFrom('PAUSE ', ';KILL ', 'a', ' ', ';', '"', "'", '--', '\n', '/*', '*/', '=');
  fc.assert(
    fc.property(fc.array(piece), (pieces) => {
      let commands: ReturnType<typeof parseCommands> = [];
      try {
        commands = parseCommands(`PAUSE ${pieces.join('')}`);
      } catch (error) {
        expect(error).toBeInstanceOf(CommandError);
      }
      for (const command of commands) expect(parseCommands(command.text)).toEqual([command]);
    }),
    { numRuns: 2000 },
  );
});

test('counts are averaged over seconds, and times over what took them', () => {
  const before = { ...NO_TRAFFIC, xact_count: 100, xact_time: 1000 };
  const after = { ...NO_TRAFFIC, xact_count: 150, xact_time: 6000, wait_time: 7 };
  expect(averageOf(before, after, 10)).toEqual({ ...NO_TRAFFIC, xact_count: 5, xact_time: 100 });
  expect(averageOf(after, before, 10)).toEqual({ ...NO_TRAFFIC, xact_count: 10, xact_time: 10 });
});
