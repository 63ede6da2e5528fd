/**
 * `pgtether restart FILE`. A signal would have no answer, and the console wants a password. So the pooler listens on a socket
 * that only its own account and root can open. It is named for the file, whose port may be what has changed.
 */

import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { realpathSync, rmSync } from 'node:fs';
import { connect, createServer, type Server, type Socket } from 'node:net';
import { basename, dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import type { Config } from '../config/config.js';
import { createSocketFile } from '../daemon/net/socket-file.js';
import type { Restarted } from '../daemon/restart/succession.js';
import type { Log } from '../io/log.js';
import { loadTarget } from './target.js';

const REQUEST = 'restart\n';
const ACCESS = { unixSocketMode: 0o600, unixSocketGroup: undefined };

type Reply = Restarted | { readonly error: string };

export async function restart(file: string): Promise<void> {
  const path = pathOf(loadTarget(file, {}).config);
  if (path === undefined)
    throw new Error(
      'this needs an ini file that sets unix_socket_dir or pidfile; run RESTART on the console',
    );
  const socket = connect(path);
  await once(socket, 'connect').catch((cause: NodeJS.ErrnoException) => {
    const reason =
      cause.code === 'EACCES'
        ? "only the pooler's own account and root can restart it"
        : `no pooler that was started with ${file} answers in ${dirname(path)}`;
    throw new Error(`${reason} (${cause.code})`, { cause });
  });
  socket.write(REQUEST);
  const answer = await text(socket);
  if (answer === '') throw new Error('the pooler ended before it had answered');
  const reply: Reply = JSON.parse(answer);
  if ('error' in reply) throw new Error(reply.error);
  for (const warning of reply.warnings) process.stderr.write(`warning: ${warning}\n`);
  process.stdout.write(`Process ${reply.pid} has taken over.\n`);
}

export class RestartSocket {
  private server: Server | undefined;
  private path: string | undefined;

  constructor(
    private readonly config: Config,
    private readonly log: Log,
    private readonly restart: () => Promise<Restarted>,
  ) {}

  /** It never rejects, for the pooler can do without. With `replace`, the socket of another process gives way. */
  async open(replace: boolean): Promise<void> {
    const wasOpen = this.server !== undefined;
    const server = createServer((socket) => this.answer(socket)).unref();
    this.giveUp();
    try {
      const path = pathOf(this.config);
      if (path === undefined) return;
      if (replace || wasOpen) rmSync(path, { force: true });
      await createSocketFile(path, ACCESS, async (draft, publish) => {
        await once(server.listen(draft), 'listening');
        publish();
      });
      server.on('error', () => {});
      [this.server, this.path] = [server, path];
    } catch (error) {
      server.close();
      this.log.warn({ cause: (error as Error).message }, '"pgtether restart" will not find this pooler');
    }
  }

  /** The file is another process's now. A request that is under way is still answered. */
  giveUp(): void {
    this.server?.close();
    this.server = this.path = undefined;
  }

  close(): void {
    if (this.path !== undefined) rmSync(this.path, { force: true });
    this.giveUp();
  }

  private answer(socket: Socket): void {
    socket.on('error', () => {});
    socket.once('data', async (request) => {
      const reply: Reply =
        request.toString() === REQUEST
          ? await this.restart().catch(({ message }: Error) => ({ error: message }))
          : { error: 'the running pooler does not know this request' };
      socket.end(JSON.stringify(reply));
    });
  }
}

function pathOf({ file, unixSocketDir, pidfile }: Config): string | undefined {
  const directory = /^[^@]/.test(unixSocketDir ?? '') ? unixSocketDir : pidfile && dirname(pidfile);
  if (file === undefined || directory === undefined) return undefined;
  // The file itself may be a link that is pointed at each new version.
  const name = join(realpathSync(dirname(file)), basename(file));
  return join(directory, `.r.${createHash('sha256').update(name).digest('hex').slice(0, 10)}`);
}
