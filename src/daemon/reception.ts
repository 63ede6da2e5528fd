import { randomBytes, timingSafeEqual } from 'node:crypto';
import type { Config } from '../config/config.js';
import { Client } from '../pool/client.js';
import type { Channel, Host } from '../pool/host.js';
import type { Pools } from '../pool/pools.js';
import { Session } from '../session/session.js';
import { startupSettings } from '../session/startup-settings.js';
import { ErrorResponse, Refusal, SqlState } from '../wire/error-response.js';
import { type Arrival, Handshake, HungUp } from './handshake.js';

/** Beyond max_client_conn, so that cancel requests and refusals get through. The oldest makes way. */
const SPARE_HANDSHAKES = 1_000;

/** Takes in new connections, and knows every client that has logged in. */
export class Reception {
  private readonly handshakes = new Set<Handshake>();
  /** By the process id in their cancel keys. */
  private readonly clients = new Map<number, Client>();
  private lastClientId = 0;

  constructor(
    private readonly host: Host,
    private readonly config: Config,
    private readonly pools: Pools,
  ) {}

  async receive(channel: Channel, from: string): Promise<void> {
    const handshake = new Handshake(channel, this.config, this.host.now());
    const [oldest] = this.handshakes;
    if (oldest !== undefined && this.handshakes.size >= this.config.maxClientConn + SPARE_HANDSHAKES) {
      this.turnAway(oldest, new Refusal(SqlState.TooManyConnections, 'too many connections are logging in'));
    }
    this.handshakes.add(handshake);
    try {
      const arrival = await handshake.run(() => this.checkRoom());
      if (!this.handshakes.has(handshake)) return;
      if (arrival.kind === 'cancel') this.cancel(arrival.key, () => channel.destroy());
      else this.welcome(handshake, arrival, from);
      this.handshakes.delete(handshake);
    } catch (error) {
      this.turnAway(handshake, error, from);
    }
  }

  tick(nowMs: number): void {
    const { clientLoginTimeoutMs } = this.config;
    for (const handshake of this.handshakes) {
      if (clientLoginTimeoutMs === 0 || nowMs - handshake.startedAtMs < clientLoginTimeoutMs) break;
      this.turnAway(handshake, new Refusal(SqlState.ProtocolViolation, 'client_login_timeout'));
    }
  }

  closeAll(reason: string): void {
    const refusal = new Refusal(SqlState.AdminShutdown, reason);
    for (const handshake of this.handshakes) this.turnAway(handshake, refusal);
    // Those without a server go first, or they would be given the servers of the others.
    const clients = [...this.clients.values()].sort(
      (a, b) => Number(b.ticket.queued) - Number(a.ticket.queued),
    );
    for (const client of clients)
      client.close(reason, ErrorResponse.of('FATAL', SqlState.AdminShutdown, reason));
  }

  private checkRoom(): void {
    if (this.clients.size < this.config.maxClientConn) return;
    throw new Refusal(SqlState.TooManyConnections, 'no more connections allowed (max_client_conn)');
  }

  private welcome(handshake: Handshake, login: Extract<Arrival, { kind: 'login' }>, from: string): void {
    const { database, user } = login;
    this.checkRoom();
    const client = new Client(handshake.channel, {
      id: ++this.lastClientId,
      pool: this.pools.get(database, user, login.credentials),
      session: new Session(startupSettings(login.parameters)),
      cancelKey: this.newCancelKey(),
      onClosed: this.onClientClosed,
    });
    this.clients.set(client.cancelKey.readInt32BE(), client);
    this.host.log.debug({ client: client.id, database, user, from }, 'client connected');
    const { early, ended } = handshake.finish();
    client.start(early);
    if (ended) client.onEnd();
  }

  private readonly onClientClosed = (
    client: Client,
    reason: string,
    error: ErrorResponse | undefined,
  ): void => {
    this.clients.delete(client.cancelKey.readInt32BE());
    const level = error === undefined || error.code === SqlState.AdminShutdown ? 'debug' : 'warn';
    this.host.log[level]({ client: client.id, database: client.pool.spec.database, reason }, 'client closed');
  };

  private turnAway(handshake: Handshake, error: unknown, from?: string): void {
    if (!this.handshakes.delete(handshake)) return;
    const reason = handshake.refuse(error);
    this.host.log[error instanceof HungUp ? 'debug' : 'warn']({ from, reason }, 'login failed');
  }

  private cancel(key: Buffer, done: () => void): void {
    const client = key.length === 8 ? this.clients.get(key.readInt32BE()) : undefined;
    if (client !== undefined && timingSafeEqual(key, client.cancelKey)) client.cancel(done);
    else done();
  }

  /** A process id that is positive and too large to be a real one, and a secret. */
  private newCancelKey(): Buffer {
    for (;;) {
      const key = randomBytes(8);
      key.writeInt32BE((key.readInt32BE() & 0x7fffffff) | 0x40000000);
      if (!this.clients.has(key.readInt32BE())) return key;
    }
  }
}
