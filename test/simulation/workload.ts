/** What a model client says. */

import type { Dice } from './dice.js';
import { int16, int32, type Message, values } from './messages.js';
import type { SessionState } from './session-state.js';

/** Few, so that clients often have equal settings, and can share servers and lanes. */
export const SETTINGS: Readonly<Record<string, readonly string[]>> = {
  'app.tenant': ['red', 'green'],
  TimeZone: ['Asia/Tokyo', 'Europe/Oslo'],
  work_mem: ['8MB', '16MB'],
};

export const MOVES = [
  'read',
  'write',
  'begin',
  'set',
  'local',
  'reset',
  'temp',
  'lock',
  'lastval',
  'deallocate',
  'discard',
  'migrate',
  'remark',
  'planned',
] as const;
export type Mix = Readonly<Record<(typeof MOVES)[number], number>>;

export interface Habits {
  readonly mix: Mix;
  readonly protocols: Readonly<Record<'simple' | 'unnamed' | 'named', number>>;
  /** The chances of one more segment in a flight or statement in a segment, of a failing read, and of a large one. */
  readonly pipelining: number;
  readonly errors: number;
  readonly largeReplies: number;
}

/** The requests that one ReadyForQuery answers. */
export interface Segment {
  readonly requests: Message[];
  /** The tokens of its writes. */
  readonly writes: string[];
  /** The custom names that it is meant to define. */
  readonly defines: string[];
}

interface Statement {
  /** With $1 and so on. Each kind has its own number of them, so one that is bound by mistake fails. */
  readonly text: string;
  readonly args?: readonly string[];
  /** What it is called if it is prepared. Clients use the same names for different texts. */
  readonly name?: string;
  /** Whether it must have a Query to itself. */
  readonly alone?: boolean;
}

const STATE_COLUMNS = Object.keys(SETTINGS)
  .map((name) => `current_setting('${name}', true)`)
  .join(', ');
/** Its value is fixed at Parse. */
const ZONED_COLUMN = `'2000-01-01'::timestamptz, `;
/** The last reaches a function, and so may not share a Sync. */
const READ_TAILS = ['max(id) FROM ledger', 'max(id) FROM ledger', 'latest()'];

export class Workload {
  private serial = 0;
  private segment: Segment = { requests: [], writes: [], defines: [] };
  /** What the client expects once all that it has sent has run. Errors prove it wrong, which is part of the test. */
  private inTransaction = false;
  private prepared = new Set<string>();
  private unnamed: string | undefined;

  constructor(
    private readonly dice: Dice,
    private readonly habits: Habits,
    private readonly client: number,
    private readonly state: SessionState,
  ) {}

  /** Segments that are sent together, once all earlier ones have been answered. */
  flight(): Segment[] {
    const segments: Segment[] = [];
    this.inTransaction = this.state.status !== 'I';
    this.prepared = new Set(this.state.statements.keys());
    do segments.push(this.nextSegment());
    while (segments.length < 6 && this.dice.chance(this.habits.pipelining));
    return segments;
  }

  private nextSegment(): Segment {
    const { dice, habits } = this;
    const protocol = dice.weighted(habits.protocols);
    const segment: Segment = { requests: [], writes: [], defines: [] };
    this.segment = segment;
    const statements = [this.statement()];
    while (!statements[0].alone && statements.length < 4 && dice.chance(habits.pipelining)) {
      const next = this.statement();
      if (!next.alone) statements.push(next);
    }
    for (const { text } of statements) {
      const [, name] = /SET (?:LOCAL )?(app\.\w+)/.exec(text.replace('become', 'SET app.tenant')) ?? [];
      if (name !== undefined) segment.defines.push(name);
    }
    if (protocol === 'simple' || (statements[0].alone && dice.chance(0.5))) {
      segment.requests.push(`Q${statements.map(withLiterals).join('; ')}\0`);
    } else {
      for (const statement of statements) this.extended(statement, protocol === 'named');
      segment.requests.push('S');
    }
    return segment;
  }

  private extended({ text, args = [], name: ownName = '' }: Statement, named: boolean): void {
    const { dice, prepared } = this;
    const { requests } = this.segment;
    const name = named ? ownName : '';
    const known = name === '' ? this.unnamed === text && dice.chance(0.5) : prepared.has(name);
    const closing = known && name !== '' && dice.chance(0.05);
    if (closing) requests.push(`CS${name}\0`);
    // Now and then it binds a name that is free, or parses one that is taken.
    if (closing || known === dice.chance(this.habits.errors / 2)) {
      requests.push(`P${name}\0${text}\0${int16(0)}`);
      if (name === '') this.unnamed = text;
      else prepared.add(name);
      if (dice.chance(0.1)) requests.push(`DS${name}\0`);
      if (dice.chance(0.05)) return;
    }
    requests.push(`B\0${name}\0${int16(0)}${values(args)}${int16(0)}`);
    if (dice.chance(0.7)) requests.push('DP\0');
    requests.push(`E\0${int32(0)}`);
  }

  private statement(): Statement {
    const { dice, habits, state } = this;
    const token = `c${this.client}.${++this.serial}`;
    if (this.inTransaction && dice.chance(state.status === 'E' ? 0.7 : 0.3)) {
      this.inTransaction = false;
      return dice.chance(0.75) ? { text: 'COMMIT', name: 'commit' } : { text: 'ROLLBACK' };
    }
    const unpinning = state.pinned && dice.chance(0.3);
    switch (unpinning ? (state.tempTable ? 'temp' : 'lock') : dice.weighted(habits.mix)) {
      case 'read':
        return this.read(token);
      case 'write':
        this.segment.writes.push(token);
        return dice.chance(0.7)
          ? { text: 'INSERT INTO ledger (token) VALUES ($1)', args: [token], name: 'write' }
          : { text: 'SELECT post($1)', args: [token], name: 'post' };
      case 'begin':
        // A second BEGIN makes a lazy block real.
        if (this.inTransaction && habits.mix.local > 0 && dice.chance(0.9)) return this.read(token);
        this.inTransaction = true;
        return dice.chance(0.8)
          ? { text: 'BEGIN', name: 'begin' }
          : { text: 'BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE', name: 'begin_writing' };
      case 'set': {
        const name = dice.pick(Object.keys(SETTINGS));
        const value = dice.pick(SETTINGS[name]);
        if (name === 'app.tenant' && dice.chance(0.5))
          return { text: `SELECT become('${value}')`, name: value };
        return { text: `SET ${dice.chance(0.2) ? 'LOCAL ' : ''}${name} TO '${value}'` };
      }
      case 'local': {
        const name = dice.pick(Object.keys(SETTINGS));
        return { text: `SET LOCAL ${name} TO '${dice.pick(SETTINGS[name])}'` };
      }
      case 'reset':
        return { text: `RESET ${dice.pick(['ALL', ...Object.keys(SETTINGS)])}` };
      case 'temp':
        return {
          text: state.tempTable
            ? 'DROP TABLE scratch'
            : `CREATE TEMP TABLE scratch (note text DEFAULT '${token}')`,
        };
      case 'lock':
        return {
          text: `SELECT $1, pg_advisory_${state.advisoryLocks ? 'unlock' : 'lock'}($2)`,
          args: [token, String(this.client)],
        };
      case 'lastval':
        return { text: 'SELECT lastval()' };
      case 'deallocate':
        return { text: `DEALLOCATE ${dice.pick(['ALL', 'read0', 'read1', 'write'])}` };
      case 'discard':
        return { text: 'DISCARD ALL', alone: true };
      case 'remark':
        return dice.chance(0.3)
          ? { text: `SET LOCAL app.remark TO 'seen'` }
          : { text: 'SELECT remark()', name: 'remark' };
      case 'planned':
        return { text: 'SELECT $1, planned()', args: [token], name: 'planned' };
      case 'migrate':
        return { text: 'ALTER TABLE ledger ADD CHECK (true)' };
    }
  }

  private read(token: string): Statement {
    const { dice, habits } = this;
    const variant = dice.weighted({ 0: 8, 1: 2, 2: 1 });
    const size = dice.chance(habits.largeReplies) ? dice.pick([9_000, 70_000]) : dice.integer(0, 9);
    return {
      text: `SELECT ${variant} AS reading, $1, 1 / $2, repeat('x', $3), ${ZONED_COLUMN}${STATE_COLUMNS}, ${READ_TAILS[variant]}`,
      args: [token, dice.chance(habits.errors) ? '0' : '1', String(size)],
      name: `read${dice.integer(0, 1)}`,
    };
  }
}

function withLiterals({ text, args = [] }: Statement): string {
  return text.replace(/\$(\d)/g, (_, ordinal) => (ordinal === '1' ? `'${args[0]}'` : args[ordinal - 1]));
}
