import {
  chmodSync,
  copyFileSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  renameSync,
  rmSync,
  statSync,
  utimesSync,
} from 'node:fs';
import { dirname, join } from 'node:path';

/** Beyond this, the entries that have gone unused for longest are deleted. */
export const MAX_CACHED_LIBRARIES = 64;

const READABLE_BY_ALL = 0o755;
const GROUP_WRITE = 0o020;
const WORLD_WRITE = 0o002;

/**
 * Compiled libraries, a directory for each key. A server runs what it finds here, so only we may write;
 * and it may run as another user, so all may read. An entry appears whole, by a rename, and never changes.
 */
export class LibraryCache {
  constructor(private readonly directory: string) {
    createReadable(directory);
    // An installer may have made the parent, under a umask by which the user trusts their group.
    requireOwn(dirname(directory), WORLD_WRITE);
    requireOwn(directory, GROUP_WRITE | WORLD_WRITE);
  }

  find(key: string, name: string): string | undefined {
    const path = join(this.directory, key, name);
    if (!existsSync(path)) return undefined;
    const now = new Date();
    utimesSync(dirname(path), now, now);
    return path;
  }

  /** Returns the path of the copy. Of several that add the same key at once, the first wins. */
  add(key: string, name: string, file: string): string {
    const path = join(this.directory, key, name);
    const draft = mkdtempSync(join(this.directory, 'draft-'));
    try {
      copyFileSync(file, join(draft, name));
      for (const made of [join(draft, name), draft]) chmodSync(made, READABLE_BY_ALL);
      renameSync(draft, dirname(path));
    } catch (error) {
      rmSync(draft, { recursive: true, force: true });
      if (!existsSync(path)) throw error;
    }
    this.evict();
    return path;
  }

  private evict(): void {
    const entries = readdirSync(this.directory)
      .map((name) => join(this.directory, name))
      .map((path) => ({ path, usedMs: statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0 }))
      .sort((a, b) => b.usedMs - a.usedMs);
    for (const { path } of entries.slice(MAX_CACHED_LIBRARIES))
      rmSync(path, { recursive: true, force: true });
  }
}

function requireOwn(path: string, forbiddenModes: number): void {
  const { uid, mode } = statSync(path);
  if (uid !== process.getuid?.() || (mode & forbiddenModes) !== 0) {
    throw new Error(`other users can write to ${path}, so no library is kept there; delete that directory`);
  }
}

/** Like `mkdir -p`, but a strict umask cannot shut the server out. */
function createReadable(directory: string): void {
  if (existsSync(directory)) return;
  createReadable(dirname(directory));
  mkdirSync(directory, { recursive: true, mode: READABLE_BY_ALL });
  chmodSync(directory, READABLE_BY_ALL);
}
