/** Keeps an outage to a few lines of the log: one for each cause, counts now and then, and one when it is over. */

import type { Log } from './log.js';

const REPORT_INTERVAL_MS = 10_000;
/** Beyond these, the oldest is forgotten, and is logged as new if it comes again. */
const MAX_OUTAGES = 256;
const MAX_CAUSES = 8;

/** A host, or with a database and a user, one kind of login on it. */
export interface OutageSubject {
  readonly server: string;
  readonly database?: string;
  readonly user?: string;
}

export interface OutageStatus extends OutageSubject {
  /** That of the last attempt. */
  readonly cause: string;
  readonly ageMs: number;
  readonly lastAttemptAgoMs: number;
  /** The clients that were turned away. */
  readonly refused: number;
}

interface Outage {
  readonly fields: OutageSubject;
  readonly sinceMs: number;
  /** Those that have been logged. */
  readonly causes: string[];
  reportedAtMs: number;
  last: { readonly cause: string; readonly atMs: number };
  attempts: number;
  clients: number;
}

/** What a client is told in place of another attempt. */
export function cachedMessage(cause: string): string {
  return `server login has been failing, cached error: ${cause} (server_login_retry)`;
}

/** Each worker has one. A key stands for what is out: a host, or one kind of login on it. */
export class OutageLog {
  private readonly outages = new Map<string, Outage>();
  /** The hosts on which a server has ever been opened. Only the configuration names hosts. */
  readonly reached = new Set<string>();

  constructor(
    private readonly log: Log,
    private readonly now: () => number,
  ) {}

  /** `subject` names what is out, and `fields` the attempt. */
  onFailure(key: string, subject: OutageSubject, cause: string, fields = subject): void {
    const last = { cause, atMs: this.now() };
    const outage = this.outages.get(key) ?? this.begin(key, subject, last);
    outage.last = last;
    outage.attempts++;
    if (outage.causes.includes(cause)) {
      this.report(outage, cause);
      return;
    }
    if (outage.causes.push(cause) > MAX_CAUSES) outage.causes.shift();
    this.log.warn({ ...fields, cause }, 'could not open a server');
  }

  onSuccess(key: string): void {
    const outage = this.outages.get(key);
    this.outages.delete(key);
    if (outage !== undefined) this.log.info(this.countsOf(outage), 'servers can be opened again');
  }

  /** For how long it has been out. */
  ageOf(key: string): number {
    return this.now() - (this.outages.get(key)?.sinceMs ?? this.now());
  }

  /** Counts a client that is turned away with this message, if an outage is the cause. It then needs no line of its own. */
  countClient(message: string): boolean {
    for (const outage of this.outages.values()) {
      const cause = outage.causes.find((each) => message === each || message === cachedMessage(each));
      if (cause === undefined) continue;
      outage.clients++;
      this.report(outage, cause);
      return true;
    }
    return false;
  }

  /** An outage lasts until an attempt succeeds, so one for a database that nobody asks for again never ends. */
  list(): OutageStatus[] {
    const nowMs = this.now();
    return Array.from(this.outages.values(), ({ fields, sinceMs, last, clients }) => ({
      ...fields,
      cause: last.cause,
      ageMs: nowMs - sinceMs,
      lastAttemptAgoMs: nowMs - last.atMs,
      refused: clients,
    }));
  }

  private begin(key: string, fields: OutageSubject, last: Outage['last']): Outage {
    const nowMs = this.now();
    const outage = { fields, sinceMs: nowMs, causes: [], reportedAtMs: nowMs, last, attempts: 0, clients: 0 };
    const [oldest = ''] = this.outages.keys();
    if (this.outages.size >= MAX_OUTAGES) this.outages.delete(oldest);
    this.outages.set(key, outage);
    return outage;
  }

  private report(outage: Outage, cause: string): void {
    if (this.now() - outage.reportedAtMs < REPORT_INTERVAL_MS) return;
    outage.reportedAtMs = this.now();
    this.log.warn({ ...this.countsOf(outage), cause }, 'still cannot open a server');
  }

  private countsOf({ fields, sinceMs, attempts, clients }: Outage): object {
    return { ...fields, seconds: Math.round((this.now() - sinceMs) / 1000), attempts, refused: clients };
  }
}
