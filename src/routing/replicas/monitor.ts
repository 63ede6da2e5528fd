import type { ServerCredentials } from '../../auth/password-source.js';
import { type Address, formatAddress } from '../../config/config.js';
import type { Runtime } from '../../io/runtime.js';
import type { Destination } from '../../server/destination.js';
import { askPrepared, query } from '../../server/internal-query.js';
import type { Server } from '../../server/server.js';
import { ServerSet, type ServerSetListener } from '../../server/server-set.js';
import { Settings } from '../../session/settings.js';
import { type ErrorResponse, SqlState } from '../../wire/error-response.js';
import { Lag } from './lag.js';
import {
  ANONYMOUS_STATUS_SQL,
  RECOVERY_STATUS_SQL,
  type RecoveryStatus,
  readRecoveryStatus,
} from './recovery-status.js';

/** A host that has not answered for this long gets no new reads, and then is taken to be down. */
const SILENCE_MS = 1_000;
const TIMEOUT_MS = 5_000;
const RECONNECT_DELAY_MS = 100;

/** A digest of what, beside the configuration files, decides which settings a session starts with. */
const DEFAULTS_SQL = `SELECT pg_catalog.sum(pg_catalog.hashtext(entry)) FROM (
  SELECT setting::pg_catalog.text FROM pg_catalog.pg_db_role_setting setting
  UNION ALL SELECT extname OPERATOR(pg_catalog.||) extversion FROM pg_catalog.pg_extension) entries (entry)`;
const DEFAULTS_INTERVAL_MS = 500;

const PARAMETERS = Settings.of([
  ['application_name', 'pgtether monitor'],
  ['default_transaction_isolation', 'read committed'],
  ['idle_session_timeout', '0'],
  ['statement_timeout', '0'],
]);

export interface MonitorListener {
  /** Who the monitor is to log in as. */
  login(): { readonly destination: Destination; readonly credentials: ServerCredentials };
  /** Returns what is to be called once `status` has the answer. */
  onAsking(monitor: Monitor): () => void;
  onDown(monitor: Monitor, cause: string): void;
}

/** One connection to a host, beside those of its pools, on which the host is asked where it stands. */
export class Monitor implements ServerSetListener {
  /** Undefined while the host is down, or has yet to answer. */
  status: RecoveryStatus | undefined;
  /** Whether it has answered or failed yet. */
  heard = false;
  /** Why it last could not log in, and as whom, unless it has since. */
  refusal: { readonly user: string; readonly error: ErrorResponse } | undefined;
  /** Replaced when the connection is, for the host may have restarted, and then be behind where it was. */
  run: object = {};
  lag = new Lag();
  askedAtMs = Number.NEGATIVE_INFINITY;
  /** Rises whenever the settings that a session starts with may have changed. */
  reconfigurations = 0;
  private defaultsDigest: string | null | undefined;
  private defaultsDueAtMs = 0;
  private readonly servers: ServerSet;
  private server: Server | undefined;
  private prepared = false;
  /** Whether the user of this connection may not read the control file. */
  private anonymous = false;
  private asking = false;
  private reconnectAtMs = 0;

  constructor(
    private readonly runtime: Runtime,
    readonly address: Address,
    private readonly listener: MonitorListener,
  ) {
    const own = { sessionFacts: 'probe', serverConnectTimeoutMs: TIMEOUT_MS } as const;
    this.servers = new ServerSet(runtime, listener.login().destination, this, own);
  }

  get connections(): number {
    return this.servers.size;
  }

  /** The user of its connection, if that may not ask which cluster the host belongs to. */
  get deniedUser(): string | undefined {
    return this.anonymous && this.status !== undefined ? this.servers.destination.user : undefined;
  }

  isSilent(nowMs: number): boolean {
    return this.asking && nowMs - this.askedAtMs > SILENCE_MS;
  }

  /** Asks, unless a question is under way. Without a connection it opens one, and asks on that. */
  ask(): void {
    const { server, runtime } = this;
    if (server === undefined) this.connect();
    if (server === undefined || this.asking) return;
    const onAnswer = this.listener.onAsking(this);
    this.asking = true;
    this.askedAtMs = runtime.now();
    if (this.askedAtMs >= this.defaultsDueAtMs) this.askDefaults(server);
    const [name, sql] = this.anonymous
      ? ['anonymous', ANONYMOUS_STATUS_SQL]
      : ['status', RECOVERY_STATUS_SQL];
    askPrepared(server, name, this.prepared ? undefined : sql, ({ rows: [row], error }) => {
      if (server !== this.server) return;
      this.asking = false;
      if (error?.code === SqlState.InsufficientPrivilege && !this.anonymous) return this.onDenied(error);
      if (error !== undefined || row === undefined)
        return server.close('error', error?.message ?? 'it gave no answer');
      const status = readRecoveryStatus(row);
      if (status.loadedAt !== this.status?.loadedAt) this.reconfigurations++;
      this.status = status;
      this.heard = true;
      onAnswer();
    });
    this.prepared = true;
  }

  tick(nowMs: number): void {
    this.servers.tick(nowMs);
    if (this.asking && nowMs - this.askedAtMs > TIMEOUT_MS) this.disconnect('it does not answer');
  }

  disconnect(reason: string): void {
    this.servers.dropAll(reason);
  }

  vet(_server: Server, accept: () => void): void {
    accept();
  }

  onServerReady(server: Server): void {
    this.server = server;
    this.refusal = undefined;
    this.prepared = this.anonymous = false;
    this.ask();
  }

  onServerRefused(_login: Settings, error: ErrorResponse): void {
    this.refusal = { user: this.servers.destination.user, error };
    this.onDown(error.message);
  }

  onServerGone(server: Server): void {
    this.server = undefined;
    this.asking = false;
    this.onDown(server.failure?.message ?? '');
  }

  private onDenied({ message }: ErrorResponse): void {
    const { user, database } = this.servers.destination;
    this.runtime.log.warn(
      { database, user, server: formatAddress(this.address), cause: message },
      'cannot tell which cluster a host belongs to, so as a replica it gets no reads',
    );
    this.anonymous = true;
    this.prepared = false;
    this.ask();
  }

  private askDefaults(server: Server): void {
    this.defaultsDueAtMs = this.askedAtMs + DEFAULTS_INTERVAL_MS;
    query(server, DEFAULTS_SQL, ({ rows }) => {
      const digest = rows[0]?.[0];
      if (server !== this.server || digest === this.defaultsDigest) return;
      this.defaultsDigest = digest;
      this.reconfigurations++;
    });
  }

  private connect(): void {
    const { servers, address } = this;
    if (servers.size > 0 || this.runtime.now() < this.reconnectAtMs) return;
    const { destination, credentials } = this.listener.login();
    servers.destination = { ...destination, address, connectQuery: undefined };
    servers.credentials = credentials;
    servers.add(PARAMETERS);
  }

  private onDown(cause: string): void {
    this.status = undefined;
    this.heard = true;
    this.run = {};
    this.lag = new Lag();
    this.askedAtMs = this.runtime.now();
    this.reconnectAtMs = this.askedAtMs + RECONNECT_DELAY_MS;
    this.listener.onDown(this, cause);
  }
}
