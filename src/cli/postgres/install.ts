import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { isRoot } from './account.js';
import { findOnPath, type Installation, locatePostgres, privatePrefix } from './locate.js';
import { buildLacks } from './module.js';
import { describeLacks } from './toolchain.js';

type Command = readonly [program: string, ...args: string[]];

/** What to tell a user for whom we may not install, by the package manager that they have. */
const MANUAL_COMMANDS = [
  ['apt-get', 'sudo apt-get install postgresql'],
  ['dnf', 'sudo dnf install postgresql-server postgresql-contrib'],
  ['brew', 'brew install postgresql@18'],
] as const;

/** Finds PostgreSQL, or installs it where that needs no password, or throws with the command to run. */
export async function ensurePostgres(signal?: AbortSignal): Promise<Installation> {
  const present = locatePostgres();
  if (present) return present;

  for (const commands of installPlans()) {
    await runUntilFailure('PostgreSQL', commands, signal);
    const installed = locatePostgres();
    if (installed) return installed;
  }
  throw new Error(installAdvice());
}

/** Installs what building the module takes where that needs no password, or throws with the command to run. */
export async function ensureBuildTools(installation: Installation): Promise<void> {
  const before = buildLacks(installation);
  if (before.length === 0) return;
  await installWithApt(
    'build tools',
    before.flatMap(({ apt }) => apt),
  );
  const lacks = buildLacks(installation);
  if (lacks.length > 0) throw new Error(describeLacks(lacks));
}

/** Does nothing unless this is root on a machine with apt. The caller must look whether it has worked. */
export async function installWithApt(what: string, packages: readonly string[]): Promise<void> {
  if (packages.length > 0 && mayUseApt(process.env)) await runUntilFailure(what, aptCommands(packages));
}

/** The ways open to us, best first. */
export function installPlans(env: NodeJS.ProcessEnv = process.env): Command[][] {
  const plans: Command[][] = [];
  if (mayUseApt(env)) plans.push(aptCommands(['postgresql']));
  if (findOnPath('micromamba', env).length > 0) {
    const prefix = privatePrefix(env);
    plans.push([
      ['micromamba', 'create', '-y', '-q', '-p', prefix, '-c', 'conda-forge', 'postgresql>=14,<19'],
    ]);
  }
  return plans;
}

export function installAdvice(env: NodeJS.ProcessEnv = process.env): string {
  const command =
    MANUAL_COMMANDS.find(([program]) => findOnPath(program, env).length > 0)?.[1] ??
    'export PG_BIN=/the/directory/of/initdb';
  return `No PostgreSQL server (14 or later) was found. Run this, then try again:\n\n  ${command}\n`;
}

function mayUseApt(env: NodeJS.ProcessEnv): boolean {
  return isRoot() && findOnPath('apt-get', env).length > 0;
}

function aptCommands(packages: readonly string[]): Command[] {
  return [
    ['apt-get', 'update', '-qq'],
    ['apt-get', 'install', '-y', '-qq', '--no-install-recommends', ...packages],
  ];
}

/** The installer explains its own failure on standard error, and the next plan may still work. */
async function runUntilFailure(
  what: string,
  commands: readonly Command[],
  signal?: AbortSignal,
): Promise<void> {
  for (const [program, ...args] of commands) {
    console.error(`Installing ${what}: ${program} ${args.join(' ')}`);
    const child = spawn(program, args, {
      env: { ...process.env, DEBIAN_FRONTEND: 'noninteractive' },
      stdio: ['ignore', process.stderr.fd, process.stderr.fd],
      signal,
    });
    const [status] = await once(child, 'exit');
    signal?.throwIfAborted();
    if (status !== 0) return;
  }
}
