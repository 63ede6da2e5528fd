/**
 * What a lazy block must know of a server to answer by itself: its session's defaults, and whether a local value is accepted.
 *
 * Each is tried on a pooled server that has the session's settings. The answer serves all sessions with such settings, for a
 * second, or until a role is changed through the pooler. One that is in use is renewed ahead of time, so no one waits for it.
 */

import type { Pool } from '../../pool/pool.js';
import { type Waiter, WaitNode } from '../../pool/wait-queue.js';
import { query } from '../../server/internal-query.js';
import { applySettings, isSetUp } from '../../server/maintenance.js';
import type { Server } from '../../server/server.js';
import { literal } from '../../session/apply.js';
import { commonPart } from '../../session/carried-settings.js';
import { hex, unhex } from '../../session/custom-names.js';
import { type Need, NO_NEED } from '../../session/history.js';
import type { Session } from '../../session/session.js';
import { Settings } from '../../session/settings.js';
import { DEFAULT_ISOLATION, timeoutsOf } from '../../session/timeouts.js';
import { BoundedCache } from '../../sql/bounded-cache.js';
import { foldName, isCustomName } from '../../sql/setting-names.js';
import type { Row } from '../../wire/backend.js';

const LIFETIME_MS = 1_000;
/** Of the finding that a name belongs to no library, on which no privilege bears. */
const PLACEHOLDER_LIFETIME_MS = 20_000;
const MAX_TRIALS = 8192;
const MAX_TRIAL_KEY_BYTES = 4 * 1024 * 1024;

export const IDLE_TIMEOUT = 'idle_in_transaction_session_timeout';
export const TRANSACTION_TIMEOUT = 'transaction_timeout';

/** A statement that gives one setting a local value. */
export interface Attempt {
  readonly name: string;
  readonly sql: string;
}

export interface Outcome {
  /** As the server shows them. Empty if it refused, or could not be asked. */
  readonly values: Settings;
  /** What it reported by ParameterStatus. */
  readonly reported: Settings;
  /** Whether the name is a custom one that no library has, and so takes any value as it is. */
  readonly placeholder: boolean;
}

const REFUSED: Outcome = { values: Settings.NONE, reported: Settings.NONE, placeholder: false };

interface Entry {
  readonly generation: Session['generation'];
  /** `Logins.changes` before it was tried. */
  readonly changes: number;
  outcome: Outcome | undefined;
  knownAtMs: number;
  /** Present while it is being tried. */
  waiting: ((outcome: Outcome) => void)[] | undefined;
}

const trialsByPool = new WeakMap<Pool, Trials>();

export class Trials {
  private readonly entries = new BoundedCache<Entry>(MAX_TRIALS, MAX_TRIAL_KEY_BYTES);
  /** When each name was last found to be one. */
  private readonly placeholders = new BoundedCache<{ readonly atMs: number; renewing: boolean }>(
    MAX_TRIALS,
    MAX_TRIAL_KEY_BYTES,
  );

  private constructor(private readonly pool: Pool) {}

  static of(pool: Pool): Trials {
    let trials = trialsByPool.get(pool);
    if (trials === undefined) {
      trials = new Trials(pool);
      trialsByPool.set(pool, trials);
    }
    return trials;
  }

  /** Whether the name is known to take any value. One client is told no ahead of time, and its trial renews that for all. */
  isPlaceholder(name: string, nowMs: number): boolean {
    const known = this.placeholders.get(name);
    if (known === undefined || nowMs - known.atMs >= PLACEHOLDER_LIFETIME_MS) return false;
    if (known.renewing || nowMs - known.atMs < PLACEHOLDER_LIFETIME_MS / 2) return true;
    known.renewing = true;
    return false;
  }

  /**
   * The outcome of an attempt under these settings, or with no attempt, the defaults of a transaction. If that is not known,
   * `done` is called with it later.
   */
  find(
    session: Session,
    settings: Settings,
    attempt: Attempt | undefined,
    nowMs: number,
    done: (outcome: Outcome) => void,
  ): Outcome | undefined {
    const { generation, login } = session;
    const { changes } = this.pool.logins;
    const key = `${attempt?.sql ?? ''}\0${login.key}\0${commonPart(settings).key}`;
    let entry = this.entries.get(key);
    if (entry === undefined || entry.generation !== generation || entry.changes !== changes) {
      entry = {
        generation,
        changes,
        outcome: undefined,
        knownAtMs: Number.NEGATIVE_INFINITY,
        waiting: undefined,
      };
      this.entries.set(key, entry);
    }
    const ageMs = nowMs - entry.knownAtMs;
    if (ageMs >= LIFETIME_MS / 2 && entry.waiting === undefined)
      this.renew(entry, session, settings, attempt);
    if (ageMs < LIFETIME_MS) return entry.outcome;
    entry.waiting?.push(done);
    return undefined;
  }

  private renew(entry: Entry, session: Session, settings: Settings, attempt: Attempt | undefined): void {
    const { pool } = this;
    const { login, startup, traces, generation, wholePacket } = session;
    const waiting: Entry['waiting'] = [];
    entry.waiting = waiting;
    const trial = new Trial(
      pool,
      { login, startup, settings, traces, generation, wholePacket },
      attempt,
      (outcome) => {
        entry.outcome = outcome;
        entry.knownAtMs = pool.runtime.now();
        entry.waiting = undefined;
        if (attempt !== undefined && outcome.placeholder)
          this.placeholders.set(attempt.name, { atMs: entry.knownAtMs, renewing: false });
        for (const done of waiting) done(outcome);
      },
    );
    pool.runtime.defer(() => trial.start(attempt === undefined || entry.outcome !== undefined));
  }
}

class Trial implements Waiter {
  /** No client has this one. */
  readonly id = -1;
  readonly waitNode: WaitNode<Waiter> = new WaitNode<Waiter>(this);
  readonly need: Need;

  constructor(
    private readonly pool: Pool,
    readonly session: Waiter['session'],
    private readonly attempt: Attempt | undefined,
    private readonly done: (outcome: Outcome) => void,
  ) {
    this.need = attempt && isCustomName(attempt.name) ? { ...NO_NEED, defines: [attempt.name] } : NO_NEED;
  }

  /** One that many depend on goes to the head of the queue. */
  start(ahead: boolean): void {
    const server = this.pool.acquire(this, ahead);
    if (server !== undefined) this.onGranted(server);
  }

  onGranted(server: Server): void {
    const { attempt, session } = this;
    server.disown(session.settings);
    server.lastClientId = 0;
    const ask = (): void => (attempt ? this.tryOut(server, attempt) : this.askDefaults(server));
    if (isSetUp(server, session)) ask();
    else applySettings(server, session, ({ error }) => (error ? this.end(server, REFUSED) : ask()));
  }

  onRefused(): void {
    this.done(REFUSED);
  }

  onOutdated(): void {
    this.pool.withdraw(this);
    this.done(REFUSED);
  }

  private askDefaults(server: Server): void {
    const timeouts = timeoutsOf(server.reported).filter((name) => name === TRANSACTION_TIMEOUT);
    const names = [DEFAULT_ISOLATION, IDLE_TIMEOUT, ...timeouts];
    query(server, names.map((name) => `SHOW ${name}`).join('; '), ({ rows, error }) => {
      const values = Settings.of(names.map((name, at) => [name, rows[at]?.[0] ?? '']));
      this.end(server, error ? REFUSED : { ...REFUSED, values });
    });
  }

  /** A server reports changes only at a ReadyForQuery, so the ROLLBACK is a Query of its own. */
  private tryOut(server: Server, { name, sql }: Attempt): void {
    const before = server.reported;
    let outcome = REFUSED;
    for (const defined of this.need.defines) server.history.add(defined);
    const listed = isCustomName(name)
      ? `EXISTS (SELECT FROM pg_catalog.pg_settings WHERE pg_catalog.lower(name) OPERATOR(pg_catalog.=) ${literal(name)})`
      : 'true';
    const show = `SELECT ${hex(`pg_catalog.current_setting(${literal(name)})`)}, ${listed}`;
    // The newline ends a comment.
    query(server, `BEGIN ISOLATION LEVEL READ COMMITTED; ${sql}\n; ${show}`, ({ rows, error }) => {
      if (error === undefined) outcome = outcomeOf(name, rows.at(-1) ?? [], before, server.reported);
    });
    query(server, 'ROLLBACK', ({ error }) => {
      if (error !== undefined) server.close('error', `could not roll back: ${error.message}`);
      this.end(server, outcome);
    });
  }

  private end(server: Server, outcome: Outcome): void {
    this.pool.release(server);
    this.done(outcome);
  }
}

function outcomeOf(name: string, [value, listed]: Row, before: Settings, after: Settings): Outcome {
  const reported = [...after].filter(([other, now]) => foldName(other) === name || before.get(other) !== now);
  return {
    values: Settings.of([[name, unhex(value)]]),
    reported: Settings.of(reported),
    placeholder: listed === 'f',
  };
}
