/**
 * Follows a page of the guide as its reader would. Words after a block's language say what is done with it:
 *
 *     sh                 is run, and must succeed
 *     sh terminal=N      is left running, until another block needs that terminal
 *     sh package         needs a registry, and is left to `npm run test:package`
 *     ... file=NAME      is saved, and with append=NAME it is added to the file
 *     text               has lines that the block before it prints, in that order. A … stands for anything
 */

import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { appendFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, vi } from 'vitest';

export const GUIDE = new URL('../../docs/guide/', import.meta.url);

export interface Block {
  readonly language: string;
  readonly marks: URLSearchParams;
  readonly text: string;
}

interface Shell {
  readonly child: ChildProcess;
  readonly status: Promise<number | null>;
  output: string;
}

export function blocksOf(page: string): Block[] {
  const found = readFileSync(new URL(page, GUIDE), 'utf8').matchAll(/^```(\w*)(.*)\n([\s\S]*?)^```$/gm);
  return Array.from(found, ([, language, marks, text]) => ({
    language,
    marks: new URLSearchParams(marks.trim().replaceAll(' ', '&')),
    text,
  }));
}

export class Reader {
  readonly terminals = new Map<string, Shell>();

  /** `localize` puts the test's own hosts and ports in place of those of the page. */
  constructor(
    private readonly cwd: string,
    private readonly env: NodeJS.ProcessEnv,
    private readonly localize: (text: string) => string,
  ) {
    onTestFinished(async () => void (await Promise.all([...this.terminals.values()].map(interrupt))));
  }

  async follow(page: string): Promise<void> {
    const blocks = blocksOf(page);
    for (const [at, block] of blocks.entries()) {
      const { language, marks, text } = block;
      const [file, append] = [marks.get('file'), marks.get('append')];
      if (file) writeFileSync(join(this.cwd, file), this.localize(text));
      else if (append) appendFileSync(join(this.cwd, append), this.localize(text));
      else if (isOutput(block) && blocks[at - 1]?.language === 'sh') continue;
      else if (language !== 'sh') throw new Error(`${page} has a block that nothing checks: ${text}`);
      else if (!marks.has('package'))
        await this.run(block, isOutput(blocks[at + 1]) ? blocks[at + 1].text : '');
    }
  }

  private async run({ marks, text }: Block, printed: string): Promise<void> {
    const terminal = marks.get('terminal');
    const check = (output: string) => expect(output, text).toMatch(patternOf(this.localize(printed)));
    if (terminal !== null) {
      await interrupt(this.terminals.get(terminal));
      const shell = this.start(text);
      this.terminals.set(terminal, shell);
      return eventually(() => check(shell.output));
    }
    const attempt = async () => {
      const shell = this.start(text);
      expect(await shell.status, text + shell.output).toBe(0);
      check(shell.output);
    };
    // What a command shows may be the work of another terminal, which takes a moment.
    await (printed === '' ? attempt() : eventually(attempt));
  }

  private start(script: string): Shell {
    const { cwd, env } = this;
    const child = spawn('sh', ['-ec', this.localize(script)], { cwd, env, detached: true });
    const shell = { child, status: once(child, 'close').then(([status]) => status), output: '' };
    for (const stream of [child.stdout, child.stderr]) {
      stream.setEncoding('utf8').on('data', (text) => {
        shell.output += text;
      });
    }
    return shell;
  }
}

function isOutput(block: Block | undefined): boolean {
  return block?.language === 'text' && block.marks.size === 0;
}

function eventually(check: () => unknown): Promise<void> {
  return vi.waitFor(check, { timeout: 90_000, interval: 100 }).then(() => {});
}

/** As Ctrl-C does, to the whole process group. */
async function interrupt(shell: Shell | undefined): Promise<void> {
  const { pid, exitCode, signalCode } = shell?.child ?? {};
  if (pid !== undefined && exitCode === null && signalCode === null) process.kill(-pid, 'SIGINT');
  await shell?.status;
}

/** How many spaces there are does not matter, since psql pads its columns. */
function patternOf(printed: string): RegExp {
  const lines = printed.split('\n').map((line) => line.replace(/^[… ]+|[… ]+$/g, ''));
  const patterns = lines.filter(Boolean).map((line) =>
    line
      .replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')
      .replace(/ *… */g, '.*')
      .replace(/ +/g, ' +'),
  );
  return new RegExp(patterns.join('[^]*?'));
}
