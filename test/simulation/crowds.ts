/** A pooler on the simulated clock, and crowds of clients whose statements take a given time. */

import { parseConfig } from '../../src/config/load.js';
import { Cluster } from './backend.js';
import { encode, Inbox } from './messages.js';
import { Socket } from './network.js';
import { DATABASE, Pooler } from './pooler.js';
import { World } from './world.js';

export const QUICK = 'select 1';
export const REPORT = `SELECT 0 AS reading, 'c1.1', 1 / 1, repeat('x', 0), max(id) FROM ledger`;

export function stage(line, workers, more = '', traced = false) {
  const world = new World(1, traced);
  const cluster = new Cluster(world, 1, 1);
  const ini = `[databases]
    ${DATABASE} = host=primary ${line}
    [pgtether]
    auth_type = trust
    query_wait_timeout = 0
    ${more}`;
  const pooler = new Pooler(world, parseConfig(ini).config, workers, () => {
    const [poolers, servers] = Socket.pair(world, 65_536);
    cluster.accept(servers, false);
    return poolers;
  });
  const crowds = [];

  /** Clients that each run a statement of `ms` again and again. */
  function crowd(user, clients, ms, { sql = REPORT, pauseMs = 0 } = {}) {
    const figures = { serverMs: 0, worstWaitMs: 0, runs: Array(clients).fill(0), statement: { sql, ms } };
    crowds.push(figures);
    for (let at = 0; at < clients; at++) {
      const [socket, poolers] = Socket.pair(world);
      const inbox = new Inbox();
      let sent: { atMs: number; ms: number } | undefined;
      const send = () => {
        sent = { atMs: world.nowMs, ms: figures.statement.ms * world.dice.between(0.9, 1.1) };
        socket.send(encode(`Q${figures.statement.sql} /* ${sent.ms.toFixed(3)} ms */\0`));
      };
      const onReady = () => {
        if (sent !== undefined) {
          figures.runs[at]++;
          figures.serverMs += sent.ms;
          figures.worstWaitMs = Math.max(figures.worstWaitMs, world.nowMs - sent.atMs - sent.ms);
        }
        world.after(pauseMs, send);
      };
      socket.listener = {
        onData(chunk, length) {
          inbox.push(chunk.toString('latin1', 0, length));
          for (let reply = inbox.next(); reply; reply = inbox.next()) {
            if (reply[0] === 'E') world.fail(reply);
            if (reply[0] === 'Z') onReady();
          }
        },
        onDrain() {},
        onEnd: () => world.fail('a client was disconnected'),
        onClose() {},
      };
      pooler.admit(poolers, user, user, new Map());
    }
    return figures;
  }

  /** Afterwards the figures are of this time alone. */
  async function run(ms) {
    for (const figures of crowds) Object.assign(figures, { serverMs: 0, worstWaitMs: 0 }).runs.fill(0);
    const endMs = world.nowMs + ms;
    await world.runUntil(() => world.nowMs >= endMs, Number.POSITIVE_INFINITY);
    if (world.failure !== undefined) throw new Error(world.failure);
  }
  return { crowd, run, pooler, world };
}
