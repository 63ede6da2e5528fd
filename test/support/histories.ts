/** Plays what several clients do, one after another, on direct connections and through a pooler, and expects the same. */

import { expect, test } from 'vitest';
import { query, type Text } from './messages.js';
import { startTestPooler, type TestPooler } from './pooler.js';
import type { Postgres } from './postgres.js';
import { RawClient } from './raw-client.js';
import { transcribe } from './transcript.js';

export interface Session {
  /** A string is a simple Query. The replies go into the transcript. */
  send(...messages: (string | Buffer)[]): Promise<void>;
  leave(): void;
}

export interface Stage {
  connect(parameters?: Record<string, Text>): Promise<Session>;
  /** One client that connects, sends each of these in turn, and leaves. */
  visit(steps: string | (string | Buffer)[], parameters?: Record<string, Text>): Promise<void>;
}

type History = (stage: Stage) => Promise<unknown>;

async function play(history: History, login: TestPooler['login']): Promise<string[]> {
  const transcript: string[] = [];
  const clients: RawClient[] = [];
  const connect: Stage['connect'] = async (parameters) => {
    const client = await login(parameters);
    clients.push(client);
    return {
      async send(...messages) {
        const replies = await client.exchange(
          ...messages.map((each) => (typeof each === 'string' ? query(each) : each)),
        );
        transcript.push(`> ${messages.join().replace(/[^ -~]+/g, ' ')}`, ...transcribe(replies));
      },
      leave: () => client.vanish(),
    };
  };
  await history({
    connect,
    async visit(steps, parameters) {
      const session = await connect(parameters);
      for (const step of [steps].flat()) await session.send(step);
      session.leave();
    },
  });
  for (const client of clients) client.vanish();
  return transcript;
}

/** Returns the function that declares a history as a test. `reset` is run before each of its two runs. */
export function histories(postgres: Postgres, reset = '', secrets?: Record<string, string>) {
  return (name: string, history: History, poolSize = 1): void => {
    test(name, async () => {
      await postgres.terminateBackends();
      await postgres.admin.rows(reset);
      const direct = await play(history, (parameters) => RawClient.login(postgres.port, parameters));
      expect(
        direct.filter((line) => /^E .*"C":"42(?!704)/.test(line)),
        'the history itself is wrong',
      ).toEqual([]);
      await postgres.terminateBackends();
      await postgres.admin.rows(reset);
      const pooler = await startTestPooler(postgres, { settings: { default_pool_size: poolSize }, secrets });
      expect(await play(history, pooler.login)).toEqual(direct);
    });
  };
}
