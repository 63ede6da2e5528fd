import { isOneQuestion } from './introspection.js';
import { lsnOf } from './ledger.js';
import { Cursor, int16, int32, type Message, values } from './messages.js';
import { type SessionState, SqlError } from './session-state.js';
import type { Verb } from './verb.js';
import { noSuchStatement, recognize } from './vocabulary.js';

export const CANCELED = new SqlError('57014', 'canceling statement due to user request');
const ABORTED = new SqlError('25P02', 'current transaction is aborted');
const TEXT_OID = 25;

export interface Prepared {
  readonly verb: Verb;
  readonly groups: readonly string[];
  readonly parameters: number;
  readonly parseZone: string;
}

interface Portal {
  readonly prepared: Prepared;
  readonly values: readonly string[];
}

/** The handling of a message. It yields before each step, with whether that can take time, and can be thrown into. */
export type Work = Generator<boolean, void, void>;

/** PostgreSQL's side of the protocol, with no I/O. It is both a backend of the pooler's and each client's oracle. */
export class Interpreter {
  /** Whoever drives it takes the messages from here. */
  readonly output: Message[] = [];
  private skipping = false;
  private readonly portals = new Map<string, Portal>();
  private toldZone: string | undefined;
  private toldSettings = '';
  private idleFlags = '';

  constructor(
    readonly state: SessionState<Prepared>,
    /** Whether the module speaks. */
    private readonly rich: boolean,
  ) {}

  *handle(message: Message): Work {
    const { state } = this;
    const type = message[0];
    const endsSegment = type === 'S' || type === 'Q';
    if (type === 'H' || (this.skipping && type !== 'S')) return;
    this.skipping = false;
    try {
      yield* this.dispatch(type, new Cursor(message));
      if (endsSegment && state.status === 'I') state.commit();
    } catch (error) {
      if (!(error instanceof SqlError)) throw error;
      const inBlock = state.status !== 'I';
      this.output.push(errorMessage('ERROR', error));
      state.rollBack();
      this.portals.clear();
      if (inBlock) state.status = 'E';
      this.skipping = !endsSegment;
    }
    if (endsSegment) this.ready();
  }

  ready(): void {
    const { state, output } = this;
    const zone = state.get('timezone');
    if (state.status === 'I') this.portals.clear();
    if (zone !== this.toldZone) output.push(`STimeZone\0${zone}\0`);
    this.toldZone = zone;
    output.push(`Z${state.status}${this.rich ? this.facts() : ''}`);
  }

  private *dispatch(type: string, body: Cursor): Work {
    const { state, portals, output } = this;
    const { statements } = state;
    if (type === 'Q') {
      const text = body.string();
      statements.delete('');
      for (const sql of isOneQuestion(text) ? [text] : text.split(';')) {
        yield true;
        this.execute({ prepared: this.parse(sql.trim()), values: [] }, true);
      }
    } else if (type === 'P') {
      const name = body.string();
      if (name === '') statements.delete('');
      yield true;
      const prepared = this.parse(body.string(), body.int16());
      if (statements.has(name)) throw new SqlError('42P05', `prepared statement "${name}" already exists`);
      statements.set(name, prepared);
      output.push('1');
    } else if (type === 'B') {
      yield true;
      const portal = body.string();
      const prepared = this.statement(body.string());
      body.take(2 * body.int16());
      const values = body.values();
      if (values.length !== prepared.parameters) throw new SqlError('08P01', 'wrong number of parameters');
      // An empty statement can be parsed in a failed transaction, but not bound.
      if (state.status === 'E' && prepared.verb.tag === '') throw ABORTED;
      this.checkAlive(prepared.verb);
      portals.set(portal, { prepared, values });
      output.push('2');
    } else if (type === 'E') {
      yield true;
      this.execute(this.portal(body.string()), false);
    } else if (type === 'D') {
      yield false;
      const ofStatement = body.take(1) === 'S';
      const { verb, parameters } = ofStatement
        ? this.statement(body.string())
        : this.portal(body.string()).prepared;
      if (verb.column !== undefined) this.checkAlive(verb);
      if (ofStatement) output.push(`t${int16(parameters)}${int32(TEXT_OID).repeat(parameters)}`);
      output.push(verb.column === undefined ? 'n' : rowDescription(verb.column));
    } else if (type === 'C') {
      yield false;
      (body.take(1) === 'S' ? statements : portals).delete(body.string());
      output.push('3');
    } else if (type === 'S') {
      yield false;
    } else {
      throw new Error(`the model server got a message of type ${JSON.stringify(type)}`);
    }
  }

  private parse(sql: string, declared = 0): Prepared {
    const { verb, groups } = recognize(sql);
    this.checkAlive(verb);
    const parameters = Math.max(declared, new Set(sql.match(/\$\d+/g)).size);
    return { verb, groups, parameters, parseZone: this.state.get('timezone') ?? '' };
  }

  private execute(
    { prepared: { verb, groups, parseZone }, values: given }: Portal,
    described: boolean,
  ): void {
    const { state, output } = this;
    this.checkAlive(verb);
    const args = groups.map((group) =>
      group[0] === '$' ? given[Number(group[1]) - 1] : group[0] === "'" ? group.slice(1, -1) : group,
    );
    const result = verb.run({ state, args, parseZone, values: given });
    if (verb.column !== undefined && typeof result === 'object') {
      if (described) output.push(rowDescription(verb.column));
      for (const row of result) output.push(`D${values(row)}`);
    }
    output.push(verb.tag === '' ? 'I' : `C${typeof result === 'string' ? result : verb.tag}\0`);
  }

  private statement(name: string): Prepared {
    const prepared = this.state.statements.get(name);
    if (prepared === undefined) throw noSuchStatement(name);
    return prepared;
  }

  private portal(name: string): Portal {
    const portal = this.portals.get(name);
    if (portal === undefined) throw new SqlError('34000', `portal "${name}" does not exist`);
    return portal;
  }

  private checkAlive({ exits }: Verb): void {
    if (this.state.status === 'E' && !exits) throw ABORTED;
  }

  /** The pairs of docs/module.md. Inside a transaction, the flags are those of the last idle moment. */
  private facts(): string {
    const { state } = this;
    let rest = pair('L', lsnOf(state.version)) + (state.lastCommit ? pair('C', state.lastCommit) : '');
    if (state.status === 'I') {
      const flag = (key: string, on: unknown): string => pair(key, on ? '1' : '0');
      this.idleFlags =
        flag('T', state.tempTable) +
        flag('A', state.advisoryLocks) +
        flag('M', state.tempSchema) +
        flag('Q', state.lastValue);
      const settings = Array.from(state.settings, (entry) => entry.join('='))
        .sort()
        .join('&');
      if (settings !== this.toldSettings) rest += pair('G', settings);
      this.toldSettings = settings;
    }
    // The module leaves out a name that a Parse has made again.
    const removed = [...new Set(state.deallocated.splice(0))].filter((name) => !state.statements.has(name));
    if (removed.length > 0) rest += pair('D', removed.join('&'));
    return this.idleFlags + rest;
  }
}

export function errorMessage(severity: string, { code, message, routine }: SqlError): Message {
  return `ES${severity}\0V${severity}\0C${code}\0M${message}\0R${routine}\0\0`;
}

/** The pooler never counts columns, so the first stands for all. */
function rowDescription(column: string): Message {
  return `T${int16(1)}${column}\0${int32(0)}${int16(0)}${int32(TEXT_OID)}${int16(0xffff)}${int32(-1)}${int16(0)}`;
}

function pair(key: string, value: string): string {
  const piece = value.slice(0, 255);
  return `\x01${key}${String.fromCharCode(piece.length)}${piece}${value.length > 255 ? pair(key, value.slice(255)) : ''}`;
}
