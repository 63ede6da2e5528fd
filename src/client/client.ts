import { MAX_NAME_BYTES, Status } from '../wire/protocol.js';
import { RICH_PARAMETER } from '../wire/rich.js';
import type { TracedMessage } from '../wire/tracer.js';
import { resolveSettings } from './connection-settings.js';
import type { Conninfo } from './conninfo.js';
import { CLOSED, Conversation, type Notification } from './conversation.js';
import type { Environment } from './environment.js';
import { ConnectionError, type ServerFields, UsageError } from './errors.js';
import { type Established, establish } from './establish.js';
import type { SessionFacts } from './facts.js';
import { Queryable } from './queryable.js';
import { RowReaders } from './row-readers.js';
import type { Parsers } from './rows.js';
import { quoteIdentifier } from './sql-text.js';
import { LsnWaiter, type WaitOptions, type WaitResult } from './wait-for-lsn.js';

const DEFAULT_CACHED_STATEMENTS = 200;

export interface ConnectOptions {
  /** Asks for the rich ReadyForQuery, which gives `facts`. */
  readonly rich?: boolean;
  readonly parsers?: Parsers;
  /** For how many kinds of result the code that reads their rows is kept. 0 is none. */
  readonly cachedStatements?: number;
  readonly onNotice?: (notice: ServerFields) => void;
  /** Sees every message in both directions, less passwords and proofs. */
  readonly trace?: (message: TracedMessage) => void;
  /** Gives up connecting. */
  readonly signal?: AbortSignal;
  /** In place of `process.env`. */
  readonly env?: Environment;
}

type Handler = (notification: Notification) => void;

/** Takes what libpq takes: a URL, pairs of `key=value`, or those as an object. */
export async function connect(
  conninfo: string | Conninfo = '',
  options: ConnectOptions = {},
): Promise<Client> {
  const { cachedStatements = DEFAULT_CACHED_STATEMENTS } = options;
  if (!Number.isInteger(cachedStatements) || cachedStatements < 0) {
    throw new UsageError('cachedStatements must be a whole number from 0 up');
  }
  return new Client(await open(conninfo, options), { ...options, cachedStatements });
}

export async function open(conninfo: string | Conninfo, options: ConnectOptions): Promise<Established> {
  const settings = resolveSettings(conninfo, options.env ?? process.env);
  const parameters = new Map(settings.parameters);
  if (options.rich) parameters.set(RICH_PARAMETER, 'rich');
  return establish({ ...settings, parameters }, options);
}

/** One connection. */
export class Client extends Queryable {
  private readonly handlers: Map<string, Set<Handler>>;
  private readonly lsnWaiter = new LsnWaiter(new Queryable(this.context, 0));

  constructor(established: Established, options: ConnectOptions & { readonly cachedStatements: number }) {
    const handlers = new Map<string, Set<Handler>>();
    // The application's code runs outside the reading of a message, so what it throws is its own affair.
    const conversation = new Conversation(established, {
      onNotice: (notice) => queueMicrotask(() => options.onNotice?.(notice)),
      onNotification(notification: Notification): void {
        for (const handler of handlers.get(notification.channel) ?? [])
          queueMicrotask(() => handler(notification));
      },
    });
    super({ conversation, readers: new RowReaders(options.parsers ?? {}, options.cachedStatements) }, 0);
    this.handlers = handlers;
    void conversation.closed.then((error) =>
      this.turns.interrupt(new ConnectionError(error?.message ?? CLOSED, false, error?.cause)),
    );
  }

  /** Where it is connected, of the hosts that it was given. */
  get server(): { readonly host: string; readonly port: number; readonly protocol: string } {
    const { endpoint, protocol } = this.context.conversation.established;
    return {
      host: endpoint.host || (endpoint.address ?? ''),
      port: endpoint.port,
      protocol: `3.${protocol & 0xffff}`,
    };
  }

  /** What the server has reported by ParameterStatus. */
  get parameters(): ReadonlyMap<string, string> {
    return this.context.conversation.parameters;
  }

  /** As of the latest ReadyForQuery. */
  get status(): 'idle' | 'in transaction' | 'failed' {
    const { status } = this.context.conversation;
    return status === Status.Idle ? 'idle' : status === Status.Failed ? 'failed' : 'in transaction';
  }

  /** As of the latest ReadyForQuery. Undefined unless `rich` was asked for, of a pooler or a server with the module. */
  get facts(): SessionFacts | undefined {
    return this.context.conversation.facts;
  }

  /** Resolves when the connection has ended: with the reason, unless that was `close` or `destroy`. */
  get closed(): Promise<ConnectionError | undefined> {
    return this.context.conversation.closed;
  }

  /** Resolves, once the server is listening, with what stops that. The channel's name is taken as it is. */
  async listen(channel: string, onNotification: Handler): Promise<() => Promise<void>> {
    if (Buffer.byteLength(channel) > MAX_NAME_BYTES)
      throw new UsageError(`a channel's name has at most ${MAX_NAME_BYTES} bytes`);
    const { handlers } = this;
    const handler: Handler = (notification) => onNotification(notification);
    const ofChannel = (handlers.get(channel) ?? new Set()).add(handler);
    const wasLast = (): boolean =>
      ofChannel.delete(handler) && ofChannel.size === 0 && handlers.delete(channel);
    handlers.set(channel, ofChannel);
    await this.query(`LISTEN ${quoteIdentifier(channel)}`).catch((error: unknown) => {
      wasLast();
      throw error;
    });
    return async () => {
      if (wasLast()) await this.query(`UNLISTEN ${quoteIdentifier(channel)}`);
    };
  }

  /** Waits until a standby, or through the pooler a replica, has replayed a position. Not inside a transaction. */
  async waitForLsn(position: string, options: WaitOptions = {}): Promise<WaitResult> {
    this.checkUsable();
    // It keeps its turn between its statements, so that a read that is asked for behind it sees the position.
    return this.turns.during(() => {
      if (this.status !== 'idle') throw new UsageError('waitForLsn cannot be used inside a transaction');
      return this.lsnWaiter.wait(position, options);
    }, options.signal);
  }

  /** Lets the calls that have been made finish, and then says goodbye. */
  async close(): Promise<void> {
    await this.finish('this client has been closed');
    this.context.conversation.close();
    await this.closed;
  }

  /** Ends the connection at once. What is outstanding fails. */
  destroy(): void {
    this.context.conversation.destroy();
  }
}
