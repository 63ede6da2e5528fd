import { spawnSync } from 'node:child_process';

/** In the shape that `spawn` takes. Empty means the current user. */
export interface Account {
  readonly uid?: number;
  readonly gid?: number;
}

export function isRoot(): boolean {
  return process.getuid?.() === 0;
}

/** The account to run a server under. PostgreSQL refuses to run as root. */
export function serverAccount(): Account {
  if (!isRoot()) return {};
  for (const name of ['postgres', 'nobody']) {
    const uid = lookUpId('-u', name);
    const gid = lookUpId('-g', name);
    if (uid !== undefined && gid !== undefined) return { uid, gid };
  }
  throw new Error(
    'PostgreSQL will not run as root, and there is no "postgres" or "nobody" user to run it as',
  );
}

function lookUpId(kind: '-u' | '-g', name: string): number | undefined {
  const { status, stdout } = spawnSync('id', [kind, name], { encoding: 'utf8' });
  return status === 0 ? Number(stdout) : undefined;
}
