/** What the threads of threads.test.ts do. They run the compiled code, as the pooler's workers do. */

import { parentPort, workerData } from 'node:worker_threads';
import { SharedLimit } from '../../dist/pool/shared-limit.js';
import { PoolCell } from '../../dist/stats/counters.js';
import { SharedCounterTable } from '../../dist/stats/shared-counters.js';
import { Statistics } from '../../dist/stats/statistics.js';

const { job, worker, memory, stop, options } = workerData;

/** Returns how many steps it took. */
function untilStopped(step) {
  let steps = 0;
  while (Atomics.load(stop, 0) === 0) step(steps++);
  return steps;
}

function openPool(statistics, database, user, lasting) {
  const meter = statistics.meter(database, user, 'primary', lasting);
  meter.follow('host:5432');
  return { meter, statementStats: statistics.statementStats(database) };
}

const statement = { describe: () => 'SELECT ?' };

function transact({ meter, statementStats }, step) {
  const ms = 0.1 + (step % 7) / 3;
  statementStats.of(statement).call(ms, false, false);
  meter.queries(1, ms);
  meter.transactions(1, ms);
  meter.add(PoolCell.BytesSent, options.bytes);
}

const jobs = {
  /** Ends without giving anything back, like a worker that dies. */
  count() {
    const pool = openPool(new Statistics(memory, worker), 'shop', 'alice', false);
    return untilStopped((step) => transact(pool, step));
  },

  churn() {
    const statistics = new Statistics(memory, worker);
    return untilStopped((step) => {
      const lasting = step % 3 > 0;
      const pool = openPool(statistics, lasting ? `kept${step % 3}` : 'passing', `user${step % 5}`, lasting);
      transact(pool, step);
      pool.meter.close();
      pool.statementStats.close();
    });
  },

  /** Returns the most that all threads together held at once. */
  contend() {
    const counterTable = new SharedCounterTable(memory, worker);
    const { limit, held, taken } = options;
    let most = 0;
    untilStopped(() => {
      const shared = new SharedLimit(counterTable.open(['cap']));
      for (let turn = 0; turn < 20; turn++) {
        let mine = 0;
        for (; mine <= limit && shared.take(limit); mine++)
          most = Math.max(most, Atomics.add(held, 0, 1) + 1);
        Atomics.add(taken, worker, mine);
        Atomics.sub(held, 0, mine);
        shared.give(mine);
      }
      shared.close();
    });
    return most;
  },
};

parentPort.postMessage(jobs[job]());
