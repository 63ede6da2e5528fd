/**
 * Lets a client LISTEN without keeping a server.
 *
 * While it has no statement running, the pool's shared connection listens for it. While it has, its channels are lent to
 * its server as well. So LISTEN, UNLISTEN, rollbacks and pg_listening_channels() are all PostgreSQL's own affair, wherever
 * they occur. When the server is idle again, the channels are read back, and the server is told to stop listening.
 *
 * Both hear a notification that comes meanwhile, and a new channel is heard only by the server until the shared connection
 * has been told. So the server sends a marker, which all who listen get at the same place in the one order that
 * notifications have. What came before it is taken from the server, and what comes after it from the shared connection.
 *
 * A client that moves to another process changes from one shared connection to another at such a marker too.
 */

import type { Connection } from '../io/connection.js';
import {
  type ListenConnection,
  type MarkerAddress,
  NO_CHANNELS,
  NO_LOCK_TIMEOUT,
  type Subscriber,
} from '../pool/listen/listen-connection.js';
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
const TOO_MANY = ErrorResponse.of(
  'FATAL',
  SqlState.ProgramLimitExceeded,
  'too many notifications are waiting for this session',
);

/** The taking back of the channels, from when they have been read until the server is rid of them. */
interface TakeBack {
  /** The shared connection that sees the marker. */
  readonly shared: ListenConnection;
  /** Those that the shared connection is to have afterwards. */
  readonly channels: ReadonlySet<string>;
  /** Whether they cannot be shared after all, and so stay on the server. */
  readonly stays: boolean;
  readonly done: () => void;
  marker?: string;
  /** How many of the shared connection's, and of the server's, came before the marker. */
  sharedCut?: number;
  serverCut?: number;
  answered?: boolean;
}

export interface ListenerRecord {
  readonly channels: readonly string[];
  /** What the old process's shared connection is waiting to hear. */
  readonly marker: MarkerAddress;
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

  /** Whether the channels stayed on the server only because no shared connection could take them just then. */
  stranded = false;
  /** Whether the client's statement is held back until the server has taken the channels. */
  lending = false;
  private shared: ListenConnection | undefined;
  private channels = NO_CHANNELS;
  private fromShared: Notification[] = [];
  private fromServer: Notification[] = [];
  /** How many of the shared connection's came before the client's statement was sent, so that no UNLISTEN voids them. */
  private dueBefore = 0;
  /** Counted apart, since the two hear much the same. */
  private sharedBytes = 0;
  private serverBytes = 0;
  private takingBack: TakeBack | undefined;
  /** Set if the shared connection went during a transaction. It is `due` once the client is told that this has ended. */
  private loss: { readonly error: ErrorResponse; due: boolean } | undefined;

  /** Set while its client moves between processes. One that is arriving is not closed for a loss, but stays where it was. */
  private awaited:
    | { readonly marker: string; readonly onLost: ((error: Error) => void) | undefined }
    | undefined;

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
      this.dueBefore = this.fromShared.length;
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
      const shared = this.shared ?? next;
      const stays = channels.size > 0 && (next === undefined || next !== shared);
      this.stranded = shareable && stays;
      if (shared === undefined) return this.finish(stays, done);
      const known = !stays && [...channels].every((channel) => this.channels.has(channel));
      this.shared = shared;
      this.takingBack = { shared, channels: stays ? NO_CHANNELS : channels, stays, done };
      if (known && this.fromServer.length === 0) this.skipMarker(this.takingBack);
      else
        shared.subscribe(this, new Set([...this.channels, ...this.takingBack.channels]), () =>
          this.sendMarker(),
        );
    });
  }

  /** For a client that is departing. `beforeMarker` gives the notifications that the other process will not have. */
  suspend(): { readonly record: ListenerRecord; readonly beforeMarker: Promise<Buffer> } | undefined {
    const { shared } = this;
    if (shared === undefined || !this.listening) return undefined;
    let payload = '';
    const beforeMarker = new Promise<Buffer>((resolve) => {
      payload = shared.expectMarker(() => resolve(Buffer.concat(this.fromShared.map(({ bytes }) => bytes))));
    });
    this.stopAwaiting();
    this.awaited = { marker: payload, onLost: undefined };
    return {
      record: { channels: [...this.channels], marker: { channel: shared.channel, payload } },
      beforeMarker,
    };
  }

  /** For a client that is arriving. Resolves when all that comes from now on is what the old process will not have. */
  takeOver(shared: ListenConnection, { channels, marker: theirs }: ListenerRecord): Promise<void> {
    return new Promise((resolve, onLost) => {
      const marker = shared.expectMarker(() => {
        this.awaited = undefined;
        this.channels = new Set(channels);
        resolve();
      });
      this.shared = shared;
      this.awaited = { marker, onLost };
      shared.subscribe(this, new Set(channels), () => shared.sendMarkers(marker, theirs));
    });
  }

  /** Returns false for one that is to go straight to the client. */
  onServerNotification(frame: Frame): boolean {
    const { takingBack } = this;
    if (!this.lent && !this.busy) return false;
    const notification = readNotification(frame);
    if (notification.channel === takingBack?.shared.channel) {
      if (notification.payload !== takingBack.marker) return true;
      takingBack.serverCut = this.fromServer.length;
      this.conclude();
    } else if (!this.precedesStatement(notification)) {
      this.serverBytes += sizeOf(notification);
      this.keep(this.fromServer, notification, this.serverBytes);
    }
    return true;
  }

  onNotification(notification: Notification): void {
    const { takingBack } = this;
    if (
      !(takingBack?.sharedCut === undefined ? this.channels : takingBack.channels).has(notification.channel)
    )
      return;
    this.sharedBytes += sizeOf(notification);
    this.keep(this.fromShared, notification, this.sharedBytes);
    this.deliver();
  }

  onListenConnectionLost(error: ErrorResponse): void {
    const { takingBack, awaited } = this;
    this.shared = this.takingBack = undefined;
    if (awaited?.onLost !== undefined) {
      awaited.onLost(new Error(error.message));
      return;
    }
    // A client that has relied on the shared connection for nothing yet just keeps its server.
    this.stranded = !this.listening && takingBack !== undefined && takingBack.marker === undefined;
    if (this.stranded && takingBack !== undefined) this.finish(true, takingBack.done);
    else if (!this.lent && !this.busy) this.link.client.close(error.message, error);
    else {
      this.loss = { error, due: false };
      if (takingBack !== undefined) this.giveUp(takingBack.done);
    }
  }

  /** Passes on what has come, if the client is between transactions. */
  deliver(): void {
    const { client, active } = this.link;
    const { loss } = this;
    if (client.transit !== undefined) return;
    if (loss?.due) client.close(loss.error.message, loss.error);
    if (loss !== undefined || this.fromShared.length === 0 || this.lent || this.busy || client.out.backedUp)
      return;
    if (active || client.partner === undefined) this.write();
  }

  /** The client has left. */
  close(): void {
    if (this.takingBack?.marker !== undefined) this.shared?.forgetMarker(this.takingBack.marker);
    this.awaited?.onLost?.(new Error('it has left'));
    this.stopAwaiting();
    this.shared?.leave(this);
    this.shared = this.takingBack = undefined;
    this.channels = NO_CHANNELS;
    this.fromShared = [];
  }

  /**
   * These are left to the shared connection. The statement may stop the server listening, and what is taken
   * from the server must run up to the marker without a gap.
   */
  private precedesStatement({ channel }: Notification): boolean {
    return !this.link.server.replied && this.fromServer.length === 0 && this.channels.has(channel);
  }

  private stopAwaiting(): void {
    if (this.awaited !== undefined) this.shared?.forgetMarker(this.awaited.marker);
    this.awaited = undefined;
  }

  /** The shared connection has had all that the server has, and will have whatever the server gets from now on. */
  private skipMarker(takingBack: TakeBack): void {
    Object.assign(takingBack, { sharedCut: this.fromShared.length, serverCut: 0, answered: true });
    this.conclude();
  }

  private sendMarker(): void {
    const { takingBack } = this;
    if (takingBack === undefined) return;
    const { shared } = takingBack;
    const marker = shared.expectMarker(() => {
      takingBack.sharedCut = this.fromShared.length;
      this.conclude();
    });
    takingBack.marker = marker;
    this.ask([NO_LOCK_TIMEOUT, listenTo(shared.channel), `NOTIFY ${shared.channel}, '${marker}'`], () => {
      shared.onMarkerSent(marker);
      takingBack.answered = true;
      this.conclude();
    });
  }

  /** To be called whenever the marker may have been seen on both sides. */
  private conclude(): void {
    const { takingBack } = this;
    if (!takingBack?.answered || takingBack.sharedCut === undefined || takingBack.serverCut === undefined)
      return;
    const { shared, channels, stays, sharedCut, serverCut } = takingBack;
    takingBack.answered = false;
    this.ask([stays ? unlistenFrom(shared.channel) : 'UNLISTEN *'], () => {
      if (this.loss !== undefined) return;
      const heard = this.fromServer.slice(0, serverCut);
      const earlier = without(this.fromShared.slice(0, sharedCut), heard).filter(
        ({ channel }, at) => stays || at < this.dueBefore || channels.has(channel),
      );
      this.fromShared = [...earlier, ...heard, ...this.fromShared.slice(sharedCut)];
      this.fromServer = stays ? this.fromServer.slice(serverCut) : [];
      this.channels = channels;
      if (channels.size > 0) shared.subscribe(this, channels);
      else shared.leave(this);
      if (channels.size === 0) this.shared = undefined;
      this.finish(stays, takingBack.done);
    });
  }

  /** Without a marker, there is no telling which of the server's notifications the shared connection had too. */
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
    this.fromShared = this.fromShared.concat(this.fromServer.splice(0));
    this.takingBack = undefined;
    this.lent = false;
    done();
  }

  /** For just before a ReadyForQuery that says idle, where a server would send them. */
  write(): void {
    const { client, pool, session } = this.link;
    if (this.fromShared.length > 0) pool.router.onCommitSeen(session);
    for (const { bytes } of this.fromShared.splice(0)) client.out.bytes(bytes);
    this.sharedBytes = this.serverBytes = this.dueBefore = 0;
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
