import { execFileSync } from 'node:child_process';
import { symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type Installation, locatePostgres } from '../../src/cli/postgres/locate.js';
import { createSandbox } from '../support/sandbox.js';

export function realInstallation(): Installation {
  const installation = locatePostgres();
  if (!installation) throw new Error('the global set-up has not run');
  return installation;
}

/** The PostgreSQL under test, but with other entries in what pg_config prints when asked for everything. */
export function alteredInstallation(entries: Record<string, string>): Installation {
  const real = realInstallation();
  const bin = createSandbox();
  for (const program of ['postgres', 'initdb', 'psql', 'pgbench', 'pg_basebackup']) {
    symlinkSync(join(real.bin, program), join(bin, program));
  }

  const pgConfig = join(real.bin, 'pg_config');
  const report = execFileSync(pgConfig, { encoding: 'utf8' }).replace(/^(\S+) = .*$/gm, (line, name) =>
    name in entries ? `${name} = ${entries[name]}` : line,
  );
  const script = `#!/bin/sh\n[ $# = 0 ] || exec '${pgConfig}' "$@"\n/bin/cat <<'END'\n${report}END\n`;
  writeFileSync(join(bin, 'pg_config'), script, { mode: 0o755 });
  return { bin, version: real.version };
}
