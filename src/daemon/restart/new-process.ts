import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { closeSync } from 'node:fs';
import type { Socket } from 'node:net';
import { detach, disown } from './handles.js';
import { PARENT_DESCRIPTOR } from './inheritance.js';
import { ProcessLink } from './process-link.js';
import type { Child, Follower, Handover, ListeningSockets, Member, Parent } from './protocol.js';

const DIAGNOSIS_MS = 10_000;

/** What runs the program again, after `node` and its flags. */
export interface Command {
  readonly script: string;
  /** It asks for the first. The second are only for its command line to show. */
  readonly args: readonly string[];
  readonly shownArgs: readonly string[];
  readonly env: NodeJS.ProcessEnv;
}

/** A handover with this process's own descriptors. */
export type Estate = Omit<Handover, 'earlier'> & { readonly earlier: readonly Member[] };

/** The child that is to take over. */
export class NewProcess {
  readonly link: ProcessLink<Child, Parent>;
  /** Resolves with its warnings, or rejects with why it has not come up. */
  readonly ready: Promise<readonly string[]>;
  /** Resolves with how. */
  readonly ended: Promise<string>;
  /** For each earlier process, by its id, the end of a socket pair that leads to the child. */
  readonly introductions: Map<number, number>;
  private readonly child: ChildProcess;

  constructor(command: Command, estate: Estate, follower: Follower) {
    const stdio: ('inherit' | 'pipe' | number)[] = ['inherit', 'inherit', 'inherit', 'pipe'];
    const pass = <Sockets extends ListeningSockets>(sockets: Sockets): Sockets => ({
      ...sockets,
      descriptors: sockets.descriptors.map(([address, descriptor]) => [address, stdio.push(descriptor) - 1]),
    });
    const handover: Handover = {
      ...estate,
      sockets: pass(estate.sockets),
      http: estate.http && pass(estate.http),
      earlier: estate.earlier.map((member) => ({ ...member, descriptor: stdio.push('pipe') - 1 })),
    };
    const { script, args, shownArgs, env } = command;
    const child = spawn(process.execPath, [...process.execArgv, script, ...shownArgs], { stdio, env });
    this.child = child;
    this.ended = new Promise((resolve) => {
      child.on('error', ({ message }) => resolve(message));
      child.once('exit', (status, signal) => resolve(signal ?? `status ${status}`));
    });
    if (child.pid === undefined) throw new Error(`${process.execPath} could not be run`);
    child.unref();

    const ourEnd = (at: number): number => disown(detach(child.stdio.at(at) as Socket));
    let outcome!: { resolve(warnings: readonly string[]): void; reject(error: Error): void };
    let explained = false;
    this.ready = new Promise((resolve, reject) => {
      outcome = { resolve, reject };
    });
    this.introductions = new Map(handover.earlier.map(({ pid, descriptor }) => [pid, ourEnd(descriptor)]));
    this.link = new ProcessLink<Child, Parent>(ourEnd(PARENT_DESCRIPTOR), {
      ...follower,
      args: async () => args,
      handover: async () => handover,
      ready: async (warnings) => {
        explained = true;
        outcome.resolve(warnings);
      },
      failed: async (reason) => {
        explained = true;
        // It is killed as soon as this is known, so it is first given the time to remove what it has made.
        void this.link.closed.then(() => outcome.reject(new Error(reason)));
      },
    });
    void this.ended.then(async (how) => {
      if (!explained)
        outcome.reject(new Error(`the new process ended with ${how}${await diagnose(command)}`));
    });
  }

  get pid(): number {
    return this.child.pid as number;
  }

  /** Until then, the child cannot tell that an earlier process has ended. */
  closeIntroductions(): void {
    for (const descriptor of this.introductions.values()) closeSync(descriptor);
    this.introductions.clear();
  }

  async kill(): Promise<void> {
    this.child.ref();
    this.child.kill('SIGKILL');
    await this.ended;
    this.link.close();
  }
}

/** A program that cannot even be loaded says so only on standard error, which it shares with this one. */
function diagnose({ script }: Command): Promise<string> {
  return new Promise((resolve) => {
    execFile(
      process.execPath,
      [script, '--version'],
      { timeout: DIAGNOSIS_MS },
      (_error, _stdout, stderr) => {
        const [line] = /^\w*Error\b.*/m.exec(stderr) ?? [];
        resolve(line === undefined ? '' : `: ${line}`);
      },
    );
  });
}
