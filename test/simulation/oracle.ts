import { CANCELED, Interpreter, type Prepared } from './interpreter.js';
import { Ledger } from './ledger.js';
import { errorField, int32, type Message } from './messages.js';
import { SessionState, SqlError } from './session-state.js';
import { NO_LAST_VALUE, VERSION_DIGITS } from './vocabulary.js';
import type { Segment } from './workload.js';
import { describe } from './world.js';

/** Plays a client's requests on a direct connection of its own, and says where the pooler's replies differ. */
export class Oracle {
  readonly state: SessionState<Prepared>;
  private readonly interpreter: Interpreter;
  private readonly own: Ledger;
  /** The writes of the transaction that is open. */
  private undecided: string[] = [];
  /** Names that a segment which failed was to define. The pooler cannot always tell how far it got. */
  private readonly vague = new Set<string>();
  /** Whether the last segment drew the value of lastval, and had no error. */
  private justDrew = false;
  /** The version that the client's last write made. */
  written = 0;

  constructor(
    private readonly ledger: Ledger,
    startup: ReadonlyMap<string, string>,
    private readonly fail: (failure: string) => void,
  ) {
    const defaults = Array.from(startup, ([name, value]) => [name.toLowerCase(), value] as const);
    this.own = new Ledger(fail);
    this.state = new SessionState(this.own, false, defaults);
    this.interpreter = new Interpreter(this.state, false);
  }

  /** `replies` end with ReadyForQuery, unless the connection was lost. They have no ParameterStatus or notice. */
  check(segment: Segment, replies: readonly Message[], serverLost: boolean): void {
    const expected = this.play(segment, replies, this.justDrew && !serverLost);
    this.justDrew =
      segment.writes.includes(this.state.lastValue ?? '') && !replies.some(([type]) => type === 'E');
    const blur = (message: Message): Message =>
      this.vague.size > 0 && message?.[0] === 'D' ? message.replaceAll(int32(-1), int32(0)) : message;
    const at = replies.findIndex((reply, at) => !same(blur(reply), blur(expected[at])));
    if (replies.some(([type]) => type === 'E')) for (const name of segment.defines) this.vague.add(name);
    for (const name of this.state.placeholders) this.vague.delete(name);
    if (at >= 0) {
      this.fail(
        `got ${describe(replies[at], false)}\n  where a direct connection gives ${describe(expected[at], false)}`,
      );
    } else if (replies.at(-1)?.[0] === 'Z') {
      this.checkWrites(segment);
    }
  }

  /** The client has left with nothing unanswered, so its transaction must never commit. */
  forsake(): void {
    for (const token of this.undecided) this.ledger.forsaken.add(token);
  }

  /**
   * Three errors are taken on trust, at the place where they came: a cancel, a lastval that is not known, and a statement that
   * needs another server too late. The last cannot be for the first statement of a session that holds nothing. With
   * `promised`, the value of lastval must be known to the first statement, if that is a text by itself.
   */
  private play({ requests }: Segment, replies: readonly Message[], promised: boolean): Message[] {
    const { interpreter, state } = this;
    const errorAt = replies.findIndex((reply) => reply[0] === 'E');
    const [code, message] = ['C', 'M'].map((field) =>
      errorAt < 0 ? '' : errorField(replies[errorAt], field),
    );
    const first = !replies.slice(0, errorAt).some(([type]) => type === 'C');
    const bare = !requests.some((request) => request.includes('lastval();'));
    const tied = state.status !== 'I' || state.pinned || !first;
    const imposed =
      message.includes('too late to move') && tied
        ? new SqlError(code, message)
        : (promised && first && bare ? [CANCELED] : [CANCELED, NO_LAST_VALUE]).find(
            (error) => error.code === code,
          );
    for (const request of requests) {
      const work = interpreter.handle(request);
      // PostgreSQL describes a Query's rows before it computes them, where the model does both in one step.
      const described = code === CANCELED.code && request[0] === 'Q' && replies[errorAt - 1]?.[0] === 'T';
      while (!work.next().done) {
        if (described && interpreter.output.length === errorAt - 1)
          interpreter.output.push(replies[errorAt - 1] as Message);
        if (imposed && interpreter.output.length === errorAt) work.throw(imposed);
      }
    }
    return interpreter.output.splice(0).filter((message) => message[0] !== 'S');
  }

  private checkWrites({ writes }: Segment): void {
    const { ledger, own } = this;
    for (const token of writes) {
      if (ledger.run.has(token) !== own.run.has(token))
        this.fail(`was not told whether ${token} ran: it did${ledger.run.has(token) ? '' : ' not'}`);
    }
    const open = this.state.status === 'T' ? this.state.transaction.writes : [];
    for (const token of [...this.undecided, ...writes].filter((token) => !open.includes(token))) {
      const version = ledger.committed.get(token);
      if (own.committed.has(token) !== (version !== undefined))
        this.fail(`was misled about ${token}, which is${version ? '' : ' not'} committed`);
      if (version === undefined) ledger.forsaken.add(token);
      else this.written = Math.max(this.written, version);
    }
    this.undecided = [...open];
  }
}

/** The version of the ledger that a read saw, if this is its row. */
export function versionIn(reply: Message): number | undefined {
  return reply[0] === 'D' && reply.at(-VERSION_DIGITS - 1) === '@'
    ? Number(reply.slice(-VERSION_DIGITS))
    : undefined;
}

function same(reply: Message, expected: Message | undefined): boolean {
  if (reply === expected) return true;
  if (reply[0] !== expected?.[0]) return false;
  if (reply[0] === 'E')
    return ['C', 'M'].every((field) => errorField(reply, field) === errorField(expected, field));
  return (
    versionIn(reply) !== undefined && reply.slice(0, -VERSION_DIGITS) === expected.slice(0, -VERSION_DIGITS)
  );
}
