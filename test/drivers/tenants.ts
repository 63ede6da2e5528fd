/** A framework's read-only requests, as it sends them by default, against a primary and a replica. */

import { expect } from 'vitest';
import { PATIENT_WAIT, replicaReads, untilServing, useReplicas } from '../support/replicas.js';
import { until } from '../support/until.js';
import { type Address, CLIENTS } from './stage.js';

/** The owner of the table is not bound by its policy. */
const SCHEMA = `
  CREATE ROLE tenant;
  CREATE TABLE account (id int PRIMARY KEY, balance int NOT NULL);
  INSERT INTO account SELECT id, 0 FROM generate_series(0, ${CLIENTS - 1}) id;
  ALTER TABLE account ENABLE ROW LEVEL SECURITY;
  CREATE POLICY own ON account USING (id = current_setting('shop.tenant')::int);
  GRANT ALL ON account TO tenant`;

/** What one client has done. */
export interface Served {
  /** The reads of its read-only requests, and those among them that did not show its latest write. */
  readonly reads: number;
  readonly stale: number;
}

/** Starts the servers for the calling file. A workload's other requests must read nothing, or those would count. */
export function useTenants() {
  const set = useReplicas(1, SCHEMA);
  return async function expectServedByReplica(workload: (address: Address) => Promise<Served[]>) {
    await set.primary.admin.rows('UPDATE account SET balance = 0');
    const settings = { lazy_transactions: 'on', default_pool_size: 2, replica_wait_timeout: PATIENT_WAIT };
    const pooler = await set.startPooler({ settings });
    await untilServing(pooler, await pooler.login(), set.standbys);
    const address = {
      host: '127.0.0.1',
      port: pooler.port,
      user: 'postgres',
      password: '',
      database: 'postgres',
    };
    const served = await workload(address);
    await until(() => pooler.pool().clients === 1);
    const reads = served.reduce((sum, { reads }) => sum + reads, 0);
    const onReplica = pooler.statistics
      .statements()
      .filter(({ text }) => /^select .* from "?account\b/i.test(text ?? ''))
      .reduce((sum, { replicaCalls }) => sum + replicaCalls, 0);
    expect(served.map(({ stale }) => stale)).toEqual(Array(CLIENTS).fill(0));
    expect(reads).toBeGreaterThan(10 * CLIENTS);
    expect(onReplica, `of ${reads} reads`).toBeGreaterThanOrEqual(0.9 * reads);
    expect(onReplica).toBeLessThanOrEqual(Math.min(reads, replicaReads(pooler)));
  };
}
