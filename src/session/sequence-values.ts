/**
 * What currval and lastval return for a session.
 *
 * The values stay on the server where they were drawn for as long as only their client uses it. Before anyone else does, or
 * it is closed, they are read into the session: see server/sequences.ts. Whatever may have been outdated unseen is dropped.
 */

/** Of a session's sequences, these many of the latest keep their values. */
export const MAX_SAVED_SEQUENCES = 16;

/** What was found on a server that a client may have drawn on. */
export interface Reading {
  /** Undefined if it is not known, and null if the client has left it as it was. */
  readonly lastval: string | undefined | null;
  /** The same for each sequence, by OID. */
  readonly currvals: ReadonlyMap<string, string | undefined | null>;
  /** Whether all other sequences are as they were. */
  readonly complete: boolean;
}

export const NOTHING_KNOWN: Reading = { lastval: undefined, currvals: new Map(), complete: false };

export class Values {
  lastval: string | undefined = undefined;
  /** By OID, the latest last. */
  readonly currvals = new Map<string, string>();

  get empty(): boolean {
    return this.lastval === undefined && this.currvals.size === 0;
  }

  update({ lastval, currvals, complete }: Reading): void {
    if (lastval !== null) this.lastval = lastval;
    if (!complete) for (const oid of this.currvals.keys()) if (!currvals.has(oid)) this.currvals.delete(oid);
    for (const [oid, value] of currvals) {
      if (value !== null) this.currvals.delete(oid);
      if (typeof value === 'string') this.currvals.set(oid, value);
    }
    for (const oid of this.currvals.keys())
      if (this.currvals.size > MAX_SAVED_SEQUENCES) this.currvals.delete(oid);
  }
}

/** A client's stay on one server, where it may have drawn values. */
export interface UnsavedValues {
  /** Present once they have been read, or lost. */
  readonly readings: readonly Reading[] | undefined;
  /** Has them read as soon as the server is free. */
  request(): void;
  lose(): void;
}

export class SessionSequences extends Values {
  /** The oldest is first. All but the last are being read. */
  readonly unsaved: UnsavedValues[] = [];
  /** Whether it has been seen to call currval or lastval where no saved value can stand in. */
  needsServer = false;
  /** Whether it has made a bare call of either, and one of currval. */
  asks = false;
  asksCurrval = false;
  /** Called once, when more has been saved. */
  onSaved: (() => void) | undefined = undefined;

  /** Servers may answer in any order, but later values must replace earlier ones. */
  onRead(): void {
    const { unsaved, onSaved } = this;
    while (unsaved[0]?.readings !== undefined)
      for (const reading of unsaved.shift()?.readings ?? []) this.update(reading);
    this.onSaved = undefined;
    onSaved?.();
  }

  forget(): void {
    for (const values of [...this.unsaved]) values.lose();
    this.update(NOTHING_KNOWN);
  }
}
