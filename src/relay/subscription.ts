/**
 * Lets a client LISTEN without keeping a server.
 *
 * While it has no statement running, the pool's hub listens for it. While it has, its channels are lent to its server as
 * well. So LISTEN, UNLISTEN, rollbacks and pg_listening_channels() are all PostgreSQL's own affair, wherever they occur.
 * When the server is idle again, the channels are read back, and the server is told to stop listening.
 *
 * Both hear a notification that comes meanwhile, and a new channel is heard only by the server until the hub has been
 * told. So the server sends a marker, which all who listen get at the same place in the one order that notifications
 * have. What came before it is taken from the server, and what comes after it from the hub.
 */

import type { Connection } from '../io/connection.js';
import { type ListenConnection, NO_CHANNELS, type Subscriber } from '../pool/listen/listen-connection.js';
import {
  listenTo,
  type Notification,
  readNotification,
  sizeOf,
  unlistenFrom,
  without,
} from '../pool/listen/notification.js';
import type { Pool } from '../pool/pool.js';
import type { OnAnswer } from '../server/internal-query.js';
import { ask } from '../server/own-transaction.js';
import type { Server } from '../server/server.js';
import type { Session } from '../session/session.js';
import { Effect } from '../sql/analysis.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import type { RelayState } from './state.js';

/** A client with more keeps its server, since all are lent for each of its transactions. */
export const MAX_SHARED_CHANNELS = 256;
/** What may wait for a client that is in a transaction, or does not read. */
const MAX_QUEUED_BYTES = 16 * 1024 * 1024;

const LIST_CHANNELS = 'SELECT pg_catalog.pg_listening_channels()';
/** Whoever notifies waits for a lock of the whole cluster, which the client has not asked to do. */
const NO_LOCK_TIMEOUT = `SELECT pg_catalog.set_config('lock_timeout', '0', true)`;
const TOO_MANY = ErrorResponse.of(
  'FATAL',
  SqlState.ProgramLimitExceeded,
  'too many notifications are waiting for this session',
);

/** The taking back of the channels, from when they have been read until the server is rid of them. */
interface Handover {
  /** The hub that sees the marker. */
  readonly hub: ListenConnection;
  /** Those that the hub is to have afterwards. */
  readonly channels: ReadonlySet<string>;
  /** Whether they cannot be shared after all, and so stay on the server. */
  readonly stays: boolean;
  readonly done: () => void;
  marker?: string;
  /** How many of the hub's, and of the server's, came before the marker. */
  hubCut?: number;
  serverCut?: number;
  answered?: boolean;
}

/** What a subscription needs of its client's relay. */
interface Listener extends Pick<RelayState, 'active' | 'phase'> {
  readonly client: Connection & { close(reason: string, error: ErrorResponse): void };
  readonly pool: Pool;
  readonly server: Server;
  readonly session: Session;
}

export class Subscription implements Subscriber {
  /** Whether the server that the client has is listening for it too. */
  lent = false;

  /** Whether the channels stayed on the server only because no hub could take them just then. */
  stranded = false;
  /** Whether the client's statement is held back until the server has taken the channels. */
  lending = false;
  private hub: ListenConnection | undefined;
  private channels = NO_CHANNELS;
  private fromHub: Notification[] = [];
  private fromServer: Notification[] = [];
  /** How many of the hub's came before the client's statement was sent, so that no UNLISTEN voids them. */
  private dueBefore = 0;
  /** Counted apart, since the two hear much the same. */
  private hubBytes = 0;
  private serverBytes = 0;
  private handover: Handover | undefined;
  /** Set if the hub went during a transaction, which may end first. It is `due` once the client is told of that end. */
  private loss: { readonly error: ErrorResponse; due: boolean } | undefined;

  constructor(private readonly link: Listener) {}

  private get busy(): boolean {
    return this.link.phase === 'unlistening';
  }

  get listening(): boolean {
    return this.channels.size > 0;
  }

  /** Sends what must precede the client's next transaction. Returns whether there was any. */
  lend(): boolean {
    if (this.lent || !this.listening) return false;
    this.lent = this.lending = true;
    this.link.server.replied = false;
    this.ask([...this.channels].map(listenTo), () => {
      this.dueBefore = this.fromHub.length;
      this.lending = false;
    });
    return true;
  }

  /** To be called when the server is idle. Calls `done` when it listens no more, or has the client's channels for good. */
  takeBack(done: () => void): void {
    this.ask([LIST_CHANNELS], ({ rows }) => {
      if (this.loss !== undefined) return this.giveUp(done);
      const { pool, server } = this.link;
      const channels = new Set(rows.map(([name]) => name ?? ''));
      const shareable = channels.size > 0 && channels.size <= MAX_SHARED_CHANNELS;
      const next = shareable ? pool.listenConnections.open(server) : undefined;
      const hub = this.hub ?? next;
      const stays = channels.size > 0 && (next === undefined || next !== hub);
      this.stranded = shareable && stays;
      if (hub === undefined) return this.finish(stays, done);
      const known = !stays && [...channels].every((channel) => this.channels.has(channel));
      this.hub = hub;
      this.handover = { hub, channels: stays ? NO_CHANNELS : channels, stays, done };
      if (known && this.fromServer.length === 0) this.skipMarker(this.handover);
      else
        hub.subscribe(this, new Set([...this.channels, ...this.handover.channels]), () => this.sendMarker());
    });
  }

  /** Returns false for one that is to go straight to the client. */
  onServerNotification(frame: Frame): boolean {
    const { handover } = this;
    if (!this.lent && !this.busy) return false;
    const notification = readNotification(frame);
    if (notification.channel === handover?.hub.channel) {
      if (notification.payload !== handover.marker) return true;
      handover.serverCut = this.fromServer.length;
      this.conclude();
    } else if (!this.precedesStatement(notification)) {
      this.serverBytes += sizeOf(notification);
      this.keep(this.fromServer, notification, this.serverBytes);
    }
    return true;
  }

  onNotification(notification: Notification): void {
    const { handover } = this;
    if (!(handover?.hubCut === undefined ? this.channels : handover.channels).has(notification.channel))
      return;
    this.hubBytes += sizeOf(notification);
    this.keep(this.fromHub, notification, this.hubBytes);
    this.deliver();
  }

  onListenConnectionLost(error: ErrorResponse): void {
    const { handover } = this;
    this.hub = this.handover = undefined;
    // A client that has relied on the hub for nothing yet just keeps its server.
    this.stranded = !this.listening && handover !== undefined && handover.marker === undefined;
    if (this.stranded && handover !== undefined) this.finish(true, handover.done);
    else if (!this.lent && !this.busy) this.link.client.close(error.message, error);
    else {
      this.loss = { error, due: false };
      if (handover !== undefined) this.giveUp(handover.done);
    }
  }

  /** Passes on what has come, if the client is between transactions. */
  deliver(): void {
    const { client, active } = this.link;
    const { loss } = this;
    if (loss?.due) client.close(loss.error.message, loss.error);
    if (loss !== undefined || this.fromHub.length === 0 || this.lent || this.busy || client.out.backedUp)
      return;
    if (active || client.partner === undefined) this.write();
  }

  /** The client has left. */
  close(): void {
    if (this.handover?.marker !== undefined) this.hub?.forgetMarker(this.handover.marker);
    this.hub?.leave(this);
    this.hub = this.handover = undefined;
    this.channels = NO_CHANNELS;
    this.fromHub = [];
  }

  /**
   * These are left to the hub. The statement may stop the server listening, and what is taken from the server must
   * run up to the marker without a gap.
   */
  private precedesStatement({ channel }: Notification): boolean {
    return !this.link.server.replied && this.fromServer.length === 0 && this.channels.has(channel);
  }

  /** The hub has had all that the server has, and will have whatever the server gets from now on. */
  private skipMarker(handover: Handover): void {
    Object.assign(handover, { hubCut: this.fromHub.length, serverCut: 0, answered: true });
    this.conclude();
  }

  private sendMarker(): void {
    const { handover } = this;
    if (handover === undefined) return;
    const { hub } = handover;
    const marker = hub.expectMarker(() => {
      handover.hubCut = this.fromHub.length;
      this.conclude();
    });
    handover.marker = marker;
    this.ask([NO_LOCK_TIMEOUT, listenTo(hub.channel), `NOTIFY ${hub.channel}, '${marker}'`], () => {
      hub.onMarkerSent(marker);
      handover.answered = true;
      this.conclude();
    });
  }

  /** To be called whenever the marker may have been seen on both sides. */
  private conclude(): void {
    const { handover } = this;
    if (!handover?.answered || handover.hubCut === undefined || handover.serverCut === undefined) return;
    const { hub, channels, stays, hubCut, serverCut } = handover;
    handover.answered = false;
    this.ask([stays ? unlistenFrom(hub.channel) : 'UNLISTEN *'], () => {
      if (this.loss !== undefined) return;
      const heard = this.fromServer.slice(0, serverCut);
      const earlier = without(this.fromHub.slice(0, hubCut), heard).filter(
        ({ channel }, at) => stays || at < this.dueBefore || channels.has(channel),
      );
      this.fromHub = [...earlier, ...heard, ...this.fromHub.slice(hubCut)];
      this.fromServer = stays ? this.fromServer.slice(serverCut) : [];
      this.channels = channels;
      if (channels.size > 0) hub.subscribe(this, channels);
      else hub.leave(this);
      if (channels.size === 0) this.hub = undefined;
      this.finish(stays, handover.done);
    });
  }

  /** Without a marker, there is no telling which of the server's notifications the hub had too. */
  private giveUp(done: () => void): void {
    this.ask(['UNLISTEN *'], () => {
      this.fromServer = [];
      this.finish(false, done);
    });
  }

  private finish(stays: boolean, done: () => void): void {
    const { session } = this.link;
    session.held = stays ? session.held | Effect.Listen : session.held & ~Effect.Listen;
    session.dirty.clear(Effect.Listen);
    this.fromHub = this.fromHub.concat(this.fromServer.splice(0));
    this.handover = undefined;
    this.lent = false;
    done();
  }

  /** For just before a ReadyForQuery that says idle, where a server would send them. */
  write(): void {
    const { client, pool, session } = this.link;
    if (this.fromHub.length > 0) pool.router.onCommitSeen(session);
    for (const { bytes } of this.fromHub.splice(0)) client.out.bytes(bytes);
    this.hubBytes = this.serverBytes = this.dueBefore = 0;
    if (this.loss !== undefined) this.loss.due = true;
  }

  private keep(queue: Notification[], notification: Notification, queuedBytes: number): void {
    if (queuedBytes > MAX_QUEUED_BYTES) this.link.client.close(TOO_MANY.message, TOO_MANY);
    else queue.push(notification);
  }

  /** If it fails, the client could go deaf without knowing. */
  private ask(statements: readonly string[], onAnswer: OnAnswer): void {
    const { link } = this;
    ask(link.server, statements, (answer) => {
      if (!link.active) return;
      if (answer.error === undefined) onAnswer(answer);
      else link.client.close('its channels could not be listened to', answer.error.asFatal());
    });
  }
}
