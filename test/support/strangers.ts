import type { TestPooler } from './pooler.js';
import type { RawClient } from './raw-client.js';

const WATCHED_SETTINGS = `application_name client_encoding client_min_messages DateStyle lock_timeout role
  default_transaction_isolation default_transaction_read_only extra_float_digits IntervalStyle search_path
  maintenance_work_mem random_page_cost standard_conforming_strings TimeZone log_connections enable_seqscan
  shop.region shop.clerk`.split(/\s+/);

const LOOK = `BEGIN;
  SELECT 'users', session_user || ' ' || current_user
  UNION ALL SELECT name, coalesce(current_setting(name, true), '') FROM unnest('{${WATCHED_SETTINGS}}'::text[]) name
  UNION ALL SELECT 'temp', pg_describe_object(classid, objid, 0) FROM pg_depend
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid = pg_my_temp_schema()
  UNION ALL SELECT 'cursor', name FROM pg_cursors WHERE is_holdable
  UNION ALL SELECT 'channel', pg_listening_channels()
  UNION ALL SELECT 'lock', objid::text FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()`;

const LOOK_AT_STATEMENTS = `${LOOK} UNION ALL SELECT 'statement', name FROM pg_prepared_statements WHERE from_sql`;

/** Opens a transaction and lists what the session holds. */
export async function look(client: RawClient, atStatements = false): Promise<string[]> {
  return (await client.rows(atStatements ? LOOK_AT_STATEMENTS : LOOK)).map((row) => row.join(': '));
}

/**
 * Bystanders who sit in open transactions on every server of a pool.
 *
 * A client can run only where one of them makes room, which is never where it ran last. When the client
 * lets go, that stranger sits down again and looks at what was left.
 */
export class Strangers {
  /** Whatever a stranger saw that a new direct session does not have. */
  readonly leaks: string[] = [];
  /** Off until needed: reading pg_prepared_statements may make the pooler clear its shared statements. */
  watchStatements = false;
  readonly #clean: readonly string[];
  readonly #seated: RawClient[] = [];
  readonly #standingFor = new Map<string, RawClient>();
  readonly #lastStoodFor = new Map<string, RawClient>();

  private constructor(clean: readonly string[]) {
    this.#clean = clean;
  }

  static async fill(pooler: TestPooler, servers: number, clean: readonly string[]): Promise<Strangers> {
    const strangers = new Strangers(clean);
    const clients = await Promise.all(Array.from({ length: servers }, () => pooler.login()));
    await Promise.all(clients.map((client) => strangers.#sit(client, 'the start')));
    return strangers;
  }

  async makeRoom(who: string): Promise<void> {
    if (this.#standingFor.has(who)) return;
    const index = this.#seated.findIndex((stranger) => stranger !== this.#lastStoodFor.get(who));
    const [stranger] = this.#seated.splice(index, 1);
    if (!stranger) throw new Error('the pool needs one more server than there are clients');
    this.#standingFor.set(who, stranger);
    this.#lastStoodFor.set(who, stranger);
    await stranger.rows('COMMIT');
  }

  async takeOver(who: string, after: string): Promise<void> {
    const stranger = this.#standingFor.get(who);
    this.#standingFor.delete(who);
    if (stranger) await this.#sit(stranger, after);
  }

  async #sit(stranger: RawClient, after: string): Promise<void> {
    for (const line of await look(stranger, this.watchStatements)) {
      if (!this.#clean.includes(line)) this.leaks.push(`${line} (after ${after})`);
    }
    this.#seated.push(stranger);
  }
}
