/** Plays a history of clients that come and go, directly and then through a pooler, and expects the same outcome. */

import { setTimeout } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { query, type Text } from './messages.js';
import { type PoolerOptions, startTestPooler } from './pooler.js';
import type { Postgres } from './postgres.js';
import { RawClient } from './raw-client.js';
import { errorsOf, rowsOf } from './transcript.js';

/** A change that is made around the pooler may take a second to reach new clients. No event marks its end. */
export const aSecondPasses = (): Promise<void> => setTimeout(1_050);

export interface Stage {
  connect(parameters?: Record<string, Text>): Promise<RawClient>;
  /** A client that connects, asks and leaves. */
  visit(sql: string, parameters?: Record<string, Text>): Promise<unknown>;
  /** Runs statements around the pooler, and returns once they must count. */
  elsewhere(...statements: string[]): Promise<void>;
  /** Runs statements on the route under test, as a superuser in another database. */
  through(...statements: string[]): Promise<void>;
}

/** The rows, or the SQLSTATE. */
export async function ask(client: RawClient, sql: string): Promise<unknown> {
  client.send(query(sql));
  const replies = await client.readToReady();
  const [error] = errorsOf(replies);
  return error ? `${error.S} ${error.C}` : rowsOf(replies);
}

export function told({ greeting }: RawClient, name: string): string | undefined {
  const pairs = greeting.filter(({ type }) => type === 'S').map(({ body }) => body.toString().split('\0'));
  return pairs.findLast(([key]) => key === name)?.[1];
}

export interface HistoryOptions {
  readonly setup?: string;
  readonly settings?: PoolerOptions['settings'];
}

/** Clients are `app` in the database `shop`, and both are made afresh for each run. So is `worker`, of which app is a member. */
export function stages(postgres: Postgres) {
  async function inShop(statements: readonly string[]): Promise<void> {
    const admin = await RawClient.login(postgres.port, { database: 'shop' });
    for (const sql of statements) await admin.rows(sql);
    admin.vanish();
  }

  async function open(pooled: boolean, { setup = '', settings }: HistoryOptions = {}) {
    await postgres.terminateBackends();
    await postgres.admin.rows('DROP DATABASE IF EXISTS shop');
    await postgres.admin.rows(`DROP ROLE IF EXISTS app, former, worker; ALTER ROLE ALL RESET ALL;
      CREATE ROLE app LOGIN NOINHERIT; CREATE ROLE worker ROLE app`);
    await postgres.admin.rows('CREATE DATABASE shop');
    await inShop([setup]);
    const pooler = pooled
      ? await startTestPooler(postgres, {
          databases: { postgres: '', shop: '' },
          secrets: { postgres: '', app: '' },
          settings: { default_pool_size: 1, ...settings },
        })
      : undefined;
    const port = pooler?.port ?? postgres.port;
    const connect: Stage['connect'] = (parameters) =>
      RawClient.attempt(port, { user: 'app', database: 'shop', ...parameters });
    const stage: Stage = {
      connect,
      async visit(sql, parameters) {
        const client = await connect(parameters);
        const [refusal] = errorsOf(client.greeting);
        const answer = refusal ? `refused: ${refusal.C} ${refusal.M}` : await ask(client, sql);
        client.vanish();
        return answer;
      },
      async elsewhere(...statements) {
        await inShop(statements);
        if (pooled) await aSecondPasses();
      },
      async through(...statements) {
        const admin = await RawClient.login(port);
        for (const sql of statements) await admin.rows(sql);
        admin.vanish();
      },
    };
    return { ...stage, pooler };
  }

  function history(name: string, play: (stage: Stage) => Promise<unknown>, options?: HistoryOptions): void {
    test(name, async () => {
      const direct = await play(await open(false, options));
      expect(await play(await open(true, options))).toEqual(direct);
    });
  }

  return { history, pooled: (options?: HistoryOptions) => open(true, options) };
}
