import { beforeAll, expect, test } from 'vitest';
import { decode, encode } from '../../src/daemon/restart/encoding.js';
import { Session } from '../../src/session/session.js';
import {
  recordSession,
  restoreSession,
  restoreStatement,
  type SessionRecord,
} from '../../src/session/session-record.js';
import { Settings } from '../../src/session/settings.js';
import { Statement } from '../../src/session/statement.js';
import { loadParser, shapeOf } from '../../src/sql/shapes.js';

beforeAll(loadParser);

const settings = (values: Record<string, string>) => Settings.of(Object.entries(values));

test('a session comes out of its record as it went in', () => {
  const session = new Session({
    login: settings({ role: 'a' }),
    portable: settings({ 'my.x': '\xe4"' }),
    rich: true,
  });
  const generation = {
    key: '1\0f',
    cluster: '7',
    role: '1',
    defaults: undefined,
    resetValues: settings({ jit: '' }),
  };
  session.report(settings({ client_encoding: 'LATIN1', standard_conforming_strings: 'on' }));
  session.carryOver(generation, settings({ 'my.new': '' }), ['my.new']);
  Object.assign(session, { wholePacket: true, unnamedSettings: true });
  session.history.mayHaveDefined('my.maybe', false);
  session.history.drawsSince = 5;
  session.dirty.addEverything();
  session.dirty.addSettingName('my.dirty');
  session.dirty.guessNames('my.guess');
  session.sequences.update({ lastval: '3', currvals: new Map([['9', '3']]), complete: true });
  session.sequences.needsServer = true;
  const text = `SELECT '\xff'`;
  const shape = shapeOf(Buffer.from(text, 'latin1'), 0, text.length, session.dialect);
  const statement = Object.assign(new Statement(text, shape, session.context), {
    parameterTypes: '\0\x01\0\0\0\x17',
  });
  statement.command = { kind: 'wait', lsn: 2n ** 60n, timeoutMs: 0, noThrow: false };
  session.statements.add('s', statement);

  const record = decode<SessionRecord>(encode(recordSession(session)));
  const restored = restoreSession(record, () => 5);
  for (const [name, each] of record.statements) restored.statements.add(name, restoreStatement(each));
  expect(restored.context).toBe(session.context);
  expect(restored).toEqual(session);
});

test('a new field of a session is a reminder to put it in the record', () => {
  const session = new Session({ login: Settings.NONE, portable: Settings.NONE, rich: false });
  const statement = new Statement('', shapeOf(Buffer.alloc(1), 0, 0, session.dialect), Settings.NONE);
  const fieldsOf = (object: object) => Object.keys(object).sort().join(' ');
  // `local` lasts only as long as a transaction.
  expect([session, session.history, session.sequences, statement].map(fieldsOf)).toEqual([
    'cachedContext dialect dirty generation held history local login ownRequiredLsns ownSequences reported rich settings ' +
      'startup statements undefinedNames unnamedSettings wholePacket',
    'drawsSince traces unconfirmed',
    'asks asksCurrval currvals lastval needsServer onSaved unsaved',
    'cachedKey command context countedBytes meaningLost parameterTypes rowType shape text',
  ]);
});
