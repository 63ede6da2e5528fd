/** The commands and flags of `pgtether`. Each command loads its code on use, so that --help is quick. */

import { Command, CommanderError, Option } from 'commander';
import { packageVersion } from '../admin/console/identity.js';
import { isInBackground, reportStart, startInBackground } from './background.js';
import { type Invocation, invocationOf } from './restarted.js';
import type { ServeFlags } from './serve.js';
import { Signals } from './signals.js';
import type { TargetFlags } from './target.js';
import type { TraceFlags } from './trace/trace.js';

interface Flags extends TargetFlags, ServeFlags {
  readonly reboot?: boolean;
}

const EXAMPLES = `
Examples:
  pgtether postgres://app:secret@db.example.com/shop
  pgtether /etc/pgbouncer/pgbouncer.ini
  DATABASE_URL=postgres://app:secret@db/shop PGTETHER_LISTEN_ADDR='*' pgtether
  pgtether demo
  pgtether trace postgres://app@db.example.com/shop 'SELECT 1'
  pgtether install-module --pg-config /usr/lib/postgresql/18/bin/pg_config`;

/** These read their arguments themselves, since pgbench's flags clash with the pooler's. Each returns the exit status. */
const SELF_PARSING = new Map<string, { summary: string; run(args: readonly string[]): Promise<number> }>([
  [
    'bench',
    {
      summary: "run pgbench's scripts, with pgbench's flags",
      run: async (args) => (await import('./bench.js')).bench(args),
    },
  ],
  [
    'compare',
    {
      summary: 'run variants of a load in turns, and say whether they really differ',
      run: async (args) => (await import('./compare/compare.js')).compare(args),
    },
  ],
]);

/** Returns the exit status. Any failure is one line on stderr, unless it quotes another program. */
export async function main(given: readonly string[]): Promise<number> {
  const invocation = await invocationOf(given);
  const { args } = invocation;
  try {
    const command = SELF_PARSING.get(args[0] ?? '');
    if (command !== undefined) {
      process.stdout.on('error', ignoreClosedPipe);
      return await command.run(args.slice(1));
    }
    await createProgram(invocation).parseAsync(args, { from: 'user' });
    return 0;
  } catch (error) {
    if (error instanceof CommanderError && error.exitCode === 0) return 0;
    process.stderr.write(`pgtether: ${describe(error)}\n`);
    reportStart(describe(error));
    await invocation.inheritance?.fail(describe(error));
    return 1;
  }
}

function createProgram(invocation: Invocation): Command {
  const program = new Command('pgtether')
    .description('A PostgreSQL connection pooler that a client cannot tell from a direct connection.')
    .usage('[options] [FILE.ini | postgres://user:password@host:port/database]')
    .version(`pgtether ${packageVersion()}`, '-V, --version', 'print the version')
    .helpOption('-h, --help', 'print this help')
    .argument(
      '[target]',
      "an ini file in PgBouncer's format, or the URL of one database (default: $DATABASE_URL)",
    )
    .option('--port <number>', 'with a URL: the port to listen on (default: 6432)')
    .option('--pool-size <number>', 'with a URL: the most server connections (default: 20)')
    .option('--pool-mode <mode>', 'with a URL: transaction (default), session or statement')
    .option('--workers <number>', 'with a URL: how many threads serve clients, or auto (default: 1)')
    .option('--http-port <number>', 'with a URL: the port of /metrics and the dashboard (default: none)')
    .option('-d, --daemon', 'run in the background; needs pidfile and logfile')
    .option('-u, --user <name>', 'switch to this system account')
    .option('-v, --verbose', 'log debugging detail too')
    .option('-q, --quiet', 'log to the logfile only; without one, log errors only')
    .addOption(new Option('-R, --reboot').hideHelp())
    .addHelpText('after', EXAMPLES)
    .configureOutput({ outputError: () => undefined })
    .exitOverride()
    .hook('preSubcommand', refusePoolerValues)
    .action((target: string | undefined, flags: Flags) => runPooler(target, flags, invocation));

  program
    .command('check')
    .description('list the faults of a configuration, of the files that it names and of the environment')
    .argument('[target]', 'an ini file or a URL (default: $DATABASE_URL)')
    .action(async (target: string | undefined) => (await import('./check.js')).check(target));

  program
    .command('restart')
    .description('replace a running pooler by a new process, which takes over its clients')
    .argument('<file>', 'the ini file that it was started with')
    .action(async (file: string) => (await import('./restart.js')).restart(file));

  program
    .command('demo')
    .description('start a throwaway PostgreSQL with the pooler in front')
    .action(async () => {
      const { runDemo } = await import('./demo/demo.js');
      await runDemo();
    });

  program
    .command('trace')
    .description('print the messages of a session, or how those of two servers differ')
    .argument('<conninfo>', 'a URL or key=value pairs, as libpq takes them')
    .argument('[sql...]', 'the statements to run')
    .addOption(
      new Option('--extended', 'use the extended protocol, with a Sync for each').conflicts('pipeline'),
    )
    .option('--pipeline', 'use the extended protocol, with one Sync for all')
    .option('--rich', 'ask for the rich ReadyForQuery')
    .addOption(new Option('--hex', 'print the bytes of each message too').conflicts('json'))
    .option('--json', 'print a JSON object for each message, with its bytes')
    .option(
      '--against <conninfo>',
      'run the same there, print what differs, and exit with 1 if anything does',
    )
    .action(async (conninfo: string, statements: string[], flags: TraceFlags) => {
      const { trace } = await import('./trace/trace.js');
      if (await trace(conninfo, statements, flags)) throw new Error('the servers differ');
    });

  program
    .command('install-module')
    .description('build the server module and install it into a PostgreSQL')
    .option('--pg-config <path>', "that server's pg_config (default: the first on PATH)")
    .action(async ({ pgConfig }: { readonly pgConfig?: string }) => {
      const { installModule } = await import('./install-module.js');
      await installModule(pgConfig);
    });

  for (const [name, { summary }] of SELF_PARSING) {
    program
      .command(name)
      .description(summary)
      .action(() => Promise.reject(new Error(`"${name}" must come before any flag`)));
  }
  return program;
}

/** Commander takes the pooler's flags wherever they stand, so `trace --port 6432` would lose its value in silence. */
function refusePoolerValues(program: Command, command: Command): void {
  const given = program.options.find(
    (option) => option.required && program.getOptionValue(option.attributeName()) !== undefined,
  );
  if (given !== undefined && !SELF_PARSING.has(command.name()))
    throw new Error(`${given.long} is a flag of the pooler, not of "${command.name()}"`);
}

async function runPooler(target: string | undefined, flags: Flags, invocation: Invocation): Promise<void> {
  if (flags.reboot) throw new Error('-R is not supported; run "pgtether restart FILE"');
  if (flags.daemon && !isInBackground() && invocation.inheritance === undefined) return startInBackground();
  const signals = new Signals();
  const { loadTarget } = await import('./target.js');
  const loaded = loadTarget(target, flags);
  const { serve } = await import('./serve.js');
  await serve(loaded, flags, signals, invocation);
}

/** A reader that has had enough, such as head, is no error. */
function ignoreClosedPipe(error: NodeJS.ErrnoException): void {
  if (error.code !== 'EPIPE') throw error;
}

function describe(error: unknown): string {
  if (!(error instanceof CommanderError)) return error instanceof Error ? error.message : String(error);
  const message = error.message.replace(/^error: /, '').replaceAll('\n', ' ');
  // Commander quotes the whole argument, and a value attached to a flag may be a password.
  if (error.code === 'commander.unknownOption') return message.replace(/'(--[\w-]*|-.).*'/s, "'$1'");
  if (error.code === 'commander.excessArguments') return 'too many arguments; see pgtether --help';
  return message;
}
