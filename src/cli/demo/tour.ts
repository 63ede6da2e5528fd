/** What the demo shows. Every figure and answer that it prints was read from the server or the pooler. */

import type { Pooler } from '../../daemon/pooler.js';
import type { HostStatus } from '../../pool/pool-status.js';
import type { Cluster } from '../postgres/cluster.js';
import { PsqlSession } from './psql-session.js';
import { DATABASE, PLACE_ORDER } from './shop.js';

export interface Stage {
  readonly cluster: Cluster;
  readonly pooler: Pooler;
  /** Leads to the shop through the pooler. */
  readonly url: string;
}

const CLIENTS = 200;
const ORDERS_PER_CLIENT = 10;
const SAMPLE_INTERVAL_MS = 5;

export async function giveTour(stage: Stage): Promise<void> {
  await showSharing(stage);
  const alice = new PsqlSession(stage.cluster, stage.url);
  const bob = new PsqlSession(stage.cluster, stage.url);
  await showSettings(stage.pooler, alice, bob);
  await showPinning(stage.pooler, alice, bob);
  await showReplica(stage.pooler, alice, bob);
  await showLazyBlock(stage.pooler, alice);
  await Promise.all([alice.close(), bob.close()]);
}

async function showSharing({ cluster, pooler, url }: Stage): Promise<void> {
  let peakClients = 0;
  const sampler = setInterval(() => {
    peakClients = Math.max(peakClients, total(pooler, 'clients'));
  }, SAMPLE_INTERVAL_MS);
  try {
    const load = ['-c', String(CLIENTS), '-t', String(ORDERS_PER_CLIENT)];
    await cluster.client('pgbench', ['-n', '-f', '-', ...load, url]).output(PLACE_ORDER);
  } finally {
    clearInterval(sampler);
  }
  const counts = await cluster.sql('select count(*), count(distinct served_by_pid) from orders', DATABASE);
  const [orders, servers] = counts.split('|');
  console.log('\nMany clients share a few servers');
  console.log(`  ${peakClients} clients at once placed ${orders} orders over ${servers} server connections`);
}

async function showSettings(pooler: Pooler, alice: PsqlSession, bob: PsqlSession): Promise<void> {
  console.log('\nA setting follows its client, and reaches nobody else');
  const set = "SET timezone = 'Pacific/Chatham'";
  await alice.ask(set);
  await alice.until('its server was free', () => total(pooler, 'pinned') === 0);
  printStep('alice', set, describePins(pooler));
  const show = 'SHOW timezone';
  printStep('bob', show, await bob.ask(show));
  printStep('alice', show, await alice.ask(show));
}

async function showPinning(pooler: Pooler, alice: PsqlSession, bob: PsqlSession): Promise<void> {
  console.log('\nA temp table pins a server, only while it exists');
  // The pooler may learn what a statement left behind just after the client has its answer.
  const create = 'CREATE TEMP TABLE basket AS TABLE products';
  await alice.ask(create);
  await alice.until('its server was pinned', () => total(pooler, 'pinned') > 0);
  printStep('alice', create, describePins(pooler));

  const look = "SELECT to_regclass('basket')";
  printStep('bob', look, (await bob.ask(look)) || 'NULL');
  const count = 'SELECT count(*) FROM basket';
  printStep('alice', count, await alice.ask(count));

  const drop = 'DROP TABLE basket';
  await alice.ask(drop);
  await alice.until('its server was released', () => total(pooler, 'pinned') === 0);
  printStep('alice', drop, describePins(pooler));
}

async function showReplica(pooler: Pooler, alice: PsqlSession, bob: PsqlSession): Promise<void> {
  console.log('\nA read goes to the replica, and still sees the write just before it');
  const replica = (): HostStatus | undefined =>
    pooler
      .pools()
      .flatMap(({ hosts }) => hosts)
      .find(({ serving }) => serving);
  await bob.until('the replica was ready', () => replica() !== undefined);
  const read = async (): Promise<void> => {
    const select = 'SELECT max(price) FROM products';
    const before = replica()?.reads ?? 0;
    const price = await bob.ask(select);
    printStep(
      'bob',
      select,
      `${price}, from the ${(replica()?.reads ?? 0) > before ? 'replica' : 'primary'}`,
    );
  };
  await read();
  const update = 'UPDATE products SET price = price + 10';
  await alice.ask(update);
  printStep('alice', update, 'on the primary');
  await read();
}

async function showLazyBlock(pooler: Pooler, alice: PsqlSession): Promise<void> {
  console.log('\nWith lazy_transactions on, a transaction holds no server until it writes');
  const steps = [
    ['BEGIN', 0],
    ['SELECT max(price) FROM products', 0],
    ['UPDATE products SET price = price - 10', 1],
    ['COMMIT', 0],
  ] as const;
  const inUse = (): number => total(pooler, 'servers') - total(pooler, 'idle');
  for (const [statement, expected] of steps) {
    await alice.ask(statement);
    // The pooler borrows a server for a moment now and then.
    let seen = 0;
    await alice.until('the pooler was at rest', () => {
      seen = inUse();
      return seen <= expected;
    });
    printStep('alice', statement, `${seen} of ${total(pooler, 'servers')} servers in use`);
  }
}

function total(pooler: Pooler, figure: 'clients' | 'servers' | 'idle' | 'pinned'): number {
  return pooler.pools().reduce((sum, pool) => sum + pool[figure], 0);
}

function describePins(pooler: Pooler): string {
  const reasons = pooler
    .pools()
    .flatMap(({ pins }) => Object.entries(pins))
    .filter(([, count]) => count > 0)
    .map(([reason]) => reason);
  const pinned = `${total(pooler, 'pinned')} of ${total(pooler, 'servers')} servers pinned`;
  return reasons.length > 0 ? `${pinned} (${reasons.join(', ')})` : pinned;
}

function printStep(client: string, statement: string, outcome: string): void {
  console.log(`  ${`${client}:`.padEnd(7)}${statement.padEnd(44)}${outcome}`);
}
