import { homedir } from 'node:os';

/** `process.env`, or what stands in for it. */
export type Environment = Readonly<Record<string, string | undefined>>;

export function homeOf(env: Environment): string {
  return env.HOME || homedir();
}
