import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';
import { sanitizerProjects } from './test/support/sanitizer.js';

/** The pooler must behave alike whichever way it learns a session's state, so these run under both. */
const POOLER = ['test/{daemon,drivers,fidelity,pool,routing}/**/*.test.ts', 'test/limits/session.test.ts'];
// `npm run test:drivers` installs what these need.
if (process.env.PGTETHER_DEBIAN_DRIVERS) POOLER.push('test/drivers/debian/*suite.ts');
/** These start no server, so one run serves for every version of PostgreSQL. */
export const UNIT = [
  'test/{auth,benchmarks,config,fuzz,package,simulation,stats,wire}/**/*.test.ts',
  'test/admin/{access,http}.test.ts',
  'test/bench/driver/flags.test.ts',
  'test/bench/compare/{rounds,scenario,statistics,stored-results,threshold}.test.ts',
  'test/bench/report/*.test.ts',
  'test/bench/script/{parse,random}.test.ts',
  'test/client/conninfo.test.ts',
  'test/transport/{addon,channel,name-cache}.test.ts',
  'test/docs/{example,links,troubleshooting}.test.ts',
  'test/console/command.test.ts',
  'test/limits/{bounds,daemon,memo,memory,servers,tables}.test.ts',
  'test/operations/{log,process,process-link,session-record}.test.ts',
  'test/sql/{command,shapes,time-literal}.test.ts',
  'test/routing/{lag,spreading,wal-clock}.test.ts',
];

// Tests wait for conditions, so these only bound a failure. They allow for a small, busy machine.
const patience = {
  testTimeout: 120_000,
  hookTimeout: 120_000,
  expect: { poll: { timeout: 30_000, interval: 20 } },
};

/** The other projects use the addon. So the pooler's tests, which run twice anyway, meet both transports. */
const NODE_SOCKETS = { PGTETHER_TRANSPORT: 'node' };
const TRANSPORT = ['test/transport/{channel,name-cache,peer,sockets}.test.ts'];

const WORKER_SETUP = 'test/support/worker-setup.ts';
// Every one of these tests has a pooler of its own, so their files can share a process and load the code once.
const poolerTests = { include: POOLER, exclude: UNIT, isolate: false };

export default defineConfig({
  test: {
    globalSetup: 'test/support/global-setup.ts',
    // Tests mostly wait for their servers, so two cores can carry three workers. Each server takes shared
    // memory, which is what bounds a large machine.
    maxWorkers: Math.min(Math.ceil(1.5 * availableParallelism()), 8),
    projects: [
      { name: 'unit', include: UNIT, setupFiles: [WORKER_SETUP, 'test/fuzz/setup.ts'] },
      { name: 'server', include: ['test/**/*.test.ts'], exclude: [...UNIT, ...POOLER] },
      { name: 'probe', ...poolerTests, provide: { facts: 'probe' as const }, env: NODE_SOCKETS },
      { name: 'module', ...poolerTests, provide: { facts: 'module' as const } },
      { name: 'node-sockets', include: TRANSPORT, env: NODE_SOCKETS },
      ...sanitizerProjects(['test/transport/channel.test.ts']),
      // A worker takes a while to start, so this one is left out unless it is asked for.
      ...(process.env.PGTETHER_WORKERS
        ? [{ name: 'workers', ...poolerTests, provide: { workers: Number(process.env.PGTETHER_WORKERS) } }]
        : []),
    ].map((project) => ({ test: { ...patience, setupFiles: WORKER_SETUP, ...project } })),
  },
});
