import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { basename } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Account } from './account.js';

export interface ChildOptions {
  readonly account?: Account;
  /** What ends it promptly. SIGTERM by default. */
  readonly stopSignal?: NodeJS.Signals;
}

const MAX_STDERR_CHARS = 16_384;
const POLL_INTERVAL_MS = 20;
const WAIT_TIMEOUT_MS = 60_000;

/** A running program whose failure is reported in its own words. */
export class Child {
  readonly process: ChildProcessWithoutNullStreams;
  readonly stopSignal: NodeJS.Signals;
  /** Resolves, and never rejects, once it has ended and its output has been read. */
  readonly ended: Promise<void>;
  private readonly name: string;
  private running = true;
  private stderr = '';

  constructor(program: string, args: readonly string[], cwd: string, options: ChildOptions = {}) {
    this.name = basename(program);
    this.stopSignal = options.stopSignal ?? 'SIGTERM';
    // Detached, so that Ctrl-C reaches only us and things are stopped in the order that we choose.
    this.process = spawn(program, args, {
      ...options.account,
      cwd,
      env: neutralEnvironment(),
      detached: true,
    });
    this.process.stderr.setEncoding('utf8').on('data', (text: string) => this.remember(text));
    this.process.on('error', (error) => this.remember(error.message));
    // A program that stops reading explains why in its exit status.
    this.process.stdin.on('error', () => {});
    this.ended = new Promise((resolve) => {
      this.process.once('close', () => {
        this.running = false;
        resolve();
      });
    });
  }

  /** Waits for its end, and throws unless that was a success. */
  async succeeded(): Promise<void> {
    await this.ended;
    if (this.process.exitCode !== 0) throw this.failure('failed');
  }

  /** Gives it all of its input and returns all of its output. */
  async output(input = ''): Promise<string> {
    let output = '';
    this.process.stdout.setEncoding('utf8').on('data', (text: string) => {
      output += text;
    });
    this.process.stdin.end(input);
    await this.succeeded();
    return output;
  }

  /** Waits for something that this program should bring about, and throws if it ends first. */
  async until(goal: string, reached: () => boolean | Promise<boolean>): Promise<void> {
    const deadline = performance.now() + WAIT_TIMEOUT_MS;
    while (!(await reached())) {
      if (!this.running) throw this.failure(`ended before ${goal}`);
      if (performance.now() > deadline) throw this.failure(`timed out before ${goal}`);
      await sleep(POLL_INTERVAL_MS);
    }
  }

  async stop(signal: NodeJS.Signals = this.stopSignal): Promise<void> {
    this.process.kill(signal);
    await this.ended;
  }

  private remember(text: string): void {
    this.stderr = (this.stderr + text).slice(-MAX_STDERR_CHARS);
  }

  private failure(what: string): Error {
    const detail = this.stderr.trim() || `status ${this.process.signalCode ?? this.process.exitCode}`;
    return new Error(`${this.name} ${what}: ${detail}`);
  }
}

/** The user's PGHOST, PGOPTIONS and the like are meant for other servers, and we read untranslated output. */
function neutralEnvironment(): NodeJS.ProcessEnv {
  const kept = Object.entries(process.env).filter(([name]) => !name.startsWith('PG'));
  return { ...Object.fromEntries(kept), LC_ALL: 'C', PGCLIENTENCODING: 'UTF8' };
}
