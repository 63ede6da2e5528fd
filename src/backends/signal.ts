import type { ClientConnection } from '../frontend/client-connection.js';
import type { Route } from '../io/channel.js';
import type { Plan } from '../io/coordinator.js';
import type { Pool } from '../pool/pool.js';
import { pidOf, placeOf, terminate } from '../server/pid.js';
import type { PidOwner, Server } from '../server/server.js';
import type { Session } from '../session/session.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Placeholder, PlaceholderOptions } from './placeholder.js';

/** A client or a replication connection. */
export interface Target extends Omit<ClientConnection, 'server'>, PidOwner {
  readonly pool: Pool;
  readonly session?: Pick<Session, 'generation'>;
  readonly listening?: boolean;
  /** The process ids of servers that it has been shown. */
  readonly toldPids?: ReadonlySet<number> | undefined;
}

/** Returns undefined when there are too many. */
export type OpenPlaceholder = (
  pool: Pool,
  options: PlaceholderOptions,
  route?: Route,
) => Placeholder | undefined;

const TOO_MANY = ErrorResponse.of(
  'ERROR',
  SqlState.TooManyConnections,
  'too many sessions are being signalled at once',
);

/** Gives one client a backend that a statement can signal: its own server if it has one, or else a placeholder. */
export class Signal {
  private kept: Server | undefined;
  private placeholder: Placeholder | undefined;
  private cancelled: Promise<void> | undefined;

  constructor(
    private readonly target: Target,
    private readonly plan: Plan,
  ) {}

  /** Resolves with the backend's process id, or with undefined if the client is another server's. */
  async begin(open: OpenPlaceholder): Promise<number | ErrorResponse | undefined> {
    const { target, plan } = this;
    // A listener's server also runs statements of the pooler's, which a cancel must not hit.
    const delicate = plan.cancels && target.listening === true && target.id !== plan.clientId;
    const own = delicate ? undefined : await this.keepOwnServer();
    if (own !== undefined) return own;

    const options: PlaceholderOptions = {
      onCancelled: plan.cancels ? (): void => this.cancel() : undefined,
      onTerminated: (error) => terminate(target, error),
      role: target.session?.generation?.role,
    };
    this.placeholder = open(target.pool, options, this.sharesHost() ? plan.route : undefined);
    const opened = (await this.placeholder?.opened) ?? TOO_MANY;
    if (opened instanceof ErrorResponse) return (await this.keepOwnServer()) ?? opened;
    return placeOf(opened) === plan.place ? pidOf(opened) : undefined;
  }

  async end(): Promise<void> {
    if (this.kept !== undefined) this.kept.signalsUnderWay--;
    await this.placeholder?.end();
    await this.cancelled;
  }

  /** The client stays on it meanwhile. No stranger gets it afterwards, since nothing tells when a signal has arrived. */
  private async keepOwnServer(): Promise<number | undefined> {
    const { target } = this;
    while (target.server?.commitAhead)
      await new Promise<void>((resolve) => target.server?.afterCommit(resolve));
    const { server } = target;
    if (server === undefined || placeOf(server) !== this.plan.place) return undefined;
    server.signalsUnderWay++;
    server.toldTo = this.target;
    this.kept = server;
    return pidOf(server);
  }

  private cancel(): void {
    this.cancelled = new Promise((resolve) => this.target.cancel(resolve));
  }

  /** Whether the statement runs on one of the hosts of the client's database, which may be a replica. */
  private sharesHost(): boolean {
    const { destination, replicas } = this.target.pool.spec;
    const { address, hosts = [address.host] } = destination;
    const { route } = this.plan;
    return [...hosts.map((host) => ({ host, port: address.port })), ...replicas].some(
      ({ host, port }) => host === route.host && port === route.port,
    );
  }
}
