/** Gets a password from its source. No error holds anything that the source gave, nor a command's arguments. */

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants, open } from 'node:fs/promises';
import { addAbortSignal, type Readable } from 'node:stream';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import type { PasswordSource } from '../../auth/password-source.js';
import { poolerVariables } from '../../config/environment.js';

/** A little under what a server takes. */
const MAX_FETCHED_BYTES = 65_000;
/** Under the default of server_connect_timeout, so that the log names the cause. */
const FETCH_TIMEOUT_MS = 10_000;

export async function readPassword(
  { kind, words: [name = '', ...args] }: PasswordSource,
  closed: AbortSignal,
  timeoutMs = FETCH_TIMEOUT_MS,
): Promise<string> {
  closed.throwIfAborted();
  const limit = new AbortController();
  const abort = (): void => limit.abort();
  const timer = setTimeout(abort, timeoutMs);
  closed.addEventListener('abort', abort);
  try {
    return passwordIn(await (kind === 'file' ? read(name, limit.signal) : run(name, args, limit.signal)));
  } catch (error) {
    throw new Error(limit.signal.aborted ? `it took over ${timeoutMs / 1000} s` : (error as Error).message);
  } finally {
    clearTimeout(timer);
    closed.removeEventListener('abort', abort);
  }
}

async function read(path: string, signal: AbortSignal): Promise<Buffer> {
  // Opening a pipe that has no writer would keep one of Node's threads for good.
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  return gather(file.createReadStream(), signal);
}

async function run(program: string, args: readonly string[], signal: AbortSignal): Promise<Buffer> {
  // The pooler's own variables hold its secrets, which a program that reports its environment would give away.
  const env = { ...process.env };
  for (const name of Object.keys(poolerVariables(env))) delete env[name];
  // In a process group of its own, so that what it has started can be ended with it.
  const child = spawn(program, args, { stdio: ['ignore', 'pipe', 'ignore'], detached: true, env });
  await once(child, 'spawn');
  try {
    const [output, [status, killedBy]] = await Promise.all([
      gather(child.stdout, signal),
      once(child, 'exit', { signal }),
    ]);
    if (status === 0) return output;
    throw new Error(status === null ? `it was ended by ${killedBy}` : `it exited with status ${status}`);
  } catch (error) {
    try {
      process.kill(-(child.pid as number), 'SIGKILL');
    } catch {
      // Nothing of it is left.
    }
    throw error;
  }
}

async function gather(stream: Readable, signal: AbortSignal): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of addAbortSignal(signal, stream) as AsyncIterable<Buffer>) {
    size += chunk.length;
    if (size > MAX_FETCHED_BYTES) throw new Error(`it gave over ${MAX_FETCHED_BYTES} bytes`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

function passwordIn(bytes: Buffer): string {
  const [password, another] = legacyHookDecode(bytes).match(/[^\r\n]+/g) ?? [];
  if (password === undefined) throw new Error('it gave nothing');
  if (another !== undefined) throw new Error('it gave more than one line');
  if (password.includes('\0') || password.includes('\ufffd'))
    throw new Error('it gave what is not UTF-8 text');
  return password;
}
