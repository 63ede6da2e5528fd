import { setFlagsFromString } from 'node:v8';
import { type LogFlags, ProcessLog } from '../daemon/log.js';
import { Supervisor } from '../daemon/supervisor.js';
import { reportStart } from './background.js';
import { MainProcess } from './main-process.js';
import { commandFor, type Invocation } from './restarted.js';
import type { Signals } from './signals.js';
import { becomeUser } from './system-user.js';
import type { Target } from './target.js';

export interface ServeFlags extends LogFlags {
  readonly daemon?: boolean;
  readonly user?: string;
}

/** How long the process may outlive its pooler, held by a connection that will not close or by unread output. */
const LINGER_MS = 1_000;

/** Runs a pooler until a signal or the console stops it. */
export async function serve(
  { config, warnings, isUrl }: Target,
  flags: ServeFlags,
  signals: Signals,
  invocation: Invocation,
): Promise<void> {
  const { inheritance } = invocation;
  const handover = await inheritance?.handover();
  if (flags.daemon && (config.pidfile === undefined || config.logfile === undefined))
    throw new Error('--daemon needs an ini file that sets pidfile and logfile');
  // The title takes the place of the command line, where every user of the machine could read the URL's password.
  if (isUrl) process.title = 'pgtether';
  // First, so that the files and sockets belong to the account that must reopen and remove them.
  const user = flags.user ?? config.systemUser;
  if (user !== undefined) becomeUser(user, config.workers);

  spareMemory(config.workers);

  // The pooler outlives the reader of its log.
  process.stderr.on('error', () => {});
  const log = new ProcessLog(config, flags);
  process.on('uncaughtExceptionMonitor', (error) => log.fatal(error));
  for (const warning of warnings) log.warn({}, warning);
  let main: MainProcess | undefined;
  try {
    main = new MainProcess(config, log, commandFor(invocation, isUrl), handover?.pid);
    const pooler = await Supervisor.start(config, log, main, handover);
    main.restart = () => pooler.restart();
    if (inheritance === undefined || handover === undefined) await main.becomeMain();
    else await Promise.race([pooler.succession.takeOver(inheritance, handover, warnings), pooler.closed]);
    reportStart();
    // A URL lists no users, so the token is the only way in. A container's standard output is its log, though.
    if (
      handover === undefined &&
      config.urlLogin &&
      (isUrl || process.stdout.isTTY) &&
      pooler.dashboardUrl !== undefined
    )
      process.stdout.write(`Dashboard: ${pooler.dashboardUrl}\n`);
    signals.deliverTo(pooler, log);
    await pooler.closed;
    log.info({}, 'stopped');
  } catch (error) {
    log.fatal(error);
    throw error;
  } finally {
    main?.close();
    setTimeout(() => process.exit(), LINGER_MS).unref();
  }
}

/** These hold for the whole process, so a pooler that is started from code leaves them to its program. */
function spareMemory(workers: number): void {
  // Optimizing the SQL parser's WebAssembly would take 25 MB for good, to speed up what a cache makes rare.
  setFlagsFromString('--no-wasm-tier-up --no-wasm-dynamic-tiering');
  // Loading has grown the young generation enough, and a burst of logins would take it to 100 MB in Node 24.
  // That of a worker thread has yet to grow.
  if (workers === 1) setFlagsFromString('--semi-space-growth-factor=1');
}
