/** Takes in the clients that old processes offer to one worker of the leader. */

import { setTimeout as delay, setImmediate as nextTurn } from 'node:timers/promises';
import { ConsoleSession } from '../../admin/console/session.js';
import { formatAddress } from '../../config/config.js';
import { Client } from '../../frontend/client.js';
import type { ClientInfo } from '../../frontend/client-connection.js';
import type { Runtime } from '../../io/runtime.js';
import type { Pools } from '../../pool/pools.js';
import type { ListenerRecord } from '../../relay/subscription.js';
import { ServerHistory } from '../../server/history.js';
import {
  restoreMarks,
  restoreSession,
  restoreStatement,
  type SessionRecord,
} from '../../session/session-record.js';
import { Refusal, SqlState } from '../../wire/error-response.js';
import type { ClientRegistry } from '../login/client-registry.js';
import { successorOf } from '../login/login-handler.js';
import type { NetChannel } from '../net/net-channel.js';
import { transportOf } from '../net/transports.js';
import type { SupervisorService } from '../services.js';
import type { ClientRecord, PooledRecord } from './client-record.js';
import { decode } from './encoding.js';
import type { Answer, Offer, Settlement } from './protocol.js';

/** How long a listener waits for a place under the caps, for the connection that is to listen for it. */
const PLACE_WAIT_MS = 250;
const PLACE_POLL_MS = 5;
/** How long one client's statements may keep the event loop. */
const SLICE_MS = 4;

interface Arrival {
  readonly holder: number;
  readonly connection: Client | ConsoleSession;
}

export class Arrivals {
  /** Those that have yet to be settled, by process id. */
  private readonly pending = new Map<number, Arrival>();
  private readonly ddlCounts = new Map<number, number>();

  constructor(
    private readonly runtime: Runtime,
    private readonly pools: Pools,
    private readonly registry: ClientRegistry,
    private readonly command: SupervisorService['command'],
  ) {}

  async offer(holder: number, offer: Offer, descriptor: number): Promise<Answer> {
    const channel = transportOf(this.runtime.config).adopt(descriptor);
    let arrival: Arrival | undefined;
    channel.pause();
    try {
      const record = decode<ClientRecord>(offer.record);
      const { state } = record;
      channel.setEnds(record.connection);
      const create =
        'session' in state
          ? this.prepareClient(holder, offer, state, channel)
          : (info: ClientInfo): ConsoleSession =>
              new ConsoleSession(
                channel,
                info,
                this.runtime.now,
                (text) => this.command(text, { user: offer.user, owner: record.owner }),
                '',
              );
      const connection = this.registry.admit<Client | ConsoleSession>(
        { ...offer, replication: 'none', from: record.from, owner: record.owner, longKey: false },
        create,
        record,
      );
      connection.beginTransit('arriving');
      arrival = { holder, connection };
      this.pending.set(offer.pid, arrival);
      if ('session' in state) await this.restore(connection as Client, state);
      else (connection as ConsoleSession).restore(state);
      return { kind: 'accepted' };
    } catch (error) {
      if (arrival === undefined) channel.destroy();
      else if (this.pending.get(offer.pid) === arrival) this.settle(holder, offer.pid, undefined);
      const reason = (error as Error).message;
      return error instanceof Refusal && error.response.code !== SqlState.TooManyConnections
        ? { kind: 'never', code: error.response.code, reason }
        : { kind: 'not now', reason };
    }
  }

  settle(holder: number, pid: number, settlement: Settlement | undefined): void {
    const arrival = this.pending.get(pid);
    if (arrival?.holder !== holder) return;
    const { connection } = arrival;
    this.pending.delete(pid);
    if (settlement === undefined) {
      connection.abandon('it stays with the old process');
      connection.channel.destroy();
      return;
    }
    const input = Buffer.from(settlement.input, 'latin1');
    if (settlement.output !== '') connection.out.bytes(Buffer.from(settlement.output, 'latin1'));
    if (connection instanceof Client) {
      connection.cancelled = settlement.cancelled;
      if (settlement.output !== '') connection.pool.router.onCommitSeen(connection.session);
    }
    connection.endTransit();
    if (input.length > 0) connection.onData(input, input.length);
  }

  forget(holder: number): void {
    for (const pid of this.pending.keys()) this.settle(holder, pid, undefined);
    this.ddlCounts.delete(holder);
  }

  /** Does all that can throw before the client is counted. */
  private prepareClient(
    holder: number,
    { database, user }: Offer,
    record: PooledRecord,
    channel: NetChannel,
  ): (info: ClientInfo) => Client {
    const { pools } = this;
    const { credentials, poolCredentials, destination: before } = record;
    const successor = successorOf(pools, database, user, credentials);
    const pool = pools.get(database, user);
    const after = pool.spec.destination;
    const session = restoreSession(record.session, ServerHistory.nextDraw);
    // As after a reload that has replaced its pool.
    const elsewhere = before.database !== after.database || before.address !== formatAddress(after.address);
    if (elsewhere && record.listener !== undefined)
      throw new Refusal(
        SqlState.ConnectionFailure,
        'the database on which this session listened has been reconfigured',
      );
    // Another client may have taught the pool a newer password than this one's, or the only one that will do.
    if (!elsewhere && before.user === after.user && poolCredentials) pools.inherit(pool, poolCredentials);
    if (before.database !== after.database) session.usedSequences?.forget();
    if (before.database !== after.database || before.user !== after.user) session.generation = undefined;
    if (this.ddlCounts.get(holder) !== record.ddlCount)
      for (const catalog of new Set(pools.primaries().map((each) => each.catalog))) catalog.reset();
    this.ddlCounts.set(holder, record.ddlCount);
    const home = successor();
    return (info) => new Client(channel, Object.assign(info, { successor, credentials }), home, session);
  }

  private async restore(client: Client, record: PooledRecord): Promise<void> {
    const { session, pool } = client;
    client.restore(record.client);
    pool.router.onCommitSeen(session);
    restoreMarks(session, record.session);
    await this.restoreStatements(client, record.session);
    if (record.listener !== undefined) await this.listen(client, record.listener);
  }

  /** Each is parsed, and a client may have tens of thousands. */
  private async restoreStatements(client: Client, { statements }: SessionRecord): Promise<void> {
    let sinceMs = performance.now();
    for (const [name, statement] of statements) {
      if (performance.now() - sinceMs >= SLICE_MS) {
        await nextTurn();
        if (!client.canMove) throw new Error('it has left');
        sinceMs = performance.now();
      }
      client.session.statements.add(name, restoreStatement(statement));
    }
  }

  private async listen(client: Client, record: ListenerRecord): Promise<void> {
    for (let waitedMs = 0; waitedMs < PLACE_WAIT_MS && client.canMove; waitedMs += PLACE_POLL_MS) {
      const shared = client.pool.listenConnections.open(client.session);
      if (shared !== undefined) return client.relay.subscribe().takeOver(shared, record);
      await delay(PLACE_POLL_MS);
    }
    throw new Error('no connection could be opened to listen on');
  }
}
