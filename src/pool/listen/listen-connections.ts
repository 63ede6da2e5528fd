import type { Server } from '../../server/server.js';
import type { ServerSet } from '../../server/server-set.js';
import type { PoolCore } from '../pool-core.js';
import { ListenConnection } from './listen-connection.js';

/** A pool's connections to listen on: one for each client_encoding, since a server converts what it sends. */
export class ListenConnections {
  private readonly byEncoding = new Map<string, ListenConnection>();

  constructor(private readonly pool: PoolCore) {}

  get sets(): ServerSet[] {
    return Array.from(this.byEncoding.values(), ({ servers }) => servers);
  }

  get size(): number {
    return this.byEncoding.size;
  }

  /** The one for the client that has been told this by its server. Undefined if it must keep the server to listen. */
  open({ reported }: Pick<Server, 'reported'>): ListenConnection | undefined {
    const { pool } = this;
    const encoding = reported.get('client_encoding') ?? '';
    // The hosts of a list need not hear each other.
    if (!pool.runtime.config.sharedListen || pool.retired || pool.spec.destination.hosts) return undefined;
    if (!expressesAll(encoding, reported.get('server_encoding'))) return undefined;
    const connection = this.byEncoding.get(encoding) ?? new ListenConnection(pool, encoding);
    this.byEncoding.set(encoding, connection);
    return connection.open() ? connection : undefined;
  }

  tick(nowMs: number): void {
    for (const [encoding, connection] of this.byEncoding) {
      connection.tick(nowMs);
      if (!connection.spent) continue;
      connection.dispose();
      this.byEncoding.delete(encoding);
    }
  }

  /** Disconnects their listeners too. */
  dropAll(reason: string): void {
    for (const servers of this.sets) servers.dropAll(reason);
  }
}

/** A server ends a connection that hears a payload which its encoding cannot express, and a shared one hears every channel. */
function expressesAll(encoding: string, serverEncoding: string | undefined): boolean {
  return (
    encoding === serverEncoding ||
    encoding === 'SQL_ASCII' ||
    (encoding === 'UTF8' && serverEncoding !== 'SQL_ASCII')
  );
}
