import { ask } from '../../server/own-transaction.js';
import type { Server } from '../../server/server.js';
import { unhex } from '../../session/custom-names.js';
import { HELD_KEYS, type ModuleFacts } from '../../session/module-facts.js';
import { POSITION_COLUMNS, readPosition } from '../../session/position.js';
import type { Session } from '../../session/session.js';
import { Settings } from '../../session/settings.js';
import { preparedTransactionIds } from '../../sql/two-phase.js';
import { formatLsn, type Lsn } from '../../wire/lsn.js';
import { Status } from '../../wire/protocol.js';
import { formatSettingEntries, RELAYED_KEY, writeRichReadyForQuery } from '../../wire/rich.js';
import type { MessageWriter } from '../../wire/writer.js';

/** Beyond this many, the oldest is no longer followed. */
const MAX_PENDING_TRANSACTIONS = 1_000;

const GID = `pg_catalog.encode(pg_catalog.convert_to(gid, pg_catalog.pg_client_encoding()), 'hex')`;

export interface ReporterRecord {
  readonly position: Lsn;
  readonly commit: Lsn | undefined;
  readonly pending: readonly [string, string | undefined][];
  readonly toldSettings: string;
}

/**
 * Tells a client that asked for rich messages the facts of its own session.
 *
 * A server's message cannot just be passed on. Its C and P speak of the backend, which has had other clients, and
 * this client has had other backends.
 */
export class RichReporter {
  private position: Lsn = 0n;
  private commit: Lsn | undefined;
  /** The client's two-phase transactions by identifier, with their xids once a server has listed them. */
  private pending = new Map<string, string | undefined>();
  private preparing = false;
  private toldSettings: Settings;

  constructor(private readonly session: Session) {
    this.toldSettings = session.settings;
  }

  record(): ReporterRecord {
    const { position, commit, pending, toldSettings } = this;
    return { position, commit, pending: [...pending], toldSettings: toldSettings.key };
  }

  restore({ position, commit, pending, toldSettings }: ReporterRecord): void {
    [this.position, this.commit] = [position, commit];
    this.pending = new Map(pending);
    this.toldSettings = Settings.fromKey(toldSettings);
  }

  /** Returns what follows the command tags of a text, if that may prepare a two-phase transaction. */
  watchTwoPhase(text: string): ((tag: string) => void) | undefined {
    const ids = preparedTransactionIds(text, this.session.dialect);
    if (ids.length === 0) return undefined;
    this.preparing = true;
    return (tag) => {
      const id = tag === 'PREPARE TRANSACTION' ? ids.shift() : undefined;
      if (id !== undefined) this.pending.set(id, undefined);
      const [oldest = ''] = this.pending.keys();
      if (this.pending.size > MAX_PENDING_TRANSACTIONS) this.pending.delete(oldest);
    };
  }

  /** Takes note of a ReadyForQuery that is the client's. */
  onReady(facts: ModuleFacts): void {
    if (facts.committed) this.commit = facts.commit.lsn;
  }

  /** Whether the server must be asked before the client is told that it is idle. */
  mustAsk(server: Server): boolean {
    return server.facts === undefined || this.preparing || this.pending.size > 0;
  }

  /** Asks an idle server. `wrote` says that the client's last transaction may have. */
  ask(server: Server, wrote: boolean, done: () => void): void {
    this.preparing = false;
    const statements = [`SELECT ${POSITION_COLUMNS}`];
    if (this.pending.size > 0)
      statements.push(`SELECT ${GID}, transaction FROM pg_catalog.pg_prepared_xacts`);
    ask(server, statements, ({ rows: [first = [], ...rows], error }) => {
      if (error === undefined) {
        const { current, recordEnd } = readPosition(first);
        this.position = current;
        if (wrote && server.facts === undefined) this.commit = recordEnd;
        const listed = rows.map(([id, xid]) => [unhex(id), xid ?? ''] as const);
        this.pending = new Map(
          listed.filter(([id, xid]) => this.pending.has(id) && (this.pending.get(id) ?? xid) === xid),
        );
      }
      done();
    });
  }

  /** `facts` are those of the client's server, if it has one where the module speaks. */
  write(out: MessageWriter, status: number, facts: ModuleFacts | undefined): void {
    const { settings, held: learned } = this.session;
    const held = facts?.held ?? learned;
    const flag = (key: keyof typeof HELD_KEYS): [string, string] => [key, held & HELD_KEYS[key] ? '1' : '0'];
    const twoPhase = [...this.pending.values()].some((xid) => xid !== undefined);
    this.position = facts?.position.lsn ?? this.position;

    const pairs = [
      flag('T'),
      flag('H'),
      ['P', twoPhase ? '1' : '0'] as const,
      flag('S'),
      flag('N'),
      flag('A'),
    ];
    pairs.push(['L', formatLsn(this.position)]);
    if (this.commit !== undefined) pairs.push(['C', formatLsn(this.commit)]);
    pairs.push([RELAYED_KEY, '1']);
    if ((learned | held) & HELD_KEYS.X) pairs.push(['X', '1']);
    if (status === Status.Idle && settings.key !== this.toldSettings.key) {
      this.toldSettings = settings;
      pairs.push(['G', formatSettingEntries(settings)]);
    }
    writeRichReadyForQuery(out, status, [...pairs, ...(facts?.others ?? [])]);
  }
}
