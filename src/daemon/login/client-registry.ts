import { timingSafeEqual } from 'node:crypto';
import { type Operator, rightsOf } from '../../admin/console/console.js';
import type { Clients } from '../../admin/controls.js';
import { CONSOLE_DATABASE, type Config } from '../../config/config.js';
import type { ClientConnection, ClientInfo } from '../../frontend/client-connection.js';
import type { Runtime } from '../../io/runtime.js';
import { entryOf } from '../../pool/pool-spec.js';
import type { SharedLimit, SharedLimits } from '../../pool/shared-limit.js';
import { applicationOf } from '../../session/application.js';
import { type ErrorResponse, Refusal, SqlState } from '../../wire/error-response.js';
import { newCancelKey } from './cancel-key.js';
import type { Login } from './handshake.js';

/** max_client_conn refuses no console, so that a full pooler can be looked at. This is for each worker. */
const MAX_CONSOLES = 100;

export interface Entry extends ClientInfo {
  readonly connection: ClientConnection;
}

/** What the registry needs to know of a connection that has proved who it is. */
export type Authenticated = Pick<ClientInfo, 'database' | 'user' | 'replication' | 'toConsole' | 'from'> &
  Pick<Login, 'longKey'> &
  Operator;

/** What a connection keeps when it moves here from another process. */
export interface Moved extends Pick<ClientInfo, 'id' | 'cancelKey' | 'relayedBy'> {
  readonly ageMs: number;
}

/** Every connection of one worker that has logged in, and the caps on them. */
export class ClientRegistry implements Iterable<Entry> {
  /** By the process id in their cancel keys. */
  private readonly entries = new Map<number, Entry>();
  private readonly everyone: SharedLimit;
  private consoles = 0;

  constructor(
    private readonly runtime: Runtime,
    private readonly sharedLimits: SharedLimits,
    private readonly onLeft: () => void,
  ) {
    this.everyone = sharedLimits.open('clients');
  }

  get size(): number {
    return this.entries.size;
  }

  /** Consoles aside. */
  get clients(): number {
    return this.entries.size - this.consoles;
  }

  [Symbol.iterator](): Iterator<Entry> {
    return this.entries.values();
  }

  /** Spares a client that cannot be let in from proving who it is. */
  checkRoom(): void {
    if (this.everyone.used >= this.runtime.config.maxClientConn) throw tooMany(TOO_MANY_CLIENTS);
  }

  /** Throws a Refusal if a cap is reached, unless it has `moved` and so was let in long ago. `create` must not throw. */
  admit<Made extends ClientConnection>(
    login: Authenticated,
    create: (info: ClientInfo) => Made,
    moved?: Moved,
  ): Made {
    const { runtime } = this;
    const { database, user, replication, toConsole, from } = login;
    if (toConsole && this.consoles >= MAX_CONSOLES) throw tooMany('too many console connections');
    if (moved && this.entries.has(moved.cancelKey.readInt32BE()))
      throw tooMany('another client has its process id');
    const places = this.takePlaces(login, moved !== undefined);
    const cancelKey = moved?.cancelKey ?? this.unusedCancelKey(login.longKey);
    // Spread from the login, each would get a hidden class of its own, of several hundred bytes.
    const info: ClientInfo = {
      id: moved?.id ?? runtime.nextId(),
      database,
      user,
      replication,
      toConsole,
      from,
      owner: login.owner,
      connectedAtMs: runtime.now() - (moved?.ageMs ?? 0),
      cancelKey,
      relayedBy: moved?.relayedBy,
      onClosed: (reason, error) => this.remove(cancelKey.readInt32BE(), places, reason, error),
    };
    const connection = create(info);
    if (toConsole) this.consoles++;
    this.entries.set(cancelKey.readInt32BE(), Object.assign(info, { connection }));
    const level = runtime.config.logConnections ? 'info' : 'debug';
    runtime.log[level](
      { client: info.id, database, user, from },
      moved ? 'client arrived' : 'client connected',
    );
    return connection;
  }

  withPid(pid: number): ClientConnection | undefined {
    return this.entries.get(pid)?.connection;
  }

  /** The key must be of at least four bytes. The old process still answers for a client that is arriving. */
  find(key: Buffer): ClientConnection | undefined {
    const entry = this.entries.get(key.readInt32BE());
    return entry?.cancelKey.length === key.length &&
      entry.connection.transit !== 'arriving' &&
      timingSafeEqual(key, entry.cancelKey)
      ? entry.connection
      : undefined;
  }

  choose(clients: Clients): Entry[] {
    return [...this].filter(({ id, user, toConsole, connection }) => {
      if ('id' in clients) return id === clients.id;
      if (toConsole) return false;
      if ('user' in clients) return user === clients.user;
      const { applicationName = '' } = connection.activity();
      return [applicationName, applicationOf(applicationName, this.runtime.config)].includes(
        clients.application,
      );
    });
  }

  /** Those without a server go first, or they would be given the servers of the others. */
  close(wanted: (entry: Entry) => boolean, error: ErrorResponse): void {
    const connections = [...this].filter(wanted).map(({ connection }) => connection);
    const waiting = connections.filter((connection) => connection.activity().state === 'waiting');
    for (const connection of [...waiting, ...connections]) connection.close(error.message, error);
  }

  private takePlaces({ database, user, owner, toConsole }: Authenticated, moved: boolean): SharedLimit[] {
    const { config } = this.runtime;
    // Every console counts, but an admin is always let in.
    const isExempt = moved || (toConsole && rightsOf(config, { user, owner }) === 'admin');
    const caps = clientCaps(config, database, user, toConsole);
    // `push` would leave room for 17, in every client.
    const places = new Array<SharedLimit>(caps.length);
    let taken = 0;
    try {
      for (const [name, limit, phrase] of caps) {
        const sharedLimit = this.sharedLimits.open(...name);
        if (sharedLimit.take(isExempt || limit === 0 ? Number.POSITIVE_INFINITY : limit))
          places[taken++] = sharedLimit;
        else {
          sharedLimit.close();
          throw tooMany(phrase);
        }
      }
      return places;
    } catch (error) {
      giveBack(places.slice(0, taken));
      throw error;
    }
  }

  private remove(
    pid: number,
    places: readonly SharedLimit[],
    reason: string,
    error: ErrorResponse | undefined,
  ): void {
    const { config, log } = this.runtime;
    const { id, database, user, toConsole } = this.entries.get(pid) as Entry;
    this.entries.delete(pid);
    giveBack(places);
    if (toConsole) this.consoles--;
    this.onLeft();
    const fault = error !== undefined && error.code !== SqlState.AdminShutdown && config.logPoolerErrors;
    const counted = error !== undefined && this.runtime.outages.countClient(error.message);
    log[fault && !counted ? 'warn' : config.logDisconnections ? 'info' : 'debug'](
      { client: id, database, user, reason },
      'client closed',
    );
  }

  private unusedCancelKey(long: boolean): Buffer {
    for (;;) {
      const key = newCancelKey(this.runtime.counterTable, this.runtime.config.peerId, long);
      if (!this.entries.has(key.readInt32BE())) return key;
    }
  }
}

const TOO_MANY_CLIENTS = 'no more connections allowed (max_client_conn)';

/** A limit of 0 is none. */
export function clientCaps(
  config: Config,
  database: string,
  user: string,
  toConsole = false,
): [name: string[], limit: number, phrase: string][] {
  const entry = toConsole ? undefined : entryOf(config, database);
  return [
    [['clients'], toConsole ? 0 : config.maxClientConn, TOO_MANY_CLIENTS],
    [
      ['database clients', toConsole ? CONSOLE_DATABASE : database],
      entry?.maxClientConnections ?? config.maxDbClientConnections,
      'client connections exceeded (max_db_client_connections)',
    ],
    [
      ['user clients', user],
      config.users.get(user)?.maxClientConnections ?? config.maxUserClientConnections,
      'client connections exceeded (max_user_client_connections)',
    ],
  ];
}

function tooMany(phrase: string): Refusal {
  return new Refusal(SqlState.TooManyConnections, phrase);
}

function giveBack(places: readonly SharedLimit[]): void {
  for (const sharedLimit of places) {
    sharedLimit.give();
    sharedLimit.close();
  }
}
