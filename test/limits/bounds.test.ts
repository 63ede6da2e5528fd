import { readFileSync } from 'node:fs';
import { beforeAll, describe, expect, test, vi } from 'vitest';
import type { Channel } from '../../src/io/channel.js';
import { Connection } from '../../src/io/connection.js';
import { ParameterStatusCache } from '../../src/pool/login/parameter-status-cache.js';
import { RichReporter } from '../../src/relay/facts/rich-reporter.js';
import { type Portal, Portals } from '../../src/relay/prepared/portals.js';
import { Journal } from '../../src/server/journal.js';
import { ReplyQueue } from '../../src/server/reply-queue.js';
import { DirtyFlags } from '../../src/session/dirty-flags.js';
import { NamedStatements } from '../../src/session/named-statements.js';
import { Session } from '../../src/session/session.js';
import { Settings } from '../../src/session/settings.js';
import { startupSettings } from '../../src/session/startup-settings.js';
import { Statement } from '../../src/session/statement.js';
import { BoundedCache } from '../../src/sql/bounded-cache.js';
import { scanKey } from '../../src/sql/scanner.js';
import { loadParser, shapeOf, UNKNOWN_SHAPE } from '../../src/sql/shapes.js';
import { checkFrontendHeader } from '../../src/wire/frontend.js';
import { Frontend } from '../../src/wire/protocol.js';
import { sync } from '../support/messages.js';
import { times } from './stand-ins.js';
import { FIGURES, stated } from './stated.js';

const DIALECT = { encoding: 'UTF8', standardStrings: true };

test('each figure of docs/limits.md is that of its constant', () => {
  const constant = (source: URL, name = ''): number => {
    const product = new RegExp(`const ${name} = (.+);`).exec(readFileSync(source, 'utf8'))?.[1] ?? 'NaN';
    const factors = product.split(' * ').map((f) => (/^MAX_/.test(f) ? stated(f) : +f.replaceAll('_', '')));
    return factors.reduce((result, factor) => result * factor);
  };
  expect(FIGURES.length).toBeGreaterThan(40);
  expect(FIGURES.map(({ name, value }) => [name, value])).toEqual(
    FIGURES.map(({ name, source }) => [name, constant(source, name)]),
  );
});

describe("a client's statements", () => {
  const REFUSAL = 'too many prepared statements';
  const statementOf = (text: string) => new Statement(text, UNKNOWN_SHAPE, Settings.NONE);

  test('are limited in number', () => {
    const statements = new NamedStatements();
    times(stated('MAX_STATEMENTS_PER_CLIENT'), (at) => {
      statements.checkRoom();
      statements.add(`s${at}`, statementOf(''));
    });
    expect(() => statements.checkRoom()).toThrow(REFUSAL);
    statements.delete('s0');
    statements.checkRoom();
  });

  test('are limited in size, their descriptions included', () => {
    const statements = new NamedStatements();
    const statement = statementOf('TABLE wide');
    statements.add('s', statement);
    statement.rowType = 'x'.repeat(stated('MAX_STATEMENT_BYTES_PER_CLIENT') - statement.bytes - 1);
    statements.recount('s');
    statements.checkRoom();
    statement.rowType += 'x';
    statements.recount('s');
    expect(() => statements.checkRoom()).toThrow(REFUSAL);
    statements.delete('s');
    statements.checkRoom();
    // As when a Close is undone.
    statements.add('s', statement);
    expect(() => statements.checkRoom()).toThrow(REFUSAL);
  });
});

test('a server is full when it owes so many replies', () => {
  const owed = new ReplyQueue();
  times(stated('MAX_OWED_REPLIES') - 1, () => owed.push(Frontend.Bind, 'client'));
  expect(owed.full).toBe(false);
  owed.push(Frontend.Bind, 'client');
  expect(owed.full).toBe(true);
});

test('a journal keeps only what is unconfirmed, though its server never catches up', () => {
  const journal = new Journal(new ReplyQueue());
  const undone: number[] = [];
  const handlers = [];
  times(100, (at) => {
    handlers.push(journal.record(() => undone.push(at)));
    if (at >= 2) handlers.shift().onSettled('done');
  });
  expect(journal).toHaveProperty('undos.length', 2);
  handlers[0].onSettled('failed');
  expect(undone).toEqual([99, 98]);
});

test.each([
  ['many', stated('MAX_FOLLOWED_PORTALS'), 1],
  ['large', 8, stated('MAX_FOLLOWED_BYTES') / 8],
])('too %s portals are refused', (_, count, bytes) => {
  const [portals, portal] = [new Portals(), { statement: { bytes } } as Portal];
  portals.bind('earlier', portal);
  portals.clear();
  times(2 * count, (at) => portals.bind(`p${at % count}`, portal));
  expect(portals.get('p0')).toBe(portal);
  expect(() => portals.bind('another', portal)).toThrow('too many open portals');
  portals.bind('p0', undefined);
  portals.bind('another', portal);
  expect([portals.get('p0'), portals.get('another')]).toEqual([undefined, portal]);
});

test('a message may be as long as a server takes', () => {
  checkFrontendHeader(Frontend.Query, 2 ** 30 - 1);
  expect(() => checkFrontendHeader(Frontend.Query, 2 ** 30)).toThrow('invalid message length');
});

test('a probe asks about names only so long, and makes only so many guesses', () => {
  const dirty = new DirtyFlags();
  const longest = 'a.'.padEnd(stated('MAX_SETTING_NAME_BYTES'), 'x');
  dirty.addSettingName(longest);
  expect(dirty.namesDropped).toBe(false);
  dirty.addSettingName(`${longest}x`);
  expect([dirty.namesDropped, ...dirty.settingNames]).toEqual([true, longest]);

  dirty.guessNames(`${'a.b'.padStart(stated('MAX_GUESSED_TEXT_BYTES'))} a.late`);
  expect([...dirty.guessedNames]).toEqual(['a.b']);
  times(stated('MAX_GUESSES'), (at) => dirty.guessNames(`a.b${at}`));
  expect([...dirty.guessedNames]).toHaveLength(stated('MAX_GUESSES'));
});

test("the oldest of a rich client's prepared transactions makes way", () => {
  const reporter = new RichReporter(new Session(startupSettings(new Map())));
  const limit = stated('MAX_PENDING_TRANSACTIONS');
  times(limit + 1, (at) => reporter.watchTwoPhase(`PREPARE TRANSACTION '${at}'`)?.('PREPARE TRANSACTION'));
  expect(reporter).toHaveProperty(
    'pending',
    new Map(Array.from({ length: limit }, (_, at) => [`${at + 1}`, undefined])),
  );
});

test('a client whose message waits is read only so far', () => {
  const channel = { pause: vi.fn(), resume: vi.fn() };
  class Waiter extends Connection {
    gather = (_: number, size: number) => size;
    onMessage = () => false;
    onRest = vi.fn();
    onEnd = vi.fn();
    onClose = vi.fn();
    onFault = vi.fn();
  }
  const waiter = new Waiter(channel as unknown as Channel);
  const input = Buffer.concat([sync], stated('MAX_HELD_BYTES'));
  waiter.onData(input, input.length);
  expect(channel.pause).not.toHaveBeenCalled();
  waiter.onData(input, 1);
  expect(channel.pause).toHaveBeenCalledOnce();
});

test('a statement is analysed up to a length that leaves out its literals', () => {
  const keyOf = (sql: string) => scanKey(Buffer.from(sql), 0, sql.length, DIALECT, true);
  const longest = 'SELECT '.padEnd(stated('MAX_KEY_BYTES'), 'x');
  expect(keyOf(longest)).toHaveLength(longest.length);
  expect(keyOf(`${longest}x`)).toBeUndefined();
  expect(keyOf(`SELECT '${longest}'`)).toBeDefined();
});

describe('caches', () => {
  beforeAll(loadParser);

  test.each([
    ['entries', 8, 1000],
    ['key bytes', 1000, 16],
  ])('of two generations hold so many %s, and keep what is in use', (_, entries, bytes) => {
    const filled = (count: number, between = (_: BoundedCache<number>): unknown => 0) => {
      const cache = new BoundedCache<number>(entries, bytes);
      times(count, (at) => {
        cache.set(`${at}`.padStart(2, '0'), at);
        between(cache);
      });
      return cache;
    };
    expect(filled(8).get('00')).toBe(0);
    expect(filled(9).get('00')).toBeUndefined();
    expect(filled(99, (cache) => cache.get('00')).get('00')).toBe(0);
  });

  test('of shapes forget one that has gone unused', () => {
    const shape = (sql: string) => shapeOf(Buffer.from(sql), 0, sql.length, DIALECT);
    const [unused, used] = [shape('TABLE unused'), shape('TABLE used')];
    times(stated('MAX_CACHED_SHAPES') - 2, (at) => shape(`SHOW s${at}`));
    expect(shape('TABLE used')).toBe(used);
    expect(shape('TABLE unused')).not.toBe(unused);
  });

  test('of settings keep a set that is in use through any flood', () => {
    const set = (at: number) => Settings.of([['a', `${at}`]]);
    const first = set(0);
    times(30_000, set);
    expect(set(0)).toBe(first);
  });

  test('of greetings forget the least recently used when full', () => {
    const greetings = new ParameterStatusCache();
    const given = (at: number) => ({ login: Settings.NONE, portable: Settings.of([['a.b', `${at}`]]) });
    times(stated('MAX_GREETINGS'), (at) => greetings.set(given(at), Settings.NONE));
    expect(greetings.get(given(0))).toBe(Settings.NONE);
    greetings.set(given(-1), Settings.NONE);
    expect([1, 0, 2, -1].map((at) => greetings.get(given(at)) !== undefined)).toEqual([
      false,
      true,
      true,
      true,
    ]);
  });
});
