import { expect, test } from 'vitest';
import { parseConfig } from '../../src/config/load.js';

const parse = (line: string, settings = '') =>
  parseConfig(`[databases]\nshop = host=db1 port=6000 ${line}\n[pgtether]\n${settings}`, 'f.ini').config;
const shop = (line: string) => parse(line).databases.get('shop');

test('the policy has defaults, which the section and then a line override', () => {
  expect(parse('').replicaPolicy).toEqual({
    readConsistency: 'cluster',
    waitTimeoutMs: 30,
    maxLagMs: 30_000,
    readOnlyTransactions: false,
  });
  const keys = [
    'read_consistency=Pool',
    'replica_wait_timeout=0',
    'replica_max_lag=1.5',
    'replica_transactions=on',
  ];
  const policy = { readConsistency: 'pool', waitTimeoutMs: 0, maxLagMs: 1500, readOnlyTransactions: true };
  expect(parse('', keys.join('\n')).replicaPolicy).toEqual(policy);
  expect(shop(keys.join(' '))?.replicaPolicy).toEqual(policy);
  expect(shop('replica_max_lag=0')?.replicaPolicy).toStrictEqual({ maxLagMs: 0 });
});

test.each([
  ['', []],
  ["replicas=''", []],
  ['replicas=a:1,b pool_size = 2', ['a 1', 'b 6000']],
  ["replicas='a:1 , b:2'", ['a 1', 'b 2']],
  ['replicas=[::1]:1,[::1],10.0.0.2,db1:1', ['::1 1', '::1 6000', '10.0.0.2 6000', 'db1 1']],
  ['replicas=/run/postgresql:5433', ['/run/postgresql 5433']],
  ["password='x replicas=a, b'", []],
])('the replicas of "%s" are %j', (line, expected) => {
  expect(shop(line)?.replicas?.map(({ host, port }) => `${host} ${port}`)).toEqual(expected);
});

const SPACE = "replicas has a space in its list; write replicas=a:5432,b:5432 or replicas='a:5432, b:5432'";

test.each([
  ['replicas=a:1, b:2', SPACE],
  ['replicas=a:1 ,b:2 user=x', SPACE],
  ['replicas=a b', SPACE],
  ['replicas=a:1,', 'replicas entry 2 is empty; remove the extra comma'],
  ['replicas=a:1, user=x', 'replicas entry 2 is empty'],
  ['replicas=a,b:0', 'replicas entry 2 ("b:0") needs a port from 1 to 65535'],
  ['replicas=a:543210', 'replicas entry 1 ("a:543210") needs a port from 1 to 65535'],
  ['replicas=a:', 'replicas entry 1 ("a:") is not host or host:port'],
  ['replicas=a:pg', 'replicas entry 1 ("a:pg") is not host or host:port'],
  ['replicas=a,5433', 'replicas entry 2 ("5433") is not host or host:port'],
  ["replicas='a b'", 'replicas entry 1 ("a b") is not host or host:port; separate entries with commas'],
  [
    'replicas=::1',
    'replicas entry 1 ("::1") is not host or host:port; separate entries with commas, and put an IPv6 address in brackets',
  ],
  ['replicas=a,a:6000', 'replicas lists a:6000 twice'],
  ['replicas=db1', 'replicas lists db1:6000, which is the host itself'],
  [`replicas=${Array.from({ length: 65 }, (_, n) => `h${n}`)}`, 'replicas lists more than 64 hosts'],
  ['replicas=a # standby', 'pair 4 of "shop" is not key=value; a comment needs a line of its own'],
  ['replica=a', 'pair 3 of "shop" has an unknown key, replica; did you mean replicas?'],
  ['read_consistency=strong', 'read_consistency must be one of session, pool, cluster, eventual, primary'],
  ['replica_wait_timeout=30ms', 'replica_wait_timeout must be a number of seconds without a unit'],
  ['replica_max_lag=-1', 'replica_max_lag must be a number of seconds'],
  ['replica_transactions=maybe', 'replica_transactions must be on or off'],
])('%s is refused with its file and line', (line, message) => {
  expect(() => parse(line)).toThrow(`f.ini:2: ${message}`);
});

test.each(['u:hunter2@a', 'postgres://u:hunter2,x@a', "'a password=hunter2'"])(
  'the password in replicas=%s is not repeated',
  (list) =>
    expect(() => parse(`replicas=${list}`)).toThrow(/^f\.ini:2: replicas entry 1 is not(?!.*hunter2)/),
);
