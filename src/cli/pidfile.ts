import { rmSync, truncateSync, writeFileSync } from 'node:fs';
import { readTextFile } from '../config/text-file.js';

/**
 * Writes this process's id to the file, and removes it at exit. Throws if it names a process that is running, unless that is
 * `predecessor`, whose id stays for now. Returns what puts this process's id in the place of any other.
 */
export function claimPidfile(path: string, predecessor?: number): () => void {
  if (!create(path) && (predecessor === undefined || readTextFile(path).trim() !== String(predecessor))) {
    removeStale(path);
    if (!create(path)) throw new Error(`another process has just taken the pidfile ${path}`);
  }
  process.once('exit', () => {
    try {
      if (readTextFile(path).trim() === String(process.pid)) rmSync(path);
    } catch {
      // It is gone already, or the next start will find it stale.
    }
  });
  return () => {
    // In place, for the directory may not be this account's, and without emptying it, for it may be being read.
    const line = `${process.pid}\n`;
    if (create(path)) return;
    writeFileSync(path, line, { flag: 'r+' });
    truncateSync(path, line.length);
  };
}

/** False if there is one already. */
function create(path: string): boolean {
  try {
    writeFileSync(path, `${process.pid}\n`, { flag: 'wx', mode: 0o644 });
    return true;
  } catch (cause) {
    if ((cause as NodeJS.ErrnoException).code === 'EEXIST') return false;
    throw new Error(`could not write the pidfile: ${(cause as Error).message}`, { cause });
  }
}

function removeStale(path: string): void {
  const text = readTextFile(path).trim();
  // A mistyped path must not cost anyone a file.
  if (!/^([1-9]\d{0,8})?$/.test(text))
    throw new Error(`the pidfile ${path} holds something other than a process id; remove it or name another`);
  if (text !== '' && isAnotherProcess(Number(text)))
    throw new Error(`the pidfile ${path} names process ${text}, which is still running`);
  rmSync(path, { force: true });
}

/** In a container that is started again, the last run's id is often this run's too. */
function isAnotherProcess(pid: number): boolean {
  try {
    return pid !== process.pid && process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== 'ESRCH';
  }
}
