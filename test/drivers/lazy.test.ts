/** A Node.js ORM that gives each request its tenant for the length of a transaction. */

import { sql } from 'drizzle-orm';
import { drizzle } from 'drizzle-orm/node-postgres';
import { integer, pgTable } from 'drizzle-orm/pg-core';
import { expect, test } from 'vitest';
import { CLIENTS } from './stage.js';
import { useTenants } from './tenants.js';

const expectServedByReplica = useTenants();
const account = pgTable('account', { id: integer().primaryKey(), balance: integer().notNull() });
const WRITES = 4;
const READS_PER_WRITE = 5;

test("Drizzle's reads under row-level security are served by the replica, and none is stale", () =>
  expectServedByReplica(async (connection) => {
    const db = drizzle({ connection });
    const request = <Result>(tenant: number, work: (tx: typeof db) => Promise<Result>) =>
      db.transaction(async (tx) => {
        await tx.execute(sql`select set_config('shop.tenant', ${tenant}, true)`);
        await tx.execute(sql`set local role tenant`);
        return work(tx);
      });
    async function serve(me: number) {
      const served = { reads: 0, stale: 0 };
      for (let balance = 1; balance <= WRITES; balance++) {
        await request(me, (tx) => tx.update(account).set({ balance }));
        while (served.reads < balance * READS_PER_WRITE) {
          const rows = await request(me, (tx) => tx.select().from(account));
          expect(rows.map(({ id }) => id)).toEqual([me]);
          served.reads++;
          if (rows[0].balance !== balance) served.stale++;
        }
      }
      return served;
    }
    try {
      return await Promise.all(Array.from({ length: CLIENTS }, (_, me) => serve(me)));
    } finally {
      await db.$client.end();
    }
  }));
