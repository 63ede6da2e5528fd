/**
 * The states of a relay, and every transition between them.
 *
 * A relay joins one client to whichever server it has. Requests stream to the server and replies stream back, with the
 * server's reply queue saying whose each reply is. Three things say where it stands.
 *
 * Its phase says who has the floor. A client that is given a server is `relaying`. When the server has answered all and no
 * transaction is open, the pooler settles what the client has left there, in as many of the settling phases as it takes. The
 * client's messages wait meanwhile, and it gets its ReadyForQuery only afterwards. It then gives up the server, or keeps it.
 *
 *     detached ──► relaying ◄──► awaiting cancel, restoring, checking code, unlistening, probing, reading sequences
 *        ▲          │  ▲
 *        │          ▼  │
 *        └───── pinned, lingering            (any phase ends in `detached` when the client or the server goes)
 *
 * Before a statement that names what the catalog cache lacks, the pooler has the floor too. It is then `looking up`, and
 * afterwards goes back to the phase that it was in. If what it sends a new server first should fail, it is `backing out` until it
 * is detached: see opening.ts.
 *
 * Its segment says what has been sent since the last Sync or Query: nothing, some extended-protocol request (`open`), or one
 * that made a portal (`bound`). After an error the server passes over the rest of a segment, which `Server.skipping` says.
 *
 * And it may be waiting. The relay runs ahead of the server where it safely can. Where the meaning of a message depends on an
 * answer that is still to come, the message is held, and simply tried again whenever the server has said something. So a
 * method that returns a `Wait` must have changed nothing that another try would repeat. `waitFor` goes further, and holds
 * every message until the server owes nothing.
 */

const SETTLING = [
  'awaiting cancel',
  'restoring',
  'checking code',
  'unlistening',
  'probing',
  'reading sequences',
  'looking up',
  'backing out',
] as const;

type SettlingPhase = (typeof SETTLING)[number];
type Phase = 'detached' | 'relaying' | 'pinned' | 'lingering' | SettlingPhase;
type Segment = 'none' | 'open' | 'bound';

/** What a client's message is held for. The console shows these. */
export type Wait =
  | SettlingPhase
  | 'earlier replies'
  | 'another server'
  | 'its turn'
  | 'BEGIN'
  | 'its settings'
  | 'COPY'
  | 'LISTEN'
  | 'RESET'
  | 'DEALLOCATE'
  | 'a Parse'
  | 'a library'
  | 'sequence values'
  | 'a command'
  | 'lazy blocks'
  | 'other sessions';

const SETTLED: readonly Phase[] = ['relaying', 'detached'];

const TRANSITIONS: Readonly<Record<Phase, readonly Phase[]>> = {
  detached: ['relaying'],
  relaying: ['detached', 'pinned', 'lingering', ...SETTLING],
  // A listener that was pinned for want of a shared connection moves to one as soon as there is one.
  pinned: ['relaying', 'detached', 'unlistening', 'looking up'],
  lingering: [...SETTLED, 'looking up'],
  'looking up': [...SETTLED, 'pinned', 'lingering'],
  'backing out': ['detached'],
  'awaiting cancel': SETTLED,
  restoring: SETTLED,
  'checking code': SETTLED,
  unlistening: SETTLED,
  probing: SETTLED,
  'reading sequences': SETTLED,
};

export class RelayState {
  private currentPhase: Phase = 'detached';
  private currentSegment: Segment = 'none';
  private barrier: Wait | undefined = undefined;
  private barrierAfterSegment: Wait | undefined = undefined;

  get phase(): Phase {
    return this.currentPhase;
  }

  /** Whether the client has a server. */
  get active(): boolean {
    return this.currentPhase !== 'detached';
  }

  /** Whether it has one that it is not using. */
  get kept(): boolean {
    return this.currentPhase === 'pinned' || this.currentPhase === 'lingering';
  }

  /** The phase, if the pooler has the floor. */
  get settling(): SettlingPhase | undefined {
    const phase = this.currentPhase;
    return phase === 'relaying' || phase === 'detached' || phase === 'pinned' || phase === 'lingering'
      ? undefined
      : phase;
  }

  get segmentOpen(): boolean {
    return this.currentSegment !== 'none';
  }

  get segmentBound(): boolean {
    return this.currentSegment === 'bound';
  }

  /** What all messages are held for, until the server owes nothing. */
  get waitingFor(): Wait | undefined {
    return this.barrier;
  }

  enter(phase: Phase): void {
    if (!TRANSITIONS[this.currentPhase].includes(phase))
      throw new Error(`a relay cannot go from ${this.currentPhase} to ${phase}`);
    // What it waited for was owed by another server.
    if (this.currentPhase === 'detached') this.barrier = undefined;
    this.currentPhase = phase;
  }

  /** Enters a phase, and returns what ends it and then calls `next`. That does nothing if the client has gone meanwhile. */
  during<Arguments extends unknown[]>(
    phase: SettlingPhase,
    next: (...given: Arguments) => void,
  ): (...given: Arguments) => void {
    this.enter(phase);
    return (...given) => {
      if (!this.active) return;
      this.enter('relaying');
      next(...given);
    };
  }

  openSegment(): void {
    if (this.currentSegment === 'none') this.currentSegment = 'open';
  }

  bindSegment(): void {
    this.currentSegment = 'bound';
  }

  closeSegment(): void {
    this.currentSegment = 'none';
    this.barrier ??= this.barrierAfterSegment;
    this.barrierAfterSegment = undefined;
  }

  waitFor(reason: Wait): Wait {
    this.barrier ??= reason;
    return this.barrier;
  }

  /** Lets the open segment be completed first. */
  waitAfterSegmentFor(reason: Wait): void {
    this.barrierAfterSegment ??= reason;
  }

  /** The server owes nothing. */
  onDrained(): void {
    this.barrier = undefined;
  }
}
