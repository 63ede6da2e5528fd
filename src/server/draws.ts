import {
  NOTHING_KNOWN,
  type Reading,
  type SessionSequences,
  type UnsavedValues,
  Values,
} from '../session/sequence-values.js';
import type { ServerHistory } from './history.js';

/** Of the shapes, and of the names, that are kept of one stay on a server. */
export const MAX_DRAWING_STATEMENTS = 16;

interface Server {
  readonly history: ServerHistory;
  readonly home: { readonly catalog: { readonly epoch: number }; saveSequences(server: Server): boolean };
  draws: Draws | undefined;
}

/** What a server said. A value is null if it is not defined there, and undefined if it could not be read. */
export interface Found extends Pick<Reading, 'lastval' | 'currvals'> {
  /** All that the statements' tables draw from, if that is known. */
  readonly defaults: readonly string[] | undefined;
}

/** What a client has run on a server that may have drawn from sequences, since its values were last read there. */
export class Draws implements UnsavedValues {
  readings: readonly Reading[] | undefined = undefined;
  readonly shapes = new Set<number>();
  /** Of tables and sequences. */
  readonly names = new Set<string>();
  /** Whether only the defaults of those tables can have drawn. */
  onlyDefaults = true;
  /** Whether setval is seen to be reached. */
  sets = false;
  /** Whether code has run that cannot be read. */
  opaque = false;
  /** Whether a statement has failed, and so may have drawn less than it usually does. */
  failed = false;
  /** Whether its client has moved on to another server. */
  requested = false;
  /** The catalog's, from before the first statement. */
  readonly epoch: number;
  private discarded = false;
  /** What the server had before. It tells the client's values from those of strangers. */
  private before: Values | undefined;

  constructor(
    private readonly server: Server,
    readonly clientId: number,
    readonly owner: SessionSequences,
  ) {
    this.epoch = server.home.catalog.epoch;
    this.before = server.history.lastRead;
    server.history.lastRead = undefined;
    owner.unsaved.push(this);
  }

  /** Whether the client's values can be told from any others. */
  get legible(): boolean {
    return this.server.history.sequences !== 'foreign' || this.before !== undefined;
  }

  add(shape: number, names: readonly string[], onlyDefaults: boolean): void {
    const fits = Math.max(this.shapes.size, this.names.size + names.length) <= MAX_DRAWING_STATEMENTS;
    this.onlyDefaults &&= onlyDefaults && (fits || this.shapes.has(shape));
    if (!fits) return;
    this.shapes.add(shape);
    for (const name of names) this.names.add(name);
  }

  onDiscarded(): void {
    this.discarded = true;
    this.before = undefined;
  }

  request(): void {
    this.requested = true;
    if (this.server.draws === this) this.server.home.saveSequences(this.server);
  }

  lose(): void {
    this.settle(NOTHING_KNOWN);
  }

  onNothingDrawn(): void {
    this.settle({ lastval: null, currvals: new Map(), complete: true });
  }

  onFound(found: Found): void {
    if (this.readings !== undefined) return;
    const { history } = this.server;
    const shared = history.sequences === 'foreign';
    const before = (shared ? this.before : undefined) ?? new Values();
    const { lastval, currvals, defaults = [] } = found;
    // A name may have meant another table at the time, so the values must bear out what is expected.
    const complete =
      this.onlyDefaults &&
      (lastval === null ||
        (defaults.every((oid) => currvals.get(oid)) &&
          defaults.some((oid) => currvals.get(oid) === lastval)));
    const reading = { lastval, currvals, complete };
    const own = shared ? changedSince(before, reading) : this.allowForSetval(reading);
    before.update(reading);
    history.lastRead = lastval === undefined ? undefined : before;
    this.settle(own);
  }

  /** A setval changes lastval too, if its sequence was the last to be drawn from, though that was on another server. */
  private allowForSetval(reading: Reading): Reading {
    const { lastval, currvals } = this.owner;
    if (reading.lastval !== null || !(this.sets || this.opaque)) return reading;
    const itsOwn = [...currvals].filter(([, value]) => value === lastval);
    const untouched = itsOwn.length > 0 && itsOwn.every(([oid]) => reading.currvals.get(oid) === null);
    const sure = untouched && !this.sets && this.owner.unsaved[0] === this;
    return sure ? reading : { ...reading, lastval: undefined };
  }

  private settle(reading: Reading): void {
    if (this.readings !== undefined) return;
    if (this.server.draws === this) this.server.draws = undefined;
    this.readings = this.discarded ? [NOTHING_KNOWN, reading] : [reading];
    this.owner.onRead();
  }
}

/** Where strangers' values were left in place, only one that has changed is the client's. */
function changedSince(before: Values, { lastval, currvals, complete }: Reading): Reading {
  const changed = (oid: string): boolean =>
    typeof currvals.get(oid) === 'string' &&
    (before.currvals.get(oid) ?? currvals.get(oid)) !== currvals.get(oid);
  const oids = [...currvals.keys()];
  const drew = typeof lastval === 'string' && (lastval !== before.lastval || oids.some(changed));
  const equal = oids.filter((oid) => currvals.get(oid) === lastval);
  const last = drew && complete && equal.length === 1 ? equal[0] : undefined;
  const own = (oid: string, value: string | undefined | null): string | undefined | null =>
    value === null || oid === last || changed(oid) ? value : undefined;
  return {
    lastval: drew ? lastval : undefined,
    currvals: new Map(Array.from(currvals, ([oid, value]) => [oid, own(oid, value)])),
    complete,
  };
}
