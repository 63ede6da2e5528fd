import { type ChildProcessByStdio, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { chownSync, mkdirSync, writeFileSync } from 'node:fs';
import { Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Writable } from 'node:stream';
import type { Account } from './account.js';
import { Child, type ChildOptions } from './child.js';

/**
 * Each line of input lists the programs now running, as SIGNAL:PID. Input ends when we close it or when we
 * die, however that happens; no signal handler or exit hook covers as much. The wait is bounded because an
 * orphan that nobody reaps, as in some containers, never seems to end.
 */
const JANITOR_SCRIPT = `
while read -r line; do running=$line; done
for entry in $running; do kill -s "\${entry%:*}" "\${entry#*:}"; done
for entry in $running; do
  tries=50
  while [ $((tries -= 1)) -gt 0 ] && kill -0 "\${entry#*:}"; do sleep 0.1; done
done
rm -rf "$1"
`;

/** A temporary directory and the programs that run in it. Neither outlives this process. */
export class Workspace {
  readonly directory = join(tmpdir(), `pgtether-${randomBytes(6).toString('hex')}`);
  private readonly children = new Set<Child>();
  private readonly janitor: ChildProcessByStdio<Writable, null, null>;
  private removal: Promise<void> | undefined;

  /** The directory and the files written to it belong to `owner`. */
  constructor(private readonly owner: Account = {}) {
    mkdirSync(this.directory, { mode: 0o700 });
    this.janitor = spawn('/bin/sh', ['-c', JANITOR_SCRIPT, 'pgtether-janitor', this.directory], {
      detached: true,
      stdio: ['pipe', 'ignore', 'ignore'],
    });
    this.janitor.unref();
    if (this.janitor.stdin instanceof Socket) this.janitor.stdin.unref();
    this.handOver(this.directory);
  }

  /** Returns the file's full path. */
  write(name: string, text: string): string {
    const path = join(this.directory, name);
    writeFileSync(path, text);
    this.handOver(path);
    return path;
  }

  start(program: string, args: readonly string[], options?: ChildOptions): Child {
    if (this.removal) throw new Error(`cannot start ${program}: ${this.directory} has been removed`);
    const child = new Child(program, args, this.directory, options);
    if (child.process.pid === undefined) return child;
    this.children.add(child);
    this.tellJanitor();
    child.process.once('exit', () => {
      this.children.delete(child);
      this.tellJanitor();
    });
    return child;
  }

  /** Stops the programs and deletes the directory. It may be called again, and at any time. */
  remove(): Promise<void> {
    this.removal ??= this.stopAndDelete();
    return this.removal;
  }

  private async stopAndDelete(): Promise<void> {
    await Promise.all([...this.children].map((child) => child.stop()));
    this.janitor.ref();
    this.janitor.stdin.end();
    await once(this.janitor, 'exit');
  }

  private tellJanitor(): void {
    const entries = [...this.children].map(
      (child) => `${child.stopSignal.slice('SIG'.length)}:${child.process.pid}`,
    );
    this.janitor.stdin.write(`${entries.join(' ')}\n`);
  }

  private handOver(path: string): void {
    const { uid, gid } = this.owner;
    if (uid !== undefined && gid !== undefined) chownSync(path, uid, gid);
  }
}
