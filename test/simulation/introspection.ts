/** The model server's answers to the pooler's own questions: probes, the catalog, and where a host stands. */

import { Effect } from '../../src/sql/analysis.js';
import { type RowKind, SOURCES } from '../../src/sql/catalog-sources.js';
import { lsnOf } from './ledger.js';
import type { SessionState } from './session-state.js';
import type { Call, Rows, Verb } from './verb.js';

const CATALOG_QUERY = /^SET TRANSACTION ISOLATION LEVEL REPEATABLE READ/;
const LOGIN_QUERY =
  /^(RESET SESSION AUTHORIZATION; RESET ROLE; SET LOCAL ROLE NONE; |)SET LOCAL search_path = .*; SELECT '(login|reset value)'/s;

/** The statements about the catalog, and those about logins, are answered as one. */
export const isOneQuestion = (text: string): boolean => CATALOG_QUERY.test(text) || LOGIN_QUERY.test(text);

const hex = (text: string): string => Buffer.from(text, 'latin1').toString('hex');
const entry = (kind: RowKind, ...columns: string[]): string[] => [
  String(SOURCES.findIndex((source) => source.kind === kind)),
  ...columns,
];
const routine = (oid: string, name: string, volatility: string, body: string): string[] =>
  entry('routine', oid, name, volatility, 'sql', body, '', 'f');

const ROUTINE_VERSIONS = ['20001', '20002', '20003', '20004', '20005'].map((oid) => [oid, '700']);

/** It is for sql/ to work out that `post` writes, that `become` sets, and that an INSERT draws from a sequence. */
const CATALOG: Rows = [
  ['fingerprint', '1'],
  entry('relation', '20000', 'ledger', 'r', 'p'),
  entry('link', '20000', 'defaults', 'call#1574'),
  entry('operator', '154', '/'),
  ...[
    ['154', 'int4div', 'i'],
    ['1574', 'nextval', 'v'],
    ['1622', 'repeat', 'i'],
    ['2077', 'current_setting', 's'],
    ['2078', 'set_config', 'v'],
    ['2116', 'max', 'i'],
    ['2559', 'lastval', 'v'],
    ['2880', 'pg_advisory_lock', 'v'],
    ['2884', 'pg_advisory_unlock', 'v'],
  ].map((columns) => entry('routine', ...columns)),
  routine('20001', 'post', 'v', 'INSERT INTO ledger (token) VALUES ($1) RETURNING token'),
  routine('20002', 'become', 'v', `SELECT set_config('app.tenant', $1, false)`),
  routine('20003', 'latest', 's', 'SELECT max(id) FROM ledger'),
  routine('20004', 'planned', 'i', 'SELECT max(id) FROM ledger'),
  routine('20005', 'remark', 's', `SELECT current_setting('app.remark', true)`),
  ...ROUTINE_VERSIONS.map(([oid, xmin]) => [String(SOURCES.length), oid, xmin, oid]),
];

/** One arm of a probe's UNION. */
function answerProbe(state: SessionState, sql: string): Rows {
  const [, kind, bit] = /^SELECT (?:'([\w ]+)', (?:'(\d+)')?)?/.exec(sql) ?? [];
  const valued = (label: string, name: string): Rows => {
    const value = state.get(name);
    return value === undefined ? [] : [[label, hex(name), hex(value)]];
  };
  switch (kind) {
    case 'held': {
      const held =
        (state.tempTable ? Effect.TempObjects : 0) | (state.advisoryLocks ? Effect.AdvisoryLocks : 0);
      return held & Number(bit) ? [[kind, bit, '']] : [];
    }
    case 'temp schema':
      return state.tempSchema ? [[kind, '', '']] : [];
    case 'statement': {
      const [, prefix = ''] = /starts_with\(name, E'(\w+)'/.exec(sql) ?? [];
      const names = [...state.statements.keys()].filter((name) => name !== '' && !name.startsWith(prefix));
      return names.map((name) => [kind, hex(name), '']);
    }
    case 'value':
    case 'guess': {
      // Without a list, it searches the functions.
      const [, list = "E'app.tenant'"] = /ARRAY\[(.*?)\]::/.exec(sql) ?? [];
      return [...list.matchAll(/E'([\w.]+)'/g)].flatMap(([, name]) => valued(kind, name));
    }
    default:
      if (!sql.includes('pg_show_all_settings'))
        throw new Error(`the model server does not know the probe: ${sql}`);
      // pg_settings lists no custom settings.
      return [...state.settings.keys()].flatMap((name) => (name.includes('.') ? [] : valued('user', name)));
  }
}

function standing({ state: { standby, version } }: Call): Rows {
  const lsn = lsnOf(version);
  const rest = standby
    ? ['t', '7', '1', null, null, '0']
    : ['f', '7', null, '000000010000000000000001', lsn, null];
  return [[lsn, '8192', '16777216', ...rest, '01']];
}

/** No role or default changes here, so each check finds what the last did. */
function login({ state, args: [reset, kind] }: Call): Rows {
  if (reset !== '') for (const name of ['session authorization', 'role']) state.set(name, undefined);
  return kind === 'login' ? [[kind, '10', String(state.standby)]] : [];
}

const question = (pattern: RegExp, run: Verb['run']): Verb => ({
  pattern,
  tag: 'SELECT',
  column: 'answer',
  run,
});

export const INTROSPECTION: readonly Verb[] = [
  question(/^(SELECT '(?:held|temp schema|statement|value)', .*)$/s, ({ state, args: [sql] }) =>
    sql.split(' UNION ALL ').flatMap((arm) => answerProbe(state, arm)),
  ),
  question(/^SELECT CASE WHEN pg_catalog\.pg_is_in_recovery/, standing),
  // The hosts have equal settings, and never reload.
  question(/^SELECT \S+timestamptz_send\(pg_catalog\.pg_conf_load_time/, () => [['01']]),
  question(/^SELECT \S+timestamptz_send\(pg_catalog\.now/, () => [['02']]),
  question(/^SELECT (?:pg_catalog\.(?:sum|fmgr_c_validator)\(|name, setting FROM)/, () => []),
  question(/^SELECT found\.\* /, () => ROUTINE_VERSIONS),
  question(/^SELECT pg_catalog\.encode\(.*'role'.*'is_superuser'.*'hex'\)$/, ({ state }) => [
    ['role', 'is_superuser'].map((name) => hex(state.get(name) ?? '')),
  ]),
  question(/^SHOW (\w+_timeout)$/, ({ state, args: [name] }) => [[state.get(name) ?? '0']]),
  // The ledger has the only sequence.
  question(/^SELECT DISTINCT found\.oid /, () => [['20010']]),
  {
    pattern: /^DO \$\$(DECLARE v .*)\$\$$/,
    tag: 'DO',
    run({ state, args: [block] }) {
      state.cursor = Array.from(block.matchAll(/(?:last|curr)val\(/g), () => [state.lastValue ?? null]);
    },
  },
  question(/^FETCH ALL \w+_values$/, ({ state }) => state.cursor.splice(0)),
  { pattern: /^CLOSE \w+_values$/, tag: 'CLOSE CURSOR', run() {} },
  question(LOGIN_QUERY, login),
  question(CATALOG_QUERY, () => CATALOG),
  question(/^SELECT pg_catalog\.xid\(/, () => [['700']]),
  question(/^SELECT pg_catalog\.encode\(.* found$/s, () => [[hex('app.tenant')]]),
];
