/**
 * Moves one worker's clients to the leader.
 *
 * A busy client is caught as it begins a transaction, and a silent one by the next tick. From then on its messages are held,
 * and they travel with it. If anything fails before it is let go, it carries on here as if nothing had happened.
 */

import { setTimeout as delay } from 'node:timers/promises';
import { ConsoleSession } from '../../admin/console/session.js';
import { isSource } from '../../auth/password-source.js';
import { formatAddress } from '../../config/config.js';
import { Client } from '../../frontend/client.js';
import type { Runtime } from '../../io/runtime.js';
import { needsOwnServers } from '../../pool/login/earlier-clients.js';
import type { PlaceHolder } from '../../pool/shared-limit.js';
import { recordSession } from '../../session/session-record.js';
import { ErrorResponse } from '../../wire/error-response.js';
import type { ClientRegistry, Entry } from '../login/client-registry.js';
import type { NetChannel } from '../net/net-channel.js';
import { transportOf } from '../net/transports.js';
import type { SupervisorService } from '../services.js';
import { within } from '../within.js';
import { relayBytes } from './byte-relay.js';
import type { ClientRecord, PooledRecord } from './client-record.js';
import { encode } from './encoding.js';
import type { ClientTaker } from './protocol.js';

/** Of one worker. More would only make each wait longer. */
const MAX_MOVES = 32;
/** No one waits for these, and they must leave the new process the time to open its servers. */
const MAX_SILENT_MOVES = 2;
/** A client whose move takes longer carries on here. */
const MOVE_TIMEOUT_MS = 2_000;
/** One that could not move is tried again after this long, and then after twice as long each time. */
const FIRST_RETRY_MS = 100;
const LAST_RETRY_MS = 60_000;
/** How many socket pairs are made at once. */
const MAX_SPARE_PAIRS = 256;

type Movable = Client | ConsoleSession;
type Pair = [near: NetChannel, far: NetChannel];

export class Departures {
  /** Those that the leader counts as its own. */
  readonly offered = new Set<Entry>();
  /** Both are as of the last tick. */
  movable = 0;
  stillNeeded: ReadonlySet<PlaceHolder> = new Set();
  moves = 0;
  relays = 0;
  private active = false;
  /** Those whose messages are being held go first. */
  private readonly held = new Set<Entry>();
  private readonly silent = new Set<Entry>();
  private readonly retries = new WeakMap<Entry, { readonly atMs: number; readonly afterMs: number }>();
  private readonly pairs: Pair[] = [];
  private makingPairs = false;

  /** `signalling` says whether a statement that acts on other sessions is under way, and so needs them to stay put. */
  constructor(
    private readonly runtime: Runtime,
    private readonly registry: ClientRegistry,
    private readonly leader: ClientTaker<number>,
    private readonly socketPairs: SupervisorService['socketPairs'],
    private readonly signalling: () => boolean,
  ) {}

  /** Lets those with TLS go with the others. While they stay, they keep servers that the new process needs. */
  async prepare(): Promise<void> {
    const encrypted = [...this.registry].filter(needsRelay).length;
    if (encrypted > 0) await this.makePairs(encrypted);
  }

  setActive(active: boolean): void {
    this.active = active;
    if (active) return;
    for (const { connection } of this.held) (connection as Movable).endTransit();
    for (const set of [this.held, this.silent]) set.clear();
  }

  /** It can be made active again. */
  close(): void {
    this.active = false;
    for (const channel of this.pairs.splice(0).flat()) channel.destroy();
  }

  tick(): void {
    if (!this.active) return;
    const stillNeeded = new Set<PlaceHolder>();
    let [movable, encrypted] = [0, 0];
    for (const entry of this.registry) {
      const { connection } = entry;
      if (!(connection instanceof Client || connection instanceof ConsoleSession)) continue;
      if (connection instanceof Client) {
        connection.onBetweenTransactions ??= () => this.hold(entry);
        const stays = this.retries.has(entry) || needsOwnServers(connection.pool, connection.session);
        const pinned =
          connection.server !== undefined && (connection.pins?.length || connection.pool.mode === 'session');
        if (stays && !pinned) stillNeeded.add(connection.pool.connectionLimits);
        if (!stays && !pinned) movable++;
      }
      if (needsRelay(entry) && connection.transit === undefined) encrypted++;
      if (connection.input.held) this.hold(entry);
      else if (this.mayMove(entry)) this.silent.add(entry);
    }
    [this.movable, this.stillNeeded] = [movable, stillNeeded];
    if (this.pairs.length < Math.min(encrypted, MAX_SPARE_PAIRS / 2)) void this.makePairs(encrypted);
    this.proceed();
  }

  private mayMove(entry: Entry): boolean {
    const connection = entry.connection as Movable;
    if (!this.active || connection.transit !== undefined || !connection.canMove) return false;
    if (this.signalling() || this.runtime.now() < (this.retries.get(entry)?.atMs ?? 0)) return false;
    if (needsRelay(entry) && this.pairs.length <= this.held.size) return false;
    return !(connection instanceof Client && needsOwnServers(connection.pool, connection.session));
  }

  private hold(entry: Entry): void {
    if (!this.mayMove(entry)) return;
    (entry.connection as Movable).beginTransit('departing');
    // The message that it is sending has yet to be put aside.
    if (this.held.add(entry).size === 1) setImmediate(() => this.proceed());
  }

  private proceed(): void {
    for (const queue of [this.held, this.silent]) {
      for (const entry of queue) {
        if (this.moves >= (queue === this.held ? MAX_MOVES : MAX_SILENT_MOVES)) return;
        queue.delete(entry);
        if (queue === this.silent && !this.mayMove(entry)) continue;
        void this.move(entry, entry.connection as Movable);
      }
    }
  }

  private async move(entry: Entry, connection: Movable): Promise<void> {
    const pid = entry.cancelKey.readInt32BE();
    const pair = needsRelay(entry) ? this.pairs.pop() : undefined;
    const abort = new AbortController();
    this.moves++;
    connection.beginTransit('departing');
    try {
      const output = await within(MOVE_TIMEOUT_MS, this.offer(entry, connection, pair, abort.signal));
      if (!connection.canMove || this.signalling()) throw new Error('it was disturbed');
      await this.letGo(pid, connection, output, pair);
    } catch (error) {
      abort.abort();
      if (this.offered.has(entry)) this.leader.settle(pid).catch(() => {});
      pair?.[0].destroy();
      this.putOff(entry, (error as Error).message);
      connection.endTransit();
    }
    pair?.[1].destroy();
    this.offered.delete(entry);
    this.moves--;
    this.proceed();
  }

  /** Resolves with the bytes that the client is still owed. */
  private async offer(
    entry: Entry,
    connection: Movable,
    pair: Pair | undefined,
    signal: AbortSignal,
  ): Promise<Buffer> {
    const { id, database, user, toConsole, from, cancelKey, connectedAtMs } = entry;
    const { runtime } = this;
    const channel = connection.channel as NetChannel;
    const client = connection instanceof Client ? connection : undefined;
    const unsaved = client?.session.usedSequences?.unsaved ?? [];
    for (const values of [...unsaved]) values.request();
    while (unsaved.length > 0) await delay(1, undefined, { signal });

    connection.out.flush();
    const socket = connection.canMove ? (pair?.[1] ?? channel).lend() : undefined;
    if (socket === undefined) throw new Error('its connection is not at rest');
    const listener = client?.relay.subscription?.suspend();
    const record: ClientRecord = {
      id,
      from,
      owner: entry.owner === true,
      ageMs: runtime.now() - connectedAtMs,
      cancelKey,
      connection: channel.describe(),
      relayedBy: pair === undefined ? entry.relayedBy : process.pid,
      state: connection instanceof Client ? recordOf(connection, listener?.record) : connection.record(),
    };
    const offer = { pid: cancelKey.readInt32BE(), database, user, toConsole, record: encode(record) };
    this.offered.add(entry);
    const answer = await this.leader.offer(runtime.counterTable.worker, offer, socket);
    if (answer.kind === 'never')
      connection.close(answer.reason, ErrorResponse.of('FATAL', answer.code, answer.reason));
    if (answer.kind !== 'accepted') throw new Error(answer.reason);
    return (await listener?.beforeMarker) ?? Buffer.alloc(0);
  }

  /** From here on there is no way back, so it never rejects. */
  private async letGo(
    pid: number,
    connection: Movable,
    output: Buffer,
    pair: Pair | undefined,
  ): Promise<void> {
    const { channel } = connection;
    const cancelled = connection instanceof Client && connection.cancelled;
    const input = connection.abandon('it has moved to the new process').toString('latin1');
    channel.listener = undefined;
    if (pair === undefined) channel.destroy();
    else {
      this.relays++;
      void relayBytes(channel, pair[0]).then(() => this.relays--);
    }
    await this.leader.settle(pid, { input, output: output.toString('latin1'), cancelled }).catch(() => {});
  }

  private putOff(entry: Entry, reason: string): void {
    const afterMs = Math.min(2 * (this.retries.get(entry)?.afterMs ?? FIRST_RETRY_MS / 2), LAST_RETRY_MS);
    this.retries.set(entry, { atMs: this.runtime.now() + afterMs, afterMs });
    this.runtime.log[afterMs > MOVE_TIMEOUT_MS ? 'warn' : 'debug'](
      { client: entry.id, reason },
      'a client could not move yet',
    );
  }

  private async makePairs(wanted: number): Promise<void> {
    if (this.makingPairs) return;
    this.makingPairs = true;
    try {
      const transport = transportOf(this.runtime.config);
      for (const [near, far] of await this.socketPairs(Math.min(wanted + this.held.size, MAX_SPARE_PAIRS)))
        this.pairs.push([transport.adopt(near), transport.adopt(far)]);
    } catch (error) {
      this.runtime.log.warn({ cause: (error as Error).message }, 'clients with TLS cannot move yet');
      await delay(MOVE_TIMEOUT_MS, undefined, { ref: false });
    }
    this.makingPairs = false;
  }
}

/** The state of TLS cannot be taken out of this process. */
function needsRelay({ connection, relayedBy }: Entry): boolean {
  return relayedBy === undefined && connection.channel.describe().tls !== undefined;
}

function recordOf(client: Client, listener: PooledRecord['listener']): PooledRecord {
  const { spec, servers, logins } = client.pool;
  const { address, database, user } = spec.destination;
  return {
    credentials: client.credentials,
    poolCredentials: isSource(servers.credentials) ? undefined : servers.credentials,
    destination: { address: formatAddress(address), database, user },
    ddlCount: logins.announced,
    session: recordSession(client.session),
    client: client.record(),
    listener,
  };
}
