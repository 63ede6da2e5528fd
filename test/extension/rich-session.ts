/** A direct session that asked for the rich ReadyForQuery, and the servers that give it. */

import { onTestFinished } from 'vitest';
import { query, type Text } from '../support/messages.js';
import { moduleLibrary } from '../support/module.js';
import { type Postgres, usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf, type Message, rowsOf } from '../support/transcript.js';
import { type Pairs, pairsOf, settingsOf } from './pairs.js';

export const SETTING = 'pgtether.ready_for_query_message';

/** Runs any SQL from inside a function. */
export const RUN_TEXT =
  'CREATE FUNCTION run_text(text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE $1; END $$;';

export function moduleSettings(): Record<string, string> {
  // Autovacuum would write WAL and commit transactions between two looks at them.
  return { shared_preload_libraries: moduleLibrary(), max_prepared_transactions: '40', autovacuum: 'off' };
}

export function useModule(schema = ''): Postgres {
  return usePostgres(RUN_TEXT + schema, { settings: moduleSettings() });
}

export function readiesOf(messages: readonly Message[]): Buffer[] {
  return messages.filter(({ type }) => type === 'Z').map(({ body }) => body);
}

/** A plain session that ends with the current test. */
export async function login(port: number, parameters: Record<string, Text> = {}): Promise<RawClient> {
  const client = await RawClient.login(port, parameters);
  onTestFinished(() => client.vanish());
  return client;
}

export class RichSession {
  /** The body of the last ReadyForQuery. */
  body: Buffer = Buffer.alloc(0);
  pairs: Pairs = {};
  /** What the last G said. */
  settings: Record<string, string | null> = {};

  private constructor(readonly client: RawClient) {
    this.#note(client.greeting);
  }

  /** It ends with the current test. */
  static async login(port: number, parameters: Record<string, Text> = {}): Promise<RichSession> {
    return new RichSession(await login(port, { [SETTING]: 'rich', ...parameters }));
  }

  /** Those of T, H, P, S, N and A that are 1. */
  get flags(): string {
    return [...'THPSNA'].filter((key) => this.pairs[key] === '1').join('');
  }

  async exchange(...messages: Buffer[]): Promise<Message[]> {
    const replies = await this.client.exchange(...messages);
    this.#note(replies);
    return replies;
  }

  async rows(sql: Text): Promise<(string | null)[][]> {
    const replies = await this.exchange(query(sql));
    const [error] = errorsOf(replies);
    if (error) throw new Error(`${error.C} ${error.M}, from: ${sql}`);
    return rowsOf(replies);
  }

  async value(sql: string): Promise<string | null | undefined> {
    return (await this.rows(sql))[0]?.[0];
  }

  /** Runs a simple Query for each text, none of which may fail, and returns the last pairs. */
  async run(...texts: Text[]): Promise<Pairs> {
    for (const sql of texts) await this.rows(sql);
    return this.pairs;
  }

  /** Runs a simple Query that must fail, and returns the pairs behind the error. */
  async fail(sql: string): Promise<Pairs> {
    if (errorsOf(await this.exchange(query(sql))).length === 0) throw new Error(`no error from: ${sql}`);
    return this.pairs;
  }

  #note(messages: readonly Message[]): void {
    for (const body of readiesOf(messages)) {
      this.body = body;
      this.pairs = pairsOf(body);
      if (this.pairs.G !== undefined) this.settings = settingsOf(this.pairs.G);
    }
  }
}
