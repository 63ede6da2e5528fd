/** The SQL that the model server knows. Anything else fails the run, so the model cannot fall behind unnoticed. */

import { INTROSPECTION } from './introspection.js';
import { SqlError } from './session-state.js';
import type { Call, Rows, Verb } from './verb.js';

export const NO_LAST_VALUE = new SqlError('55000', 'lastval is not yet defined in this session', 'lastval');

/** The row of a read ends with the version of the ledger, which is all that a direct connection would not tell. */
export const VERSION_DIGITS = 6;

function read({ state, args: [variant, token, divisor, size, date], parseZone }: Call): Rows {
  state.enter(token, true);
  if (divisor === '0') throw new SqlError('22012', `division by zero in ${token}`);
  const settings = ['app.tenant', 'timezone', 'work_mem'].map((name) => state.get(name) ?? null);
  const version = String(state.version).padStart(VERSION_DIGITS, '0');
  return [[variant, token, 'x'.repeat(Number(size)), date && parseZone, ...settings, `@${version}`]];
}

function write({ state, args: [token] }: Call): Rows {
  state.enter(token);
  state.checkWritable();
  state.ledger.write(token);
  state.transaction.writes.push(token);
  state.lastValue = token;
  return [[token]];
}

function commit({ state }: Call): string {
  const failed = state.status === 'E';
  state.commit();
  return failed ? 'ROLLBACK' : 'COMMIT';
}

function deallocateAll({ state }: Call): void {
  const names = [...state.statements.keys()].filter((name) => name !== '');
  for (const name of names) state.statements.delete(name);
  state.deallocated = ['*', ...state.deallocated.filter((name) => name !== '*'), ...names];
}

function discardAll(call: Call): void {
  const { state } = call;
  if (state.status !== 'I') throw new SqlError('25001', 'DISCARD ALL cannot run inside a transaction block');
  state.resetAll();
  deallocateAll(call);
  state.tempTable = false;
  state.advisoryLocks = 0;
  state.lastValue = state.plannedFor = undefined;
}

function planned({ state, args: [token] }: Call): Rows {
  const [client] = token.split('.');
  state.enter(token, true);
  if ((state.plannedFor ?? client) !== client)
    state.ledger.fail(`${token} used the plan of ${state.plannedFor}`);
  state.plannedFor = client;
  return [[token]];
}

function createTempTable({ state, args: [token] }: Call): void {
  state.enter(token);
  state.checkWritable();
  if (state.tempTable) throw new SqlError('42P07', 'relation "scratch" already exists');
  state.tempTable = state.tempSchema = true;
}

/** A list of set_config calls, whose values are literals, NULL or other settings. */
function setConfigs({ state, args: [list] }: Call): Rows {
  const call =
    /set_config\('([\w.]+)', (?:NULL|E?'([^']*)'|pg_catalog\.current_setting\('([\w.]+)'\)), (\w+)\)/g;
  for (const [, name, literal, source, local] of list.matchAll(call))
    state.set(name, source === undefined ? literal : state.get(source), local === 'true');
  return [['']];
}

/** A list of set_config calls whose names and values are parameters. */
function changeSettings({ state, args: [local], values = [] }: Call): Rows {
  // So that some openings fail with no cancel. The same value is accepted from SET.
  if (local === 'false' && values.includes('8MB')) throw new SqlError('42501', 'permission denied');
  for (let at = 0; at < values.length; at += 2)
    state.set(values[at], values[at + 1] ?? undefined, local === 'true');
  return [['']];
}

const VERBS: readonly Verb[] = [
  {
    pattern: /^SELECT (\d+) AS reading, (\S+), 1 \/ (\S+), repeat\('x', (\S+)\), ('2000-01-01'|)/,
    tag: 'SELECT 1',
    column: 'reading',
    run: read,
  },
  { pattern: /^INSERT INTO ledger \(token\) VALUES \((\S+)\)$/, tag: 'INSERT 0 1', run: write },
  { pattern: /^SELECT post\((\S+)\)$/, tag: 'SELECT 1', column: 'post', run: write },
  {
    pattern: /^BEGIN(?: ISOLATION LEVEL READ COMMITTED)?(?: READ WRITE)?$/,
    tag: 'BEGIN',
    run({ state }) {
      state.status = 'T';
    },
  },
  { pattern: /^COMMIT$/, tag: 'COMMIT', exits: true, run: commit },
  { pattern: /^ROLLBACK$/, tag: 'ROLLBACK', exits: true, run: ({ state }) => state.rollBack() },
  {
    pattern: /^SET TRANSACTION READ ONLY$/,
    tag: 'SET',
    run: ({ state }) => state.set('transaction_read_only', 'on', true),
  },
  {
    pattern: /^SET (LOCAL |)(\S+) (?:TO|=) E?('[^']*')$/,
    tag: 'SET',
    run: ({ state, args: [local, name, value] }) =>
      state.set(name.replaceAll('"', '').toLowerCase(), value, local !== ''),
  },
  { pattern: /^SET LOCAL ROLE NONE$/, tag: 'SET', run: ({ state }) => state.set('role', 'none', true) },
  { pattern: /^RESET ALL$/, tag: 'RESET', run: ({ state }) => state.resetAll() },
  {
    pattern: /^RESET ([^;]+)$/,
    tag: 'RESET',
    run: ({ state, args: [name] }) => state.set(name.toLowerCase(), undefined),
  },
  {
    pattern: /^SELECT pg_catalog\.set_config\(E('[\w.]+'), NULL, true\) WHERE /,
    tag: 'SELECT 1',
    column: 'set_config',
    run({ state, args: [name] }) {
      state.placeholders.add(name);
      return [['']];
    },
  },
  {
    pattern: /^SELECT pg_catalog\.set_config\(\$1, \$2, (\w+)\)/,
    tag: 'SELECT 1',
    column: 'set_config',
    run: changeSettings,
  },
  {
    pattern: /^SELECT (pg_catalog\.set_config\(.*)$/,
    tag: 'SELECT 1',
    column: 'set_config',
    run: setConfigs,
  },
  {
    pattern: /^SELECT become\((\S+)\)$/,
    tag: 'SELECT 1',
    column: 'become',
    run({ state, args: [tenant] }) {
      state.set('app.tenant', tenant);
      return [[tenant]];
    },
  },
  {
    pattern: /^CREATE TEMP TABLE scratch \(note text DEFAULT (\S+)\)$/,
    tag: 'CREATE TABLE',
    run: createTempTable,
  },
  {
    pattern: /^DROP TABLE scratch$/,
    tag: 'DROP TABLE',
    run: ({ state }) => {
      state.checkWritable();
      if (!state.tempTable) throw new SqlError('42P01', 'table "scratch" does not exist');
      state.tempTable = false;
    },
  },
  {
    pattern: /^SELECT (\S+), pg_advisory_(lock|unlock)\((\S+)\)$/,
    tag: 'SELECT 1',
    column: 'locks',
    run({ state, args: [token, verb] }) {
      state.enter(token);
      const before = state.advisoryLocks;
      state.advisoryLocks = verb === 'lock' ? before + 1 : Math.max(0, before - 1);
      return [[token, String(before)]];
    },
  },
  {
    pattern: /^SELECT (?:pg_catalog\.)?lastval\(\)(, pg_catalog\.currval\(\$1\)|)$/,
    tag: 'SELECT 1',
    column: 'lastval',
    run({ state: { lastValue }, args: [currval] }) {
      if (lastValue === undefined) throw NO_LAST_VALUE;
      return [currval ? [lastValue, lastValue] : [lastValue]];
    },
  },
  {
    pattern: /^SELECT \(SELECT ('[^']*')::pg_catalog\.int8 AS lastval\)$/,
    tag: 'SELECT 1',
    column: 'lastval',
    run: ({ args: [saved] }) => [[saved]],
  },
  {
    pattern: /^DEALLOCATE (?!ALL)(\w+)$/,
    tag: 'DEALLOCATE',
    run({ state, args: [name] }) {
      if (!state.statements.delete(name)) throw noSuchStatement(name);
      state.deallocated.push(name);
    },
  },
  { pattern: /^DEALLOCATE ALL$/, tag: 'DEALLOCATE ALL', run: deallocateAll },
  { pattern: /^DISCARD ALL$/, tag: 'DISCARD ALL', run: discardAll },
  { pattern: /^SELECT (\S+), planned\(\)$/, tag: 'SELECT 1', column: 'planned', run: planned },
  {
    pattern: /^SELECT remark\(\)$/,
    tag: 'SELECT 1',
    column: 'remark',
    run: ({ state }) => [[state.get('app.remark') ?? null]],
  },
  {
    pattern: /^DISCARD PLANS$/,
    tag: 'DISCARD PLANS',
    run({ state }) {
      state.plannedFor = undefined;
    },
  },
  {
    pattern: /^DISCARD SEQUENCES$/,
    tag: 'DISCARD SEQUENCES',
    run({ state }) {
      state.lastValue = undefined;
    },
  },
  { pattern: /^ALTER TABLE ledger /, tag: 'ALTER TABLE', run: ({ state }) => state.checkWritable() },
  {
    pattern: /^SELECT (pg_catalog\.current_setting\(.*)$/,
    tag: 'SELECT 1',
    column: 'current_setting',
    run: ({ state, args: [list] }) => [
      Array.from(list.matchAll(/'([\w.]+)'/g), ([, name]) => state.get(name) ?? ''),
    ],
  },
  { pattern: /^select 1$/, tag: 'SELECT 1', column: 'one', run: () => [['1']] },
  { pattern: /^$/, tag: '', exits: true, run() {} },
  ...INTROSPECTION,
];

export function noSuchStatement(name: string): SqlError {
  return new SqlError('26000', `prepared statement "${name}" does not exist`);
}

export function recognize(sql: string): { readonly verb: Verb; readonly groups: readonly string[] } {
  for (const verb of VERBS) {
    const match = verb.pattern.exec(sql);
    if (match !== null) return { verb, groups: match.slice(1) };
  }
  throw new Error(`the model server does not know: ${sql.slice(0, 300)}`);
}
