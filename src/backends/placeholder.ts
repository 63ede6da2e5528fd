import type { Route } from '../io/channel.js';
import type { Pool } from '../pool/pool.js';
import { query } from '../server/internal-query.js';
import type { Server, ServerUser } from '../server/server.js';
import { ServerSet, type ServerSetListener } from '../server/server-set.js';
import { Settings } from '../session/settings.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import { Backend } from '../wire/protocol.js';

const PARAMETERS = Settings.of([
  ['application_name', 'pgtether substitute'],
  ['idle_session_timeout', '0'],
  ['statement_timeout', '0'],
]);

/**
 * A backend forgets a cancel that finds it idle, so it runs this until it gets one. Each row fills its output buffer,
 * and so arrives. That shows that it has begun and that it has not been cancelled, and ends it once no one reads.
 */
const AWAIT_CANCEL = `SET statement_timeout = 0; SET jit = off;
  SELECT pg_catalog.repeat(' ', 8192), pg_catalog.pg_sleep(0.005)
  FROM (SELECT pg_catalog.generate_series(1, 2147483647)) AS rows`;
const ROLE_SQL = 'SELECT pg_catalog.to_regrole(pg_catalog.quote_ident(session_user))::pg_catalog.oid';
/** How many further rows show that no signal is pending. The first ones may have been on their way. */
const CLEAR_AFTER_ROWS = 8;
/** For opening it, and for asking whether it was signalled. */
const TIMEOUT_MS = 5_000;

export interface PlaceholderOptions {
  /** Absent if cancels are of no interest. */
  onCancelled?: (() => void) | undefined;
  onTerminated(error: ErrorResponse): void;
  /** The OID of the role that it must have, if that is known. Whoever has that role's rights can signal it. */
  readonly role?: string | undefined;
}

/** A backend of a pool's role and database, which answers for clients that have none and reports the signals it gets. */
export class Placeholder implements ServerSetListener, ServerUser {
  /** Resolves when it can be signalled, or with the reason that it cannot be had. */
  readonly opened: Promise<Server | ErrorResponse>;
  private readonly servers: ServerSet;
  private server: Server | undefined;
  private onOpened!: (outcome: Server | ErrorResponse) => void;
  /** Set while it is being asked whether it was signalled. */
  private ending: { rows: number; readonly untilMs: number; readonly done: () => void } | undefined;
  private closed = false;
  /** One of the pool's own, which may be the last that its clients can ever have. */
  private borrowed: Server | undefined;

  constructor(
    private readonly pool: Pool,
    private readonly options: PlaceholderOptions,
    route?: Route,
  ) {
    this.opened = new Promise((resolve) => {
      this.onOpened = resolve;
    });
    const destination = { ...pool.servers.destination, connectQuery: undefined };
    const own = { sessionFacts: 'probe', serverConnectTimeoutMs: TIMEOUT_MS } as const;
    this.servers = new ServerSet(pool.runtime, destination, this, own);
    this.servers.credentials = pool.servers.credentials;
    this.servers.add(PARAMETERS, route);
  }

  /** Reports the signals that it has been sent so far, and closes it. */
  end(): Promise<void> {
    return new Promise((done) => {
      const { server } = this;
      this.ending = { rows: 0, untilMs: this.pool.runtime.now() + TIMEOUT_MS, done };
      if (server === undefined) this.close();
      else if (server.pending.empty) this.closeWhenAnswered(server);
    });
  }

  close(): void {
    const { server } = this;
    const reason = 'it has stood in for a client';
    this.closed = true;
    this.server = undefined;
    server?.detach();
    server?.close('unneeded', reason);
    server?.destroy();
    this.servers.dropAll(reason);
    this.onOpened(ErrorResponse.of('FATAL', SqlState.ConnectionFailure, 'it was closed'));
    this.ending?.done();
  }

  tick(nowMs: number): void {
    this.servers.tick(nowMs);
    if (this.ending !== undefined && nowMs > this.ending.untilMs) this.close();
  }

  vet(server: Server, accept: () => void): void {
    const { role } = this.options;
    if (!role) accept();
    else
      query(server, ROLE_SQL, ({ rows, error }) => {
        if (rows[0]?.[0] === role) accept();
        else server.close('error', error?.message ?? "the name of its role is now another role's", error);
      });
  }

  onServerReady(server: Server): void {
    this.server = server;
    server.home = this.pool;
    server.attach(this);
    if (this.options.onCancelled === undefined) this.onOpened(server);
    else this.awaitCancel(server);
  }

  /** The role may have reached its connection limit, or have lost the right to log in. */
  onServerRefused(_login: Settings, error: ErrorResponse): void {
    const { idle } = this.pool;
    const { role } = this.options;
    const fits = ({ toldTo, generation }: Server): boolean =>
      toldTo === undefined && (!role || generation.role === role);
    const spare = this.closed ? undefined : idle.list().find(fits);
    this.borrowed = spare !== undefined && idle.remove(spare) ? spare : undefined;
    if (this.borrowed === undefined) this.onOpened(error);
    else this.onServerReady(this.borrowed);
  }

  onLost(error: ErrorResponse): void {
    this.onOpened(error);
    if (error.code === SqlState.AdminShutdown) this.options.onTerminated(error);
    this.close();
  }

  private awaitCancel(server: Server): void {
    // Until then, only a timeout can cancel it.
    let begun = false;
    server.sendQuery(AWAIT_CANCEL, 'pooler', {
      onReply: ({ type }): void => {
        if (type !== Backend.DataRow) return;
        begun = true;
        this.onOpened(server);
        if (this.ending !== undefined && ++this.ending.rows >= CLEAR_AFTER_ROWS) this.close();
      },
      onError: (error): ErrorResponse => {
        if (begun && error.code === SqlState.QueryCanceled) this.options.onCancelled?.();
        this.onOpened(error);
        return error;
      },
      onSettled: (outcome): void => {
        if (outcome === 'done' && this.ending !== undefined) this.closeWhenAnswered(server);
      },
    });
  }

  /** A backend that still answers has not been terminated, and one that was not waiting for a cancel is as it was. */
  private closeWhenAnswered(server: Server): void {
    query(server, '', ({ error }) => {
      if (
        server === this.borrowed &&
        server === this.server &&
        error === undefined &&
        !this.options.onCancelled
      ) {
        this.server = undefined;
        server.detach();
        this.pool.release(server);
      }
      this.close();
    });
  }
}
