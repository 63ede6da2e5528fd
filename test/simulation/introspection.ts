/** The model server's answers to the pooler's own questions: probes, the catalog, and where a host stands. */

import { Effect } from '../../src/sql/analysis.js';
import { lsnOf } from './ledger.js';
import type { SessionState } from './session-state.js';
import type { Call, Rows, Verb } from './verb.js';

const LOGIN_QUERY =
  /^(RESET SESSION AUTHORIZATION; RESET ROLE; SET LOCAL ROLE NONE; |)SET LOCAL search_path = .*; SELECT '(login|reset value)'/s;

/** The statements about logins are answered as one. */
export const isOneQuestion = (text: string): boolean => LOGIN_QUERY.test(text);

const hex = (text: string): string => Buffer.from(text, 'latin1').toString('hex');
const BUILT_IN = {
  154: ['int4div', 'i'],
  1574: ['nextval', 'v'],
  1622: ['repeat', 'i'],
  2077: ['current_setting', 's'],
  2078: ['set_config', 'v'],
  2116: ['max', 'i'],
  2559: ['lastval', 'v'],
  2880: ['pg_advisory_lock', 'v'],
  2884: ['pg_advisory_unlock', 'v'],
};

/** It is for sql/ to work out that `post` writes, that `become` sets, and that an INSERT draws from a sequence. */
const ROUTINES = {
  20001: ['post', 'v', 'sql', 'INSERT INTO ledger (token) VALUES ($1) RETURNING token'],
  20002: ['become', 'v', 'sql', `SELECT set_config('app.tenant', $1, false)`],
  20003: ['latest', 's', 'sql', 'SELECT max(id) FROM ledger'],
  20004: ['planned', 'i', 'sql', 'SELECT max(id) FROM ledger'],
  20005: ['remark', 's', 'sql', `SELECT current_setting('app.remark', true)`],
};

const CATALOG = new Map<string, Rows>([
  ['relation name:ledger', [['member', '20000']]],
  [
    'relation:20000',
    [
      ['relation', 'ledger', 'r', 'p', 'public'],
      ['link', 'defaults', 'call#1574', null],
    ],
  ],
  ['operator name:/', [['member', '154']]],
]);
for (const [oid, columns] of Object.entries({ ...BUILT_IN, ...ROUTINES })) {
  const versions = oid in ROUTINES ? [['version', oid, '700', 'true']] : [];
  CATALOG.set(`routine name:${columns[0]}`, [['member', oid]]);
  CATALOG.set(`routine:${oid}`, [['routine', ...columns], ...versions]);
}

const keysIn = (array: string): string[] =>
  Array.from(
    (array.startsWith('{') ? array : Buffer.from(array, 'hex').toString()).matchAll(/"(.*?)"/g),
    ([, key]) => key,
  );

function lookUp({ args: [offset, array, kind] }: Call): Rows {
  return keysIn(array).flatMap((key, at) =>
    (CATALOG.get(`${kind}:${key}`) ?? []).map((row) => [String(Number(offset) + at + 1), ...row]),
  );
}

/** No code changes here, so of the versions it is enough to give those of the functions that a check has by OID. */
function checkVersions({ values }: Call): Rows {
  return (values ?? []).flatMap(keysIn).flatMap((key) => (key in ROUTINES ? [[key, '700']] : []));
}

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
  return [[lsn, '8192', '16777216', ...rest, '01', standby ? null : `${version}:${version}:`]];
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
  question(/^SELECT found\.\* /, checkVersions),
  question(/^SELECT pg_catalog\.encode\(.*'role'.*'is_superuser'.*'hex'\)$/, ({ state }) => [
    ['role', 'is_superuser'].map((name) => hex(state.get(name) ?? '')),
  ]),
  question(/^SHOW (\w+_timeout)$/, ({ state, args: [name] }) => [[state.get(name) ?? '0']]),
  question(/^SHOW default_transaction_isolation$/, () => [['read committed']]),
  // What a local value has come to, and whether its name is no placeholder.
  question(
    /^SELECT pg_catalog\.encode\(pg_catalog\.convert_to\(pg_catalog\.current_setting\(E('[\w.]+')\), [^,]*, 'hex'\), (true|EXISTS)/,
    ({ state, args: [name, listed] }) => [[hex(state.get(name) ?? ''), listed === 'true' ? 't' : 'f']],
  ),
  question(/^SELECT$/, () => [[]]),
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
  question(/^SELECT (\d+) \+ ordinal, [^']*'([^']*)'.*? AS "([a-z ]+)"/, lookUp),
  // The settings that lookups run under bear on nothing here.
  question(/^SELECT WHERE pg_catalog\.concat\(/, () => []),
  question(/^SELECT pg_catalog\.has_table_privilege\(/, () => [
    ['t', 'read committed', ...Array(7).fill('')],
  ]),
  question(/^SELECT pg_catalog\.xid\(/, () => [['700']]),
  question(/^SELECT pg_catalog\.encode\(.* found$/s, () => [[hex('app.tenant')]]),
];
