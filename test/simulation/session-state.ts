import { type Ledger, lsnOf } from './ledger.js';

const DEFAULTS = {
  timezone: 'UTC',
  work_mem: '4MB',
  role: 'none',
  is_superuser: 'off',
  datestyle: 'ISO, MDY',
  intervalstyle: 'postgres',
  client_encoding: 'UTF8',
  standard_conforming_strings: 'on',
  array_nulls: 'on',
  backslash_quote: 'safe_encoding',
  lc_monetary: 'C',
  timezone_abbreviations: 'Default',
  transform_null_equals: 'off',
  xmloption: 'content',
};

export class SqlError {
  constructor(
    readonly code: string,
    readonly message: string,
    readonly routine = 'model',
  ) {}
}

interface Transaction {
  readonly settingsBefore: ReadonlyMap<string, string>;
  readonly tempTableBefore: boolean;
  readonly local: Map<string, string | undefined>;
  readonly writes: string[];
  readOnly: boolean;
}

/** What one session of the model server holds, with PostgreSQL's rules for what a rollback undoes. */
export class SessionState<Prepared = unknown> {
  status: 'I' | 'T' | 'E' = 'I';
  /** Those whose source is the session. Names are in lower case. */
  settings = new Map<string, string>();
  /** Custom settings that have ever been set, and so no longer read as NULL. */
  readonly placeholders = new Set<string>();
  readonly statements = new Map<string, Prepared>();
  /** What SQL has removed from those since the last ReadyForQuery, in the module's words. */
  deallocated: string[] = [];
  tempTable = false;
  tempSchema = false;
  advisoryLocks = 0;
  /** The token of the last write, which stands for the value that it drew from a sequence. */
  lastValue: string | undefined;
  /** The rows of the cursor that the pooler's DO block opens. */
  cursor: (string | null)[][] = [];
  lastCommit: string | undefined;
  /** The client for which a function has kept a value in its plan. */
  plannedFor: string | undefined;
  /** The client whose work is here. It is forgotten once nothing is left that another could come upon. */
  private owner: string | undefined;
  private current: Transaction | undefined;
  private readonly defaults: ReadonlyMap<string, string>;

  constructor(
    readonly ledger: Ledger,
    readonly standby: boolean,
    parameters: Iterable<readonly [string, string]>,
  ) {
    this.defaults = new Map([...Object.entries(DEFAULTS), ...parameters]);
  }

  get version(): number {
    return this.standby ? this.ledger.replayed : this.ledger.version;
  }

  get pinned(): boolean {
    return this.tempTable || this.advisoryLocks > 0;
  }

  /** The first statement that needs one begins it. */
  get transaction(): Transaction {
    this.current ??= {
      settingsBefore: this.settings,
      tempTableBefore: this.tempTable,
      local: new Map(),
      writes: [],
      readOnly: this.standby,
    };
    return this.current;
  }

  get(name: string): string | undefined {
    const local = this.current?.local;
    const value = (local?.has(name) ? local : this.settings).get(name) ?? this.defaults.get(name);
    return value ?? (this.placeholders.has(name) ? '' : undefined);
  }

  /** Without a value, it resets. */
  set(name: string, value: string | undefined, local = false): void {
    const { transaction } = this;
    if (name.includes('.')) this.placeholders.add(name);
    if (name === 'transaction_read_only') transaction.readOnly = true;
    if (local) {
      transaction.local.set(name, value);
      return;
    }
    transaction.local.delete(name);
    this.settings = new Map(this.settings);
    if (value === undefined) this.settings.delete(name);
    else this.settings.set(name, value);
  }

  resetAll(): void {
    this.transaction.local.clear();
    this.settings = new Map();
  }

  /** Called for each statement that bears a client's token. Reads of several clients may share a transaction. */
  enter(token: string, reads = false): void {
    const [client] = token.split('.');
    if (this.owner !== undefined && this.owner !== client)
      this.ledger.fail(`${token} ran in a session that holds the state or transaction of ${this.owner}`);
    if (!reads || this.status !== 'I') this.owner = client;
  }

  checkWritable(): void {
    if (this.transaction.readOnly) throw new SqlError('25006', 'cannot write in a read-only transaction');
  }

  commit(): void {
    const writes = this.current?.writes ?? [];
    if (writes.length > 0) {
      this.ledger.commit(writes);
      this.lastCommit = lsnOf(this.ledger.version);
    }
    this.end();
  }

  rollBack(): void {
    this.settings = this.transaction.settingsBefore as Map<string, string>;
    this.tempTable = this.transaction.tempTableBefore;
    this.end();
  }

  private end(): void {
    this.current = undefined;
    this.status = 'I';
    if (!this.pinned) this.owner = undefined;
  }
}
