/**
 * Several clients, which come and go, play random moves through a pool smaller than their number. The same moves are then
 * played on direct connections, and every reply must be the same.
 *
 * The pooled run goes first because it alone knows who may move: while every server is held, only a
 * holder can, so nobody ever waits for a server that will not come.
 *
 * PGTETHER_SEEDS=200 plays more seeds, and PGTETHER_SEED=17 plays that one.
 */

import { expect, test } from 'vitest';
import { BACKEND } from '../support/backend.js';
import { Holders } from '../support/holders.js';
import { extended, query, sync } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { rowsOf, transcribe } from '../support/transcript.js';
import { ARRIVAL, Dice, INSPECT, randomMove, SCHEMA } from './random-moves.js';

const SERVERS = 3;
const MOVES = 300;
const STARTUPS: Record<string, string>[] = [
  {},
  {},
  { application_name: 'till', TimeZone: 'Europe/Oslo' },
  { options: '-c lock_timeout=45s -c shop.region=north' },
  { application_name: 'till' },
];

const { PGTETHER_SEED, PGTETHER_SEEDS = '4' } = process.env;
const seeds = PGTETHER_SEED
  ? [Number(PGTETHER_SEED)]
  : Array.from({ length: Number(PGTETHER_SEEDS) }, (_, n) => n + 1);

const postgres = usePostgres(SCHEMA);

interface Move {
  readonly owner: number;
  /** Present if a new client has taken the place of the owner's last. */
  readonly startup?: Record<string, string>;
  readonly bytes: Buffer;
  /** Undefined for a move that asks which backend runs it. */
  readonly replies: string[] | undefined;
}

const WHICH_BACKEND = Buffer.concat([extended(`SELECT ${BACKEND}`), sync]);

function history(moves: readonly Move[], owner: number): string {
  const own = moves.filter((move) => move.owner === owner).slice(-6);
  const lines = own.map(({ bytes }) =>
    bytes
      .toString('latin1')
      .replace(/[^ -~]+/g, ' ')
      .replace(/ +/g, ' '),
  );
  return `client ${owner} last sent:\n${lines.join('\n')}\n`;
}

async function playPooled(seed: number) {
  const dice = new Dice(seed);
  const pooler = await startTestPooler(postgres, {
    settings: { default_pool_size: SERVERS, max_prepared_statements: dice.pick([2, 100]) },
  });
  await postgres.admin.rows('TRUNCATE ledger');
  const clients = await Promise.all(STARTUPS.map((parameters) => pooler.login(parameters)));
  const holders = new Holders(pooler);
  const moves: Move[] = [];
  const placements = new Set<string>();
  while (moves.length < MOVES) {
    let client = dice.pick(holders.size < SERVERS ? clients : clients.filter((each) => holders.has(each)));
    const owner = clients.indexOf(client);
    const check = dice.pick([WHICH_BACKEND, query(INSPECT)]);
    const leaves = !holders.has(client) && dice.below(8) === 0;
    const startup = leaves ? dice.pick(STARTUPS) : undefined;
    if (startup) {
      client.vanish();
      client = clients[owner] = await pooler.login(startup);
    }
    const bytes = leaves
      ? ARRIVAL
      : dice.below(5) === 0
        ? check
        : randomMove(dice, owner, holders.has(client));
    const replies = await client.exchange(bytes).catch((cause) => {
      throw new Error(
        `seed ${seed}: ${JSON.stringify(pooler.pool())}; ${history([...moves, { owner, bytes, replies: [] }], owner)}`,
        {
          cause,
        },
      );
    });
    holders.update(client, true);
    moves.push({ owner, startup, bytes, replies: bytes === WHICH_BACKEND ? undefined : transcribe(replies) });
    if (bytes === WHICH_BACKEND) for (const [pid] of rowsOf(replies)) placements.add(`${owner} on ${pid}`);
  }
  for (const client of clients) client.vanish();
  const owners = new Set([...placements].map((placement) => placement.split(' ')[0]));
  return { moves, serverChanges: placements.size - owners.size };
}

test.each(seeds)('random sessions match direct ones, with seed %i', async (seed) => {
  const { moves, serverChanges } = await playPooled(seed);
  await postgres.terminateBackends();
  await postgres.admin.rows('TRUNCATE ledger');
  const clients = await Promise.all(STARTUPS.map((parameters) => RawClient.login(postgres.port, parameters)));
  for (const [index, { owner, startup, bytes, replies }] of moves.entries()) {
    if (startup) {
      clients[owner]?.vanish();
      clients[owner] = await RawClient.login(postgres.port, startup);
    }
    const direct = transcribe(await (clients[owner] as RawClient).exchange(bytes));
    const where = `PGTETHER_SEED=${seed}, move ${index}; ${history(moves.slice(0, index + 1), owner)}`;
    if (replies) expect(replies, where).toEqual(direct);
  }
  for (const client of clients) client.vanish();
  expect(serverChanges, 'times a client was seen on a new server').toBeGreaterThan(0);
});
