/** Frameworks from Debian's packages that wrap every request in a transaction. */

import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { test } from 'vitest';
import { CLIENTS } from '../stage.js';
import { useTenants } from '../tenants.js';

const expectServedByReplica = useTenants();
const PYTHON = ['/usr/bin/python3', '-B', 'read_only_requests.py'];
const JAVA = ['/usr/bin/java', '-XX:TieredStopAtLevel=1', '-cp', '/usr/share/java/postgresql.jar'];

test.each([
  ['SQLAlchemy', [...PYTHON, 'sqlalchemy']],
  ['Django', [...PYTHON, 'django']],
  ['JDBC', [...JAVA, 'ReadOnlyRequests.java']],
])("%s's read-only requests are served by the replica, and none is stale", (_, [program, ...args]) =>
  expectServedByReplica(async ({ host, port, user, database }) => {
    const env = { PGHOST: host, PGPORT: String(port), PGUSER: user, PGDATABASE: database };
    const { stdout } = await promisify(execFile)(program, [...args, String(CLIENTS)], {
      cwd: import.meta.dirname,
      env,
    });
    return stdout
      .trim()
      .split('\n')
      .map((line) => line.split(' ').map(Number))
      .map(([reads, stale]) => ({ reads, stale }));
  }),
);
