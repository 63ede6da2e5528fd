import { randomUUID } from 'node:crypto';
import { askByQuery } from '../../server/own-transaction.js';
import type { Server, ServerUser } from '../../server/server.js';
import { ServerSet, type ServerSetListener } from '../../server/server-set.js';
import { Settings } from '../../session/settings.js';
import { ErrorResponse, SqlState } from '../../wire/error-response.js';
import type { Frame } from '../../wire/frame.js';
import { ConnectionLimits } from '../connection-limits.js';
import type { PoolCore } from '../pool-core.js';
import { listenTo, type Notification, readNotification, unlistenFrom } from './notification.js';

/** A connection that has nothing to say is asked this often, for no one would notice if it were cut. */
const PING_INTERVAL_MS = 5_000;
/** For any answer, and for a marker. */
const TIMEOUT_MS = 15_000;
/** It stays this long after it was last wanted. */
const LINGER_MS = 1_000;
/** It is not tried again for this long after it could not be opened. */
const RETRY_MS = 5_000;
/** Above that of any client that waits, since every listener keeps a server until this is open. */
const URGENCY = 2 ** 30;

/** Whoever notifies waits for a lock of the whole cluster, which no client has asked to do. */
export const NO_LOCK_TIMEOUT = `SELECT pg_catalog.set_config('lock_timeout', '0', true)`;

/** A marker that another connection expects. The pooler has made both parts, so neither needs quoting. */
export interface MarkerAddress {
  readonly channel: string;
  readonly payload: string;
}

export interface Subscriber {
  onNotification(notification: Notification): void;
  /** It is a subscriber no more. */
  onListenConnectionLost(error: ErrorResponse): void;
}

interface Marker {
  /** When it was committed. This connection is not to blame for how long that takes. */
  sinceMs: number;
  readonly onSeen: () => void;
}

/** The one connection on which a pool listens for all its clients of one encoding. It is not part of the pool's size. */
export class ListenConnection implements ServerSetListener, ServerUser {
  /** The channel of markers. */
  readonly channel = `pgtether_${randomUUID().replaceAll('-', '')}`;
  readonly servers: ServerSet;
  private readonly connectionLimits: ConnectionLimits;
  private readonly subscribers = new Map<Subscriber, ReadonlySet<string>>();
  private readonly byChannel = new Map<string, Set<Subscriber>>();
  private readonly markers = new Map<string, Marker>();
  /** What is to be done once there is a connection. */
  private readonly backlog: (() => void)[] = [];
  private server: Server | undefined;
  private heardAtMs = 0;
  private wantedAtMs = 0;
  private failedAtMs = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly pool: PoolCore,
    private readonly encoding: string,
  ) {
    this.servers = new ServerSet(pool.runtime, pool.servers.destination, this, { sessionFacts: 'probe' });
    this.connectionLimits = new ConnectionLimits(pool.sharedLimits, pool.spec, 'listen');
  }

  /** Whether it can be forgotten. */
  get spent(): boolean {
    return this.servers.size === 0 && !this.wanted && !this.resting;
  }

  get connected(): boolean {
    return this.server !== undefined;
  }

  private get wanted(): boolean {
    return this.pool.nowMs - this.wantedAtMs <= LINGER_MS;
  }

  private get resting(): boolean {
    return this.pool.nowMs - this.failedAtMs <= RETRY_MS;
  }

  /**
   * Returns whether it has a connection, or one on its way. Under a cap that is reached, it claims the next place.
   * Only a client that has a server may ask, so that these connections can never fill a cap by themselves.
   */
  open(): boolean {
    const { servers, pool, connectionLimits } = this;
    this.wantedAtMs = pool.nowMs;
    if (servers.size > 0) return servers.closingCount === 0;
    if (this.resting) return false;
    if (!connectionLimits.take(Number.POSITIVE_INFINITY, URGENCY)) {
      if (connectionLimits.claim(URGENCY)) pool.runtime.wakeWorkers();
      return false;
    }
    servers.destination = { ...pool.servers.destination, connectQuery: undefined };
    servers.credentials = pool.servers.credentials;
    servers.add(
      Settings.of([
        ['application_name', 'pgtether listener'],
        ['client_encoding', this.encoding],
        ['idle_session_timeout', '0'],
        ['statement_timeout', '0'],
      ]),
    );
    this.onRoom();
    return true;
  }

  /** Gives a subscriber exactly these channels. `done` is called once all are heard, unless the connection is lost first. */
  subscribe(subscriber: Subscriber, channels: ReadonlySet<string>, done?: () => void): void {
    const before = this.subscribers.get(subscriber) ?? NO_CHANNELS;
    const fresh = [...channels].filter((channel) => !this.byChannel.has(channel));
    const dropped = [...before].filter(
      (channel) => !channels.has(channel) && this.remove(subscriber, channel),
    );
    for (const channel of channels)
      this.byChannel.set(channel, (this.byChannel.get(channel) ?? new Set()).add(subscriber));
    this.subscribers.set(subscriber, channels);
    // Even with nothing to add, an earlier LISTEN may be on its way.
    if (fresh.length + dropped.length > 0 || done !== undefined)
      this.send([...fresh.map(listenTo), ...dropped.map(unlistenFrom)].join(';'), done);
  }

  leave(subscriber: Subscriber): void {
    if (!this.subscribers.has(subscriber)) return;
    this.subscribe(subscriber, NO_CHANNELS);
    this.subscribers.delete(subscriber);
  }

  /** Returns the payload of a notification on `channel`, at whose place among all others `onSeen` is called. */
  expectMarker(onSeen: () => void): string {
    const payload = randomUUID();
    this.markers.set(payload, { sinceMs: Number.POSITIVE_INFINITY, onSeen });
    return payload;
  }

  onMarkerSent(payload: string): void {
    const marker = this.markers.get(payload);
    if (marker !== undefined) marker.sinceMs = this.pool.nowMs;
  }

  /** Sends one of its own and another connection's in one transaction, so that no notification comes between them. */
  sendMarkers(own: string, other: MarkerAddress): void {
    const both = [{ channel: this.channel, payload: own }, other];
    const statements = both.map(({ channel, payload }) => `NOTIFY ${channel}, '${payload}'`);
    this.send([NO_LOCK_TIMEOUT, ...statements].join(';'), () => this.onMarkerSent(own));
  }

  forgetMarker(payload: string): void {
    this.markers.delete(payload);
  }

  tick(nowMs: number): void {
    if (this.subscribers.size > 0) this.wantedAtMs = nowMs;
    this.servers.tick(nowMs);
  }

  dispose(): void {
    this.connectionLimits.close();
  }

  vet(server: Server, accept: () => void): void {
    this.pool.vet(server, accept);
  }

  onServerReady(server: Server): void {
    this.server = server;
    server.home = this.pool;
    server.attach(this);
    this.send(listenTo(this.channel));
    for (const action of this.backlog.splice(0)) action();
  }

  onServerRefused(_login: Settings, error: ErrorResponse): void {
    this.failedAtMs = this.pool.nowMs;
    this.pool.runtime.log.warn(
      { ...this.servers.logFields(), cause: error.message },
      'could not open a connection to listen on',
    );
    this.onLost(error);
  }

  onServerGone(): void {
    this.onRoom();
  }

  onRoom(): void {
    this.connectionLimits.settle(this.servers.size, this.servers.closingCount);
  }

  onNotification(frame: Frame): boolean {
    const notification = readNotification(frame);
    if (notification.channel !== this.channel) {
      for (const subscriber of this.byChannel.get(notification.channel) ?? [])
        subscriber.onNotification(notification);
      return true;
    }
    const marker = this.markers.get(notification.payload);
    this.markers.delete(notification.payload);
    marker?.onSeen();
    return true;
  }

  onProgress(): void {
    this.heardAtMs = this.pool.nowMs;
  }

  onTick(nowMs: number): void {
    const server = this.server as Server;
    if (!this.wanted) {
      this.server = undefined;
      server.detach();
      server.close('unneeded', 'no client listens');
    } else if (server.closeNeeded) server.close('stale');
    else if ([...this.markers.values()].some(({ sinceMs }) => nowMs - sinceMs > TIMEOUT_MS))
      server.close('timeout', 'it does not hear what the pool sends');
    else if (!server.pending.empty && nowMs - this.heardAtMs > TIMEOUT_MS) server.close('timeout');
    else if (server.pending.empty && nowMs - this.heardAtMs > PING_INTERVAL_MS) this.send('');
  }

  /** Its listeners are disconnected, rather than left deaf. */
  onLost(cause: ErrorResponse): void {
    const subscribers = [...this.subscribers.keys()];
    const message = `the connection on which the pooler listened for this session was lost: ${cause.message}`;
    this.server = undefined;
    this.backlog.length = 0;
    for (const collection of [this.subscribers, this.byChannel, this.markers]) collection.clear();
    for (const subscriber of subscribers)
      subscriber.onListenConnectionLost(ErrorResponse.of('FATAL', SqlState.ConnectionFailure, message));
  }

  private send(sql: string, done?: () => void): void {
    const { server } = this;
    if (server === undefined) {
      this.backlog.push(() => this.send(sql, done));
      return;
    }
    if (server.pending.empty) this.heardAtMs = this.pool.nowMs;
    askByQuery(server, sql, ({ error }) =>
      error === undefined ? done?.() : server.close('error', error.message),
    );
  }

  /** Returns whether that was the channel's last subscriber. */
  private remove(subscriber: Subscriber, channel: string): boolean {
    const subscribers = this.byChannel.get(channel);
    return (
      subscribers?.delete(subscriber) === true && subscribers.size === 0 && this.byChannel.delete(channel)
    );
  }
}

export const NO_CHANNELS: ReadonlySet<string> = new Set();
