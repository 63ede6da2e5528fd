/** One simulated client: it picks a script, waits for its turn, runs it, tries it again if need be, and counts it. */

import type { Conninfo } from '../../client/conninfo.js';
import type { DatabaseError } from '../../client/errors.js';
import { add } from '../../stats/grid.js';
import { Status } from '../../wire/protocol.js';
import { CommandError } from '../script/command-error.js';
import type { Random } from '../script/random.js';
import type { Scope } from '../script/script.js';
import type { Alarms } from './alarms.js';
import type { Load } from './load.js';
import { type Program, ScriptRunner } from './script-runner.js';
import { Cell, CommandCell, commandCell, countTransaction } from './tally.js';
import { DEADLOCK, describeError, isRetryable, type LinkListener, WireLink } from './wire-link.js';

/** What the clients of a thread have in common. */
export interface Crew {
  readonly load: Load;
  readonly alarms: Alarms;
  /** On the clock of `performance.now`. No transaction begins after it. */
  readonly endsAt: number;
  chooseProgram(random: Random): Program;
  /** When the next transaction of a load with a rate is due. */
  nextTurn(): number;
  onDone(abort?: string): void;
}

export class Client implements LinkListener {
  private runner: ScriptRunner | undefined;
  private program: Program | undefined;
  private transactionsLeft: number;
  private scheduledAt = 0;
  private startedAt = 0;
  private sleepsUntil = 0;
  private tries = 0;
  /** The error for which the transaction is being rolled back. */
  private failure: DatabaseError | undefined;
  private done = false;

  constructor(
    private readonly id: number,
    private readonly connection: Conninfo,
    private readonly scope: Scope,
    private readonly crew: Crew,
  ) {
    const { length } = crew.load;
    this.transactionsLeft = 'transactions' in length ? length.transactions : Number.POSITIVE_INFINITY;
  }

  async connect(): Promise<void> {
    this.runner = new ScriptRunner(this.crew.load, this.scope, await WireLink.open(this.connection, this));
  }

  disconnect(): void {
    this.runner?.link.close();
    this.runner = undefined;
  }

  /** Begins the next transaction, or waits until it is due. */
  readonly next = (now = performance.now()): void => {
    const { crew } = this;
    const { rate, latencyLimitMs = Number.POSITIVE_INFINITY } = crew.load;
    while (this.transactionsLeft-- > 0 && now < crew.endsAt && !this.done) {
      this.program = crew.chooseProgram(this.scope.random);
      this.scheduledAt = rate === undefined ? now : crew.nextTurn();
      if (this.scheduledAt >= crew.endsAt) break;
      if (this.scheduledAt < now - latencyLimitMs) {
        add(this.program.row, Cell.Skipped);
        continue;
      }
      if (this.scheduledAt > now) crew.alarms.set(this.scheduledAt, this.onTurn);
      else this.begin(now);
      return;
    }
    this.finish();
  };

  onReady(error: DatabaseError | undefined): void {
    const { link } = this.runner as ScriptRunner;
    if (error !== undefined && (!isRetryable(error) || this.failure !== undefined)) {
      this.abort(describeError(error));
    } else if (error !== undefined && link.status !== Status.Idle) {
      this.failure = error;
      link.query('ROLLBACK');
      link.send();
    } else {
      const failure = error ?? this.failure;
      if (failure === undefined) this.advance(true);
      else this.onFailed(failure);
    }
  }

  onLost(reason: string): void {
    this.abort(reason);
  }

  private readonly onTurn = (): void => {
    const now = performance.now();
    if (now < this.scheduledAt) this.finish();
    else this.begin(now);
  };

  /** The end of the load wakes everyone, but a script that has begun runs to its end. */
  private readonly onSlept = (): void => {
    if (performance.now() < this.sleepsUntil && !this.done)
      this.crew.alarms.set(this.sleepsUntil, this.onSlept);
    else this.advance(false);
  };

  private begin(now: number): void {
    if (this.done) return;
    this.startedAt = now;
    this.tries = 0;
    this.scope.random.save();
    if (this.runner === undefined) void this.reconnect();
    else this.attempt();
  }

  private async reconnect(): Promise<void> {
    const { row } = this.program as Program;
    try {
      await this.connect();
    } catch (error) {
      return this.finish(`client ${this.id} aborted while connecting: ${(error as Error).message}`);
    }
    add(row, Cell.Connections);
    const now = performance.now();
    add(row, Cell.ConnectMs, now - this.startedAt);
    this.startedAt = now;
    if (this.crew.load.rate === undefined) this.scheduledAt = now;
    if (this.done) this.disconnect();
    else this.attempt();
  }

  private attempt(): void {
    this.tries++;
    this.failure = undefined;
    this.runner?.rewind();
    this.advance(false);
  }

  private advance(answered: boolean): void {
    if (this.done) return;
    const runner = this.runner as ScriptRunner;
    try {
      const wait = runner.advance(this.program as Program);
      if (wait === 'answer') return;
      if (wait !== 'done') {
        this.sleepsUntil = performance.now() + wait;
        this.crew.alarms.set(this.sleepsUntil, this.onSlept);
        return;
      }
      if (runner.link.status !== Status.Idle)
        throw new CommandError('end of script reached without completing the last transaction');
    } catch (error) {
      if (!(error instanceof CommandError)) throw error;
      this.abort(error.message);
      return;
    }
    const now = performance.now();
    const { row } = this.program as Program;
    const latencyMs = now - this.scheduledAt;
    countTransaction(row, latencyMs, this.startedAt - this.scheduledAt);
    if (latencyMs > (this.crew.load.latencyLimitMs ?? latencyMs)) add(row, Cell.Late);
    this.endTransaction();
    // A script that never waits would otherwise keep the thread to itself.
    if (answered) this.next(now);
    else setImmediate(this.next);
  }

  private onFailed(failure: DatabaseError): void {
    const { row } = this.program as Program;
    const { at } = this.runner as ScriptRunner;
    const { maxTries, latencyLimitMs = Number.POSITIVE_INFINITY } = this.crew.load;
    const now = performance.now();
    if (this.tries !== maxTries && now - this.scheduledAt <= latencyLimitMs && now < this.crew.endsAt) {
      add(row, commandCell(at, CommandCell.Retries));
      this.scope.random.restore();
      this.attempt();
      return;
    }
    add(row, commandCell(at, CommandCell.Failures));
    add(row, failure.code === DEADLOCK ? Cell.DeadlockFailures : Cell.SerializationFailures);
    this.endTransaction();
    this.next(now);
  }

  private endTransaction(): void {
    const { row } = this.program as Program;
    if (this.tries > 1) {
      add(row, Cell.Retried);
      add(row, Cell.Retries, this.tries - 1);
    }
    if (this.crew.load.reconnect) this.disconnect();
  }

  private abort(reason: string): void {
    const { id, program, runner } = this;
    const command = program?.script.commands[runner?.at ?? -1];
    const place =
      program && command
        ? ` in command ${runner?.at} (${program.script.name}:${command.line}:${command.column})`
        : '';
    this.finish(`client ${id}${program ? ` script ${program.number}` : ''} aborted${place}: ${reason}`);
  }

  /** Disconnects at once, since another client may be waiting for the locks of a transaction that is cut short. */
  private finish(abort?: string): void {
    if (this.done) return;
    this.done = true;
    this.disconnect();
    this.crew.onDone(abort);
  }
}
