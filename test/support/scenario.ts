/**
 * Plays a scenario on direct connections and through a pooler, and expects the same transcript.
 *
 * In the pooled run, strangers force every client that is not pinned onto another server at each step,
 * and inspect the one it left.
 */

import { expect, test } from 'vitest';
import { Holders } from './holders.js';
import type { Text } from './messages.js';
import { type PoolerOptions, startTestPooler } from './pooler.js';
import type { Postgres } from './postgres.js';
import { RawClient } from './raw-client.js';
import { type Action, type Step, toAction } from './steps.js';
import { look, Strangers } from './strangers.js';
import { errorsOf, type Message, transcribe } from './transcript.js';

export interface ScenarioOptions {
  /** Start-up parameters of the first client. */
  readonly startup?: Record<string, Text>;
  readonly settings?: PoolerOptions['settings'];
}

/** What differs between the two runs. */
interface Side {
  login(parameters?: Record<string, Text>): Promise<RawClient>;
  before(action: Action): Promise<void>;
  after(action: Action, client: RawClient, replies: readonly Message[]): Promise<void>;
}

function label({ who, kind, bytes }: Action): string {
  return `${who}: ${kind} ${bytes.toString('latin1', 0, 160).replace(/[^ -~]+/g, ' ')}`;
}

async function perform(postgres: Postgres, client: RawClient, action: Action): Promise<Message[]> {
  if (action.kind === 'send') client.send(action.bytes);
  else if (action.kind === 'vanish') client.vanish();
  else {
    if (action.awaits) await postgres.untilBackends(1, `wait_event = 'PgSleep'`);
    await client.cancel();
  }
  return client.read(action.awaits);
}

async function play(postgres: Postgres, side: Side, actions: readonly Action[], options: ScenarioOptions) {
  const transcript: string[] = [];
  const clients = new Map<string, RawClient>();
  for (const action of actions) {
    try {
      let client = clients.get(action.who);
      if (!client || client.socket.destroyed) {
        const login: Action = { ...toAction(''), who: action.who, bytes: Buffer.from('start-up') };
        await side.before(login);
        client = await side.login(action.who === 'first' ? options.startup : {});
        clients.set(action.who, client);
        transcript.push(label(login), ...transcribe(client.greeting));
        await side.after(login, client, client.greeting);
      }
      await side.before(action);
      const replies = await perform(postgres, client, action);
      transcript.push(label(action), ...transcribe(replies));
      await side.after(action, client, replies);
    } catch (cause) {
      throw new Error(`broke off at ${label(action)}\nafter:\n${transcript.slice(-12).join('\n')}`, {
        cause,
      });
    }
  }
  for (const client of clients.values()) client.vanish();
  return transcript;
}

function directSide(postgres: Postgres): Side {
  return {
    login: (parameters) => RawClient.login(postgres.port, parameters),
    before: async () => {},
    async after(action, client, replies) {
      const errors = errorsOf(replies);
      const codes = errors.map((error) => error.C);
      expect(codes, `the scenario itself is wrong: ${errors[0]?.M}`).toEqual(action.errors);
      if (action.kind === 'vanish') await postgres.untilBackends(0, `pid = ${client.key.readInt32BE(0)}`);
    },
  };
}

async function pooledSide(postgres: Postgres, servers: number, clean: string[], options: ScenarioOptions) {
  const pooler = await startTestPooler(postgres, {
    settings: { default_pool_size: servers, ...options.settings },
  });
  const strangers = await Strangers.fill(pooler, servers, clean);
  const holders = new Holders(pooler);
  const wrongPins: string[] = [];
  const side: Side = {
    login: pooler.login,
    before(action) {
      strangers.watchStatements ||= action.bytes.includes('PREPARE');
      return strangers.makeRoom(action.who);
    },
    async after(action, client, replies) {
      const { pinned, pins } = pooler.pool();
      if (action.pinned !== undefined && action.pinned !== pinned) {
        wrongPins.push(
          `${pinned} pinned ${JSON.stringify(pins)}, not ${action.pinned}, after ${label(action)}`,
        );
      }
      // Only a step that asks for something, or gets an answer, can change what the client holds.
      const answered = replies.at(-1)?.type === 'Z';
      if (answered || action.bytes.length > 0 || action.kind === 'vanish') holders.update(client, answered);
      if (!holders.has(client)) await strangers.takeOver(action.who, label(action));
    },
  };
  return { side, leaks: strangers.leaks, wrongPins };
}

/** Returns the function that declares a scenario as a test. `reset` is run before each of its two runs. */
export function scenarios(postgres: Postgres, reset = '') {
  let clean: string[] | undefined;

  async function startAfresh(): Promise<void> {
    await postgres.terminateBackends();
    await postgres.admin.rows(reset);
  }

  return (name: string, steps: readonly Step[], options: ScenarioOptions = {}): void => {
    test(name, async () => {
      clean ??= await look(await RawClient.login(postgres.port));
      const actions = steps.map(toAction);
      await startAfresh();
      const direct = await play(postgres, directSide(postgres), actions, options);
      await startAfresh();
      const servers = new Set(actions.map(({ who }) => who)).size + 1;
      const { side, leaks, wrongPins } = await pooledSide(postgres, servers, clean, options);
      expect(await play(postgres, side, actions, options)).toEqual(direct);
      expect(leaks, 'what strangers found').toEqual([]);
      expect(wrongPins, 'pins').toEqual([]);
    });
  };
}
