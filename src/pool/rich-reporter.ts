import { unhex } from '../session/custom-names.js';
import { HELD_KEYS, type ModuleFacts } from '../session/module-facts.js';
import { POSITION_COLUMNS, readPosition } from '../session/position.js';
import type { Session } from '../session/session.js';
import type { Settings } from '../session/settings.js';
import { preparedTransactionIds } from '../sql/two-phase.js';
import { type ErrorResponse, SqlState } from '../wire/error-response.js';
import { formatLsn, type Lsn } from '../wire/lsn.js';
import { Status } from '../wire/protocol.js';
import { formatSettingEntries, writeRichReadyForQuery } from '../wire/rich.js';
import type { MessageWriter } from '../wire/writer.js';
import { ask } from './exchange.js';
import type { Server } from './server.js';

/** Beyond this many, the oldest is no longer followed. */
const MAX_PENDING_TRANSACTIONS = 1_000;

const GID = `pg_catalog.encode(pg_catalog.convert_to(gid, pg_catalog.pg_client_encoding()), 'hex')`;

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
  private toldSettings: Settings;

  constructor(private readonly session: Session) {
    this.toldSettings = session.settings;
  }

  /** Takes note of a statement that is being sent and controls transactions. */
  onTransactionControl(text: string): void {
    for (const id of preparedTransactionIds(text, this.session.dialect)) {
      if (!this.pending.has(id)) this.pending.set(id, undefined);
    }
    for (const id of this.pending.keys())
      if (this.pending.size > MAX_PENDING_TRANSACTIONS) this.pending.delete(id);
  }

  onError({ code }: ErrorResponse): void {
    // The identifier is in use by someone else.
    if (code !== SqlState.DuplicateObject) return;
    for (const [id, xid] of this.pending) if (xid === undefined) this.pending.delete(id);
  }

  /** Takes note of a ReadyForQuery that is the client's. */
  onReady(facts: ModuleFacts): void {
    if (facts.committed) this.commit = facts.commit.lsn;
  }

  /** Whether the server must be asked before the client is told that it is idle. */
  mustAsk(server: Server): boolean {
    return server.facts === undefined || this.pending.size > 0;
  }

  /** Asks an idle server. `wrote` says that the client's last transaction may have. */
  ask(server: Server, wrote: boolean, done: () => void): void {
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
    const { settings, startup, held: learned } = this.session;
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
    if (learned & HELD_KEYS.X) pairs.push(['X', '1']);
    if (status === Status.Idle && settings.key !== this.toldSettings.key) {
      this.toldSettings = settings;
      pairs.push([
        'G',
        formatSettingEntries([...settings].filter(([name, value]) => startup.get(name) !== value)),
      ]);
    }
    writeRichReadyForQuery(out, status, [...pairs, ...(facts?.others ?? [])]);
  }
}
