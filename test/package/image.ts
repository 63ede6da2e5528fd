/** Follows the Dockerfile with this machine's programs in place of its base image, since tests have no container engine. */

import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, readFileSync, statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { isRoot } from '../../src/cli/postgres/account.js';
import { createSandbox } from '../support/sandbox.js';
import { ROOT } from './application.js';

type Stage = [verb: string, rest: string][];

const [BUILD, FINAL] = readFileSync(join(ROOT, 'Dockerfile'), 'utf8')
  .replaceAll('\\\n', '')
  .split(/^FROM .*/m)
  .slice(1)
  .map((text): Stage => Array.from(text.matchAll(/^([A-Z]+) (.*)/gm), ([, verb, rest]) => [verb, rest]));

const all = (verb: string, stage = FINAL) => stage.filter(([each]) => each === verb).map(([, rest]) => rest);
const command = (verb: string): string[] => JSON.parse(all(verb)[0].replace(/^[^[]*/, ''));

const [uid, gid] = all('USER')[0].split(':').map(Number);
/** Only root can become the image's user. Anyone else is not root already. */
export const ACCOUNT = isRoot() ? { uid, gid } : {};

/** Leaves out what `npm prune` would, in case the build stage is the checkout. */
const DEVELOPMENT = Object.entries(JSON.parse(readFileSync(join(ROOT, 'package-lock.json'), 'utf8')).packages)
  .filter(([, { dev }]) => dev)
  .map(([path]) => join(ROOT, path));

function copy(rest: string, into: string, built?: string): void {
  const sent = readFileSync(join(ROOT, '.dockerignore'), 'utf8').split('\n');
  const sources = rest.replace('--from=build ', '').split(' ');
  const target = sources.pop() as string;
  for (const source of sources) {
    const isBuilt = rest.startsWith('--from');
    if (!isBuilt) expect(sent).toContain(`!${source.split('/')[0]}`);
    const from = isBuilt ? source.replace(all('WORKDIR', BUILD)[0], built as string) : join(ROOT, source);
    const to = join(into, target, target.endsWith('/') && statSync(from).isFile() ? basename(from) : '');
    cpSync(from, to, {
      recursive: true,
      verbatimSymlinks: true,
      filter: (path) => !DEVELOPMENT.includes(path),
    });
  }
}

/** It takes a registry. */
export function runBuildStage(env: NodeJS.ProcessEnv): string {
  const folder = createSandbox();
  for (const [verb, rest] of BUILD) {
    if (verb === 'COPY') copy(rest, folder);
    if (verb === 'RUN' && !rest.startsWith('apt-get'))
      execFileSync('sh', ['-c', rest], { cwd: folder, env, stdio: 'pipe' });
  }
  return folder;
}

/** `built` stands for the build stage. */
export function assembleImage(built = ROOT) {
  const cwd = createSandbox();
  for (const rest of all('COPY')) copy(rest, cwd, built);
  execFileSync('chmod', ['-R', 'a+rX', cwd]);
  const path = `${dirname(process.execPath)}:${process.env.PATH}`;
  const own = all('ENV').map((pair) =>
    pair.replace(all('WORKDIR')[0], cwd).replace('$PATH', path).split('='),
  );

  function start([program, ...args]: string[], variables: NodeJS.ProcessEnv, account = ACCOUNT) {
    const child = spawn(program, args, {
      cwd,
      env: { ...Object.fromEntries(own), ...variables },
      ...account,
    });
    onTestFinished(() => void child.kill('SIGKILL'));
    let output = '';
    for (const stream of [child.stdout, child.stderr]) {
      stream.setEncoding('utf8').on('data', (text) => {
        output += text;
      });
    }
    return {
      child,
      output: () => output,
      status: once(child, 'close').then(([status]) => status),
      /** From the log's line with this message, as text or as JSON. */
      async port(message: 'listening' | 'serving HTTP'): Promise<number> {
        await expect.poll(() => output).toContain(message);
        const line = output.split('\n').find((each) => each.includes(message));
        return Number(/port(?:=|":)(\d+)/.exec(line ?? '')?.[1]);
      },
    };
  }
  return { start, entryPoint: command('ENTRYPOINT'), healthCheck: command('HEALTHCHECK') };
}
