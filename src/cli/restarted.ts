/** How a pooler runs the program again, and how the new process knows that it is to take over. */

import type { Inheritance } from '../daemon/restart/inheritance.js';
import type { Command } from '../daemon/restart/new-process.js';

const MARK = 'PGTETHER_RESTARTED';

export interface Invocation {
  readonly args: readonly string[];
  /** Present in a process that a pooler has started. */
  readonly inheritance: Inheritance | undefined;
}

export async function invocationOf(args: readonly string[]): Promise<Invocation> {
  if (process.env[MARK] === undefined) return { args, inheritance: undefined };
  delete process.env[MARK];
  const { Inheritance } = await import('../daemon/restart/inheritance.js');
  const inheritance = new Inheritance();
  return { args: await inheritance.link.remote.args(), inheritance };
}

/** A URL may hold a password, and `ps` shows both the command line and the environment. */
export function commandFor({ args }: Invocation, secret: boolean): Command {
  const env = { ...process.env, [MARK]: '1' };
  return { script: process.argv[1] as string, args, shownArgs: secret ? [] : args, env };
}
