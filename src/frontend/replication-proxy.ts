import type { Channel } from '../io/channel.js';
import { Connection } from '../io/connection.js';
import type { Pool } from '../pool/pool.js';
import { groupKey } from '../pool/sharing/groups.js';
import type { Waiter } from '../pool/wait-queue.js';
import { WaitNode } from '../pool/wait-queue.js';
import type { Server, ServerUser } from '../server/server.js';
import { applicationOf } from '../session/application.js';
import { ANY_GENERATION } from '../session/generation.js';
import { NO_NEED } from '../session/history.js';
import { Settings } from '../session/settings.js';
import { PoolCell } from '../stats/counters.js';
import { writeBackendKeyData, writeParameterStatus, writeReadyForQuery } from '../wire/backend.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { HEADER_BYTES, Status, toText } from '../wire/protocol.js';
import type { Activity, ClientConnection, ClientInfo, ClientWork } from './client-connection.js';

/** A replication connection, or one to another pooler's console. It has a server of its own, which counts toward the pool, and nothing it says is read. */
export class ReplicationProxy extends Connection implements Waiter, ServerUser, ClientConnection {
  readonly transparent = true;
  readonly id: number;
  readonly session: Waiter['session'];
  readonly need = NO_NEED;
  readonly waitNode: WaitNode<Waiter> = new WaitNode<Waiter>(this);
  server: Server | undefined;
  private requestAtMs: number;
  private closed = false;

  /** `login` has all its start-up parameters, `replication` among them. */
  constructor(
    channel: Channel,
    private readonly info: ClientInfo,
    readonly pool: Pool,
    login: Settings,
  ) {
    super(channel);
    this.id = info.id;
    this.session = {
      login,
      startup: Settings.NONE,
      settings: Settings.NONE,
      traces: Settings.NONE,
      generation: ANY_GENERATION,
      wholePacket: false,
    };
    this.requestAtMs = pool.nowMs;
    this.out.meter = pool.meter;
    pool.clients++;
  }

  get clientId(): number {
    return this.id;
  }

  get group(): string {
    const name = toText(this.session.login.get('application_name') ?? '');
    return groupKey(this.info.user, applicationOf(name, this.pool.runtime.config));
  }

  start(early: Buffer): void {
    this.pool.acquire(this);
    if (early.length > 0) this.onData(early, early.length);
  }

  activity(): Activity {
    return {
      state: this.server === undefined ? 'waiting' : 'active',
      requestAtMs: this.requestAtMs,
      waitingFor: this.server === undefined ? 'a server' : '',
      waitingSinceMs: this.waitNode.queued ? this.waitNode.sinceMs : undefined,
      serverId: this.server?.id,
      applicationName: toText(this.session.login.get('application_name') ?? ''),
    };
  }

  work(): ClientWork {
    const { server, waitNode } = this;
    return {
      state: server === undefined ? 'waiting' : 'active',
      sinceMs: server?.openedAtMs ?? waitNode.sinceMs,
      transactionSinceMs: Number.NaN,
      server,
      statement: () => undefined,
    };
  }

  cancel(done: () => void): void {
    if (this.server === undefined) done();
    else this.pool.servers.cancel(this.server, done);
  }

  close(reason: string, error?: ErrorResponse): void {
    if (this.closed) return;
    const { server, pool } = this;
    this.closed = true;
    this.framer.stop();
    if (!server?.midMessage) error?.write(this.out);
    this.out.flush();
    this.channel.end();
    pool.withdraw(this);
    pool.clients--;
    server?.detach();
    server?.close('client left', 'its replication connection has ended');
    this.regulate();
    this.info.onClosed(reason, error);
  }

  onGranted(server: Server): void {
    this.server = server;
    this.pool.meter.add(PoolCell.Logins);
    server.attach(this, this);
    for (const [name, value] of server.reported) writeParameterStatus(this.out, name, value);
    writeBackendKeyData(this.out, this.info.cancelKey);
    writeReadyForQuery(this.out, Status.Idle);
    this.resume();
  }

  onRefused(error: ErrorResponse): void {
    this.close(error.message, error);
  }

  gather(): number {
    return HEADER_BYTES;
  }

  onMessage(frame: Frame): boolean {
    this.onRest(frame);
    return this.server !== undefined;
  }

  onRest({ bytes, start, end }: Frame): void {
    if (this.server === undefined) return;
    this.requestAtMs = this.pool.nowMs;
    this.pool.meter.add(PoolCell.BytesReceived, end - start);
    this.server.out.forward(bytes, start, end);
  }

  onEnd(): void {
    this.close('it closed the connection');
  }

  onClose(error: Error | undefined): void {
    this.close(error?.message ?? 'it closed the connection');
  }

  /** Whatever the server had to say has been passed on. */
  onLost(error: ErrorResponse): void {
    this.close(`its server has gone: ${error.message}`);
  }

  /** A stream never ends by itself, so there is nothing to wait for. */
  onTick(): void {
    if (this.server?.closeNeeded) this.close('its server is to be replaced', REPLACED);
  }

  protected onFault(error: unknown): void {
    const message = error instanceof Error ? error.message : String(error);
    this.close(message, ErrorResponse.of('FATAL', SqlState.ProtocolViolation, message));
  }
}

const REPLACED = ErrorResponse.of('FATAL', SqlState.AdminShutdown, 'the server connection is to be replaced');
