import type { Config } from '../../config/config.js';
import { isExposed } from '../../config/url-review.js';
import type { Log } from '../../io/log.js';
import type { Controls } from '../controls.js';
import { type Command, HELP, type Order, parseCommands, waits } from './command.js';
import { CommandError } from './lexer.js';
import type { Value } from './table.js';
import { Averages } from './traffic.js';

/** A PAUSE or WAIT_CLOSE goes on polling the workers after its user has given up. */
const MAX_WAITS = 100;

const CONFIG_FILE_ERROR = 'F0000';

export interface Notice {
  readonly message: string;
  readonly detail?: string;
}

export interface Result {
  readonly rows: readonly (readonly Value[])[];
  readonly notices: readonly Notice[];
}

/** Plain data, since it goes from the supervisor to a worker. */
export type Outcome = Result | { readonly error: string; readonly code?: string | undefined };

/** Who is logged in to the console. */
export interface Operator {
  readonly user: string;
  /** Whether it is the account that runs the pooler. */
  readonly owner?: boolean | undefined;
}

/**
 * An operator may give any order but the SET of a setting, with which an application's password would reach the pooler's files.
 * That goes by where the pooler listens and not by the client's address, since a sidecar brings anyone from loopback.
 */
export function rightsOf(
  config: Config,
  { user, owner }: Operator,
): 'admin' | 'operator' | 'stats' | undefined {
  if (owner || config.authType === 'any' || config.adminUsers.includes(user)) return 'admin';
  if (user === config.urlLogin?.user) return isExposed(config) ? 'stats' : 'operator';
  return config.statsUsers.includes(user) ? 'stats' : undefined;
}

/** Runs commands. It lives in the supervisor, and is the one place where rights are enforced. */
export class Console {
  private readonly averages: Averages;
  private waiting = 0;

  constructor(
    private readonly controls: Controls,
    private readonly log: Log,
  ) {
    this.averages = new Averages(controls, log);
  }

  /** `text` is one command. It never rejects. */
  async run(text: string, operator: Operator): Promise<Outcome> {
    try {
      const [command] = parseCommands(text) as [Command];
      this.checkRights(command, operator);
      return await this.answer(command, operator.user);
    } catch (error) {
      return {
        error: (error as Error).message,
        code: error instanceof CommandError ? error.code : undefined,
      };
    }
  }

  close(): void {
    this.averages.close();
  }

  /** At every command, so that a reload takes rights from those who are connected. */
  private checkRights(command: Command, operator: Operator): void {
    const { config } = this.controls;
    const rights = rightsOf(config, operator);
    if (rights === undefined) throw new Error('not allowed');
    if (command.kind !== 'order' || rights === 'admin') return;
    if (rights === 'operator' && !('key' in command.order)) return;
    this.log.warn({ user: operator.user, ...logFieldsOf(command.order) }, 'console command refused');
    if (operator.user !== config.urlLogin?.user) throw new Error('admin access needed');
    const what = rights === 'operator' ? 'SET' : 'where other machines can connect, all but SHOW';
    throw new Error(`admin access needed: ${what} is for admin_users`);
  }

  private async answer(command: Command, user: string): Promise<Result> {
    switch (command.kind) {
      case 'courtesy':
        return { rows: [], notices: [] };
      case 'help':
        return { rows: [], notices: [{ message: 'Console usage', detail: `\n${HELP}` }] };
      case 'show': {
        const notices: Notice[] = [];
        const notify = (message: string): void => void notices.push({ message });
        const rows = await command.table.rows({
          controls: this.controls,
          lastPeriod: this.averages.last,
          notify,
        });
        return { rows, notices };
      }
      case 'order': {
        const places = waits(command) ? 1 : 0;
        if (this.waiting + places > MAX_WAITS)
          throw new Error('too many commands are waiting for servers to close');
        this.log.info({ user, ...logFieldsOf(command.order) }, 'console command');
        this.waiting += places;
        const warnings = await carryOut(command.order, this.controls).finally(() => {
          this.waiting -= places;
        });
        return { rows: [], notices: warnings.map((message) => ({ message })) };
      }
    }
  }
}

/** For the log. The value of a SET is left out, since it may hold a secret. */
function logFieldsOf(order: Order): object {
  const { verb, ...rest } = order;
  return { command: verb, ...('key' in order ? { key: order.key } : rest) };
}

/** Resolves with notices. */
async function carryOut(order: Order, controls: Controls): Promise<readonly string[]> {
  switch (order.verb) {
    case 'RELOAD':
      return controls.reload().catch((error: Error) => {
        throw new CommandError(error.message, CONFIG_FILE_ERROR);
      });
    case 'RESTART': {
      const { pid, warnings } = await controls.restart();
      return [...warnings, `process ${pid} has taken over`];
    }
    case 'SET':
      return 'key' in order
        ? controls.set(order.key, order.value)
        : controls.setSharing(order.whose, order.pairs);
    case 'PAUSE':
      await controls.pause(order.database);
      break;
    case 'RESUME':
      await controls.resume(order.database);
      break;
    case 'RECONNECT':
      await controls.reconnect(order.database);
      break;
    case 'KILL':
      await controls.kill(order.database);
      break;
    case 'WAIT_CLOSE':
      await controls.waitClose(order.database);
      break;
    case 'ENABLE':
    case 'DISABLE':
      await controls.setEnabled(order.database, order.verb === 'ENABLE');
      break;
    case 'KILL_CLIENT':
    case 'CANCEL_CLIENT': {
      const { verb, clients } = order;
      const count = await (verb === 'KILL_CLIENT'
        ? controls.killClient(clients)
        : controls.cancelClient(clients));
      return 'id' in clients ? [] : [`${count} ${count === 1 ? 'client' : 'clients'} matched`];
    }
    case 'SHUTDOWN':
      await controls.shutDown(order.how);
      break;
  }
  return [];
}
