/**
 * The passwords that commands and files give for servers. There is one cache for all workers, so a command runs once
 * however many want its answer. The last password is used until there is a newer one: only a server knows that it has expired.
 */

import { setTimeout as delay } from 'node:timers/promises';
import type { PasswordSource } from '../../auth/password-source.js';
import { Turns } from '../../auth/turns.js';
import type { Log } from '../../io/log.js';
import { readPassword } from './read-password.js';

/** Beyond this many, the one that was used longest ago is forgotten. */
const MAX_CACHED_PASSWORDS = 1_000;
const MAX_FETCHES = 4;
/** Logins that fail cannot have one source asked more often than this. */
const MIN_FETCH_INTERVAL_MS = 1_000;
/** A renewal that has failed is tried again after this long, at the most. */
const RETRY_MS = 10_000;
/** One that no login has wanted for this long is forgotten. It is twice the default of server_lifetime. */
const UNUSED_PASSWORD_MS = 7_200_000;

/** Each with the key of its source. */
export type FetchedPasswords = readonly (readonly [key: string, password: string])[];

interface Entry {
  readonly key: string;
  readonly source: PasswordSource;
  password?: string;
  fetching?: Promise<void> | undefined;
  timer?: NodeJS.Timeout;
  /** Why the last fetch failed. A cause is logged once for as long as it lasts. */
  failure?: string | undefined;
  fetchedAtMs: number;
  usedAtMs: number;
}

export class PasswordCache {
  /** In order of last use. */
  private readonly entries = new Map<string, Entry>();
  private readonly turns = new Turns(MAX_FETCHES);
  private readonly closing = new AbortController();

  /** Those of the process before this one. No source is asked until a login names it, for the file may have dropped it. */
  private readonly inherited: Map<string, string>;

  constructor(
    private readonly log: Log,
    inherited: FetchedPasswords = [],
  ) {
    this.inherited = new Map(inherited);
  }

  get fetched(): FetchedPasswords {
    const own = [...this.entries.values()].flatMap(({ key, password }) =>
      password === undefined ? [] : [[key, password] as const],
    );
    return [...this.inherited, ...own].slice(-MAX_CACHED_PASSWORDS);
  }

  /** `refused` is a password that a server has just turned down. Undefined if the source has never given one. */
  async get(source: PasswordSource, refused?: string): Promise<string | undefined> {
    const entry = this.entryOf(source);
    const inherited = this.inherited.get(entry.key);
    if (inherited !== undefined) {
      this.inherited.delete(entry.key);
      entry.password = inherited;
      void this.fetch(entry);
    }
    if (entry.password === undefined || entry.password === refused) await this.fetch(entry);
    // A password is changed on the server first, and reaches its source a moment later.
    if (refused !== undefined && entry.password === refused && !entry.failure) await this.fetch(entry);
    return entry.password;
  }

  clear(): void {
    this.inherited.clear();
    for (const entry of this.entries.values()) this.forget(entry);
  }

  /** Ends the commands that are running. */
  close(): void {
    this.closing.abort();
    this.clear();
  }

  private entryOf(source: PasswordSource): Entry {
    const { entries } = this;
    const key = JSON.stringify(source);
    const entry = entries.get(key) ?? { key, source, fetchedAtMs: Number.NEGATIVE_INFINITY, usedAtMs: 0 };
    const [oldest] = entries.values();
    if (!entries.delete(key) && oldest && entries.size >= MAX_CACHED_PASSWORDS) this.forget(oldest);
    entries.set(key, entry);
    entry.usedAtMs = performance.now();
    return entry;
  }

  private forget({ key, timer }: Entry): void {
    clearTimeout(timer);
    this.entries.delete(key);
  }

  /** Joins the fetch that is under way, if there is one. It never fails. */
  private fetch(entry: Entry): Promise<void> {
    entry.fetching ??= this.renew(entry).then(() => {
      entry.fetching = undefined;
      this.schedule(entry);
    });
    return entry.fetching;
  }

  private async renew(entry: Entry): Promise<void> {
    const { source } = entry;
    const { signal } = this.closing;
    const fields = { [source.kind]: source.words[0] };
    const earlyMs = entry.fetchedAtMs + MIN_FETCH_INTERVAL_MS - performance.now();
    clearTimeout(entry.timer);
    try {
      if (earlyMs > 0) await delay(earlyMs, undefined, { ref: false });
      entry.password = await this.turns.take(() => {
        entry.fetchedAtMs = performance.now();
        return readPassword(source, signal);
      });
      if (entry.failure !== undefined) this.log.info(fields, "a server's password can be fetched again");
      entry.failure = undefined;
    } catch (error) {
      const cause = (error as Error).message;
      if (cause !== entry.failure && !signal.aborted)
        this.log.warn({ ...fields, cause }, "could not fetch a server's password");
      entry.failure = cause;
    }
  }

  private schedule(entry: Entry): void {
    const { refreshMs } = entry.source;
    if (refreshMs === 0 || this.entries.get(entry.key) !== entry || this.closing.signal.aborted) return;
    const onDue = (): void =>
      performance.now() - entry.usedAtMs > UNUSED_PASSWORD_MS ? this.forget(entry) : void this.fetch(entry);
    entry.timer = setTimeout(onDue, entry.failure ? Math.min(refreshMs, RETRY_MS) : refreshMs).unref();
  }
}
