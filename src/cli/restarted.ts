/** How a pooler runs the program again, and how the new process knows that it is to take over. */

import type { Inheritance } from '../daemon/restart/inheritance.js';
import type { Command } from '../daemon/restart/new-process.js';

/** It holds the arguments. */
const MARK = 'PGTETHER_RESTARTED';

export interface Invocation {
  readonly args: readonly string[];
  /** Present in a process that a pooler has started. */
  readonly inheritance: Inheritance | undefined;
}

export async function invocationOf(args: readonly string[]): Promise<Invocation> {
  const mark = process.env[MARK];
  if (mark === undefined) return { args, inheritance: undefined };
  delete process.env[MARK];
  const { Inheritance } = await import('../daemon/restart/inheritance.js');
  return { args: JSON.parse(mark), inheritance: new Inheritance() };
}

/** The command line is only for `ps` to show, which every user of the machine can run. */
export function commandFor({ args }: Invocation, secret: boolean): Command {
  const env = { ...process.env, [MARK]: JSON.stringify(args) };
  return { script: process.argv[1] as string, args: secret ? [] : args, env };
}
