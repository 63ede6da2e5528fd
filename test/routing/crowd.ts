/** Clients that read all at once, each for an answer that only it should get. */

import { expect } from 'vitest';
import { extended, invoke, parse, query, sync, type Text } from '../support/messages.js';
import type { TestPooler } from '../support/pooler.js';
import type { RawClient } from '../support/raw-client.js';
import { errorsOf, type Message, rowsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

export const PROTOCOLS = ['simple', 'extended', 'prepared'] as const;
export type Protocol = (typeof PROTOCOLS)[number];

export const CROWD = 32;

export class Crowd {
  private constructor(
    readonly pooler: TestPooler,
    readonly clients: readonly RawClient[],
    readonly protocol: Protocol,
    readonly sql: string,
  ) {}

  /** In `sql`, $1 is an integer. Its first column must be that integer. */
  static async gather(
    pooler: TestPooler,
    protocol: Protocol,
    sql: string,
    startupOf: (index: number) => Record<string, Text> = () => ({}),
  ): Promise<Crowd> {
    const clients = await Promise.all(Array.from({ length: CROWD }, (_, at) => pooler.login(startupOf(at))));
    if (protocol === 'prepared')
      await Promise.all(clients.map((client) => client.exchange(parse('s', sql), sync)));
    return new Crowd(pooler, clients, protocol, sql);
  }

  get lanes() {
    return this.pooler.pool().lanes;
  }

  request(value: number): Buffer {
    if (this.protocol === 'simple') return query(this.sql.replaceAll('$1', String(value)));
    const text = String(value);
    return Buffer.concat([this.protocol === 'extended' ? extended(this.sql, text) : invoke('s', text), sync]);
  }

  /** Everyone asks in one turn of the event loop, which this process shares with the pooler. */
  volley(numberOf = (index: number) => index): Promise<Message[]>[] {
    return this.clients.map((client, at) => client.exchange(this.request(numberOf(at))));
  }

  /** Expects each of the given clients to get its own number. */
  async expectOwn(replies: readonly Promise<Message[]>[], except?: number): Promise<void> {
    for (const [at, reply] of replies.entries()) {
      if (at === except) continue;
      const messages = await reply;
      expect([errorsOf(messages), rowsOf(messages).map(([first]) => first)]).toEqual([[], [String(at)]]);
    }
  }

  /** Reads until most of one volley has gone through lanes. */
  async untilShared(): Promise<void> {
    await until(async () => {
      const before = this.lanes.reads;
      await this.expectOwn(this.volley());
      return this.lanes.reads - before >= CROWD / 2;
    });
  }

  /** Plays `round` until it has made some read run again for this cause. On a busy machine, that can take several. */
  async untilRerun(cause: keyof Crowd['lanes']['reruns'], round: () => Promise<void>): Promise<void> {
    await until(async () => {
      await this.untilShared();
      const before = this.lanes.reruns[cause];
      await round();
      return this.lanes.reruns[cause] > before;
    });
    await this.untilShared();
  }
}
