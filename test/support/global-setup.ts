import { execFileSync } from 'node:child_process';
import type { TestProject } from 'vitest/node';
import { Cluster } from '../../src/cli/postgres/cluster.js';
import { ensureBuildTools, ensurePostgres } from '../../src/cli/postgres/install.js';
import { buildModule } from '../../src/cli/postgres/module.js';
import type { Build } from './module.js';
import { preparePrograms } from './outside-programs.js';

/** Runs once, before any worker starts. Workers inherit PG_BIN, and so do the programs that they start. */
export async function setup(project: TestProject): Promise<() => Promise<void>> {
  const installation = await ensurePostgres();
  process.env.PG_BIN = installation.bin;
  console.log(`Testing against PostgreSQL ${installation.version} in ${installation.bin}`);

  await preparePrograms();
  await ensureBuildTools(installation);
  // There may have been no compiler until now.
  execFileSync('sh', ['scripts/build-addon.sh'], { cwd: project.config.root, stdio: 'inherit' });
  project.provide('moduleBuild', await outcome(buildModule(installation)));
  project.provide('exampleBuild', await outcome(buildModule(installation, { example: true })));

  const template = await Cluster.start(installation);
  await template.halt();
  project.provide('template', template.dataDir);
  return () => template.stop();
}

/** C that does not compile fails the tests that load it, and lets the rest run. */
function outcome(build: Promise<string>): Promise<Build> {
  return build.then(
    (path) => ({ path }),
    (error: Error) => ({ failure: error.message }),
  );
}
