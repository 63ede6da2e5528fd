import fc from 'fast-check';
import { expect, test } from 'vitest';
import { formatMessage, type TracedMessage, Tracer } from '../../src/wire/index.js';
import {
  bind,
  cstring,
  extended,
  int16,
  int32,
  message,
  parse,
  query,
  sslRequest,
  startup,
  sync,
} from '../support/messages.js';

type Turn = readonly ['sent' | 'received', Buffer];

const ready = (...pairs) =>
  message(
    'Z',
    Buffer.from('I'),
    ...pairs.flat().flatMap((text) => [Buffer.of(Buffer.byteLength(text)), Buffer.from(text)]),
  );
const error = (text) => message('E', ...['SERROR', 'C42601', `M${text}`, ''].map(cstring));
const row = (text) => message('D', int16(1), int32(Buffer.byteLength(text)), Buffer.from(text));

const OPENING: Turn[] = [
  ['sent', sslRequest],
  ['received', Buffer.from('N')],
  ['sent', startup({ user: 'app' })],
  ['received', ready()],
];

function run(turns: readonly Turn[]) {
  const messages: TracedMessage[] = [];
  const tracer = new Tracer((traced) => messages.push(traced));
  for (const [direction, bytes] of turns) tracer[direction](bytes);
  return messages;
}

const after = (...turns: Turn[]) => run([...OPENING, ...turns]).slice(OPENING.length);

const anyMessage = fc
  .tuple(
    fc.constantFrom(...'123ABCDEFGHIKNPQRSTVWXZcdfnpstv?'),
    fc.oneof(fc.uint8Array(), fc.string().map(cstring)),
  )
  .map(([type, body]) => message(type, Buffer.from(body)));
const anyTurn = fc.tuple(
  fc.constantFrom('sent', 'received'),
  fc.array(anyMessage).map((messages) => Buffer.concat(messages)),
);

test('the messages are the same however the bytes are cut', () => {
  fc.assert(
    fc.property(
      fc.array(anyTurn),
      fc.array(fc.integer({ min: 1, max: 30 }), { minLength: 1 }),
      (rest, sizes) => {
        const turns = [...OPENING, ...rest];
        const pieces: Turn[] = [];
        for (const [direction, bytes] of turns) {
          for (let at = 0, size = 0; at < bytes.length; at += size) {
            size = sizes[pieces.length % sizes.length];
            pieces.push([direction, bytes.subarray(at, at + size)]);
          }
        }
        expect(run(pieces)).toEqual(run(turns));
      },
    ),
  );
});

test('whatever a peer sends stays on one line', () => {
  const hostile = fc.string({ unit: fc.constantFrom(...'a"\\\n\r\x1b\x7f\x85\x9b\u2028\u202e') });
  fc.assert(
    fc.property(anyTurn, hostile, (turn, text) => {
      const replies = Buffer.concat([
        error(text),
        row(text),
        ready([text, text]),
        message('S', cstring(text), cstring(text)),
      ]);
      for (const traced of after(turn, ['sent', extended(text, text)], ['received', replies]))
        expect(formatMessage(traced)).not.toMatch(/[\p{Cc}\u2028\u202e]/u);
    }),
  );
});

test.each([
  [ready(['T', '0'], ['H', '0']), '< ReadyForQuery I T=0 H=0'],
  [ready(['new', 'a '], ['new', 'é'], ['E', '']), '< ReadyForQuery I new="a é" E=""'],
  [row(Buffer.of(0xff, 0)), '< DataRow [0xff00]'],
  [row('x'.repeat(1001)), `< DataRow ["${'x'.repeat(1000)}"... (1001 bytes)]`],
  [message('D', int16(1)), '< DataRow malformed: 0x0001'],
  [message('?'), '< Unknown type=63 ""'],
])('message %# is described', (bytes, line) => {
  expect(after(['received', bytes]).map((traced) => [formatMessage(traced), traced.bytes])).toEqual([
    [line, bytes],
  ]);
});

test.each<[string, ...Turn[]]>([
  ['a password', ['sent', message('p', cstring('hunter2'))]],
  ["a server's proof", ['received', message('R', int32(12), Buffer.from('v=hunter2'))]],
  ['SQL', ['sent', query("ALTER ROLE app PASSWORD 'hunter2'")]],
  ['SQL with a comment', ['sent', extended('ALTER ROLE app PASSWORD /* new */ $$hunter2$$')]],
  [
    'a setting',
    ['sent', query("SET app.db_password TO 'hunter2'")],
    ['received', ready(['G', 'app.db_password=hunter2'])],
  ],
  ['a URL', ['sent', query("SELECT dblink_connect('postgres://app:hunter2@db')")]],
  ['a row', ['received', row('host=db sslpassword=hunter2')]],
  [
    'a parameter',
    ['sent', parse('s', 'UPDATE t SET password = $1')],
    ['sent', sync],
    ['sent', bind('s', ['hunter2'])],
  ],
  ['an error', ['sent', query("ALTER ROLE PASSWORD 'hunter2'")], ['received', error('at or near "hunter2"')]],
])('%s is withheld', (_, ...turns) => {
  const shown = after(...turns)
    .map(({ text, bytes }) => `${text} ${bytes}`)
    .join();
  expect(shown).toContain('withheld');
  expect(shown).not.toContain('hunter2');
});

test('a password among the start-up options is withheld', () => {
  expect(run([['sent', startup({ options: '-c app.password=hunter2' })]])).toEqual([
    {
      direction: 'sent',
      name: 'StartupMessage',
      text: '(withheld: it may hold a password)',
      bytes: undefined,
    },
  ]);
});

test('errors are shown again once the statement with the password has been answered', () => {
  const replies = Buffer.concat([error('first'), ready(), error('second'), ready()]);
  const messages = after(
    ['sent', query("PASSWORD 'x'")],
    ['sent', query('SELECT password FROM t')],
    ['received', replies],
  );
  expect(messages.filter(({ name }) => name === 'ErrorResponse').map(({ text }) => text)).toEqual([
    'C=42601 (withheld: it may hold a password)',
    'S=ERROR C=42601 M=second',
  ]);
});

test('a length that no message can have throws', () => {
  expect(() => after(['received', Buffer.from('D\0\0\0\x01')])).toThrow('invalid message length');
});

test('a cancel key is withheld, and its process id is not', () => {
  const [key, zeros] = [Buffer.from('hush'), Buffer.alloc(4)];
  const request = (bytes) => Buffer.concat([int32(16), int32(80877102), int32(7), bytes]);
  expect(after(['received', message('K', int32(7), key)])).toMatchObject([
    { text: 'pid=7 key=(withheld, 4 bytes)', bytes: message('K', int32(7), zeros) },
  ]);
  expect(run([['sent', request(key)]])).toMatchObject([{ name: 'CancelRequest', bytes: request(zeros) }]);
});
