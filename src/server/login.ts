import { isSource, type PasswordSource, type ServerCredentials, sourceFor } from '../auth/password-source.js';
import { Prover } from '../auth/prover.js';
import { AuthError } from '../auth/request.js';
import { StartupFlow } from '../auth/startup-flow.js';
import type { FactsSource } from '../config/config.js';
import type { Channel, Route } from '../io/channel.js';
import { Connection } from '../io/connection.js';
import type { Runtime } from '../io/runtime.js';
import { ModuleFacts } from '../session/module-facts.js';
import { Settings } from '../session/settings.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { writePassword } from '../wire/frontend.js';
import { ProtocolError, toBytes } from '../wire/protocol.js';
import { RELAYED_KEY, RICH_PARAMETER, readRichPairs } from '../wire/rich.js';
import { writeStartupMessage } from '../wire/startup.js';
import type { Destination } from './destination.js';
import { checkReported, type LoginResult } from './server.js';

const MAX_LOGIN_MESSAGE_BYTES = 64 * 1024;

/**
 * A server whose packet has `replication` is asked nothing and belongs to one client. With this value the parameter is not sent,
 * which is for another pooler's console: that knows no SQL.
 */
export const NOT_A_WALSENDER = 'off';

export interface LoginListener {
  /** The channel is the listener's from now on. */
  onLoggedIn(attempt: ServerLogin, channel: Channel, result: LoginResult): void;
  onLoginFailed(attempt: ServerLogin, error: ErrorResponse): void;
}

/** One attempt to open a server connection, up to its first ReadyForQuery. */
export class ServerLogin extends Connection {
  readonly startedAtMs: number;
  /** Whether the connection was encrypted, once the server has answered. */
  encrypted = false;
  /** Whether its server is not wanted any more. */
  stale = false;
  /** What a command or a file gave, once the server has asked. */
  fetched: string | undefined;
  /** What that gave for an earlier attempt, and the server refused. */
  refused: string | undefined;
  private readonly prover: Prover;
  private readonly flow: StartupFlow;
  /** Empty for a Unix socket. */
  private ip: string | undefined;
  private password = false;
  private over = false;

  constructor(
    runtime: Runtime,
    destination: Destination,
    readonly route: Route,
    readonly credentials: ServerCredentials,
    readonly login: Settings,
    readonly source: FactsSource,
    private readonly listener: LoginListener,
  ) {
    super(runtime.connect(route));
    this.startedAtMs = runtime.now();
    this.prover = new Prover(
      destination.user,
      isSource(credentials) ? () => this.fetch(runtime, credentials, destination.user) : credentials,
    );
    this.flow = new StartupFlow(this.prover);
    const own = [...destination.parameters];
    if (source !== 'probe') own.push([RICH_PARAMETER, 'rich']);
    const encoded = own.map(([name, value]) => [toBytes(name), toBytes(value)] as const);
    // Set last, so that nothing of a client's can change who logs in where.
    const parameters = new Map([...encoded, ...login])
      .set('user', toBytes(destination.user))
      .set('database', toBytes(destination.database));
    if (login.get('replication') === NOT_A_WALSENDER) parameters.delete('replication');
    writeStartupMessage(this.out, parameters);
  }

  abort(cause: string): void {
    const { host, port } = this.route;
    const message = `could not connect to the server at ${host}:${port}: ${cause}`;
    this.fail(ErrorResponse.of('FATAL', SqlState.ConnectionFailure, message));
  }

  gather(_type: number, size: number): number {
    if (size > MAX_LOGIN_MESSAGE_BYTES) throw new ProtocolError('it does not speak the PostgreSQL protocol');
    return size;
  }

  onMessage(frame: Frame): boolean {
    if (this.ip === undefined) this.onConnected();
    const step = this.flow.receive(frame);
    checkReported(this.flow.parameters);
    if (step.kind === 'refused') this.fail(step.error.asFatal());
    else if (step.kind === 'respond') this.respond(step.response);
    else if (step.kind === 'ready') this.succeed(frame);
    return step.kind !== 'wait';
  }

  onRest(): void {}

  onEnd(): void {
    this.onClose(undefined);
  }

  onClose(error: Error | undefined): void {
    this.abort(error?.message ?? 'it closed the connection');
  }

  protected onFault(error: unknown): void {
    if (error instanceof AuthError) this.fail(ErrorResponse.of('FATAL', error.code, error.message));
    else this.abort(error instanceof Error ? error.message : String(error));
  }

  private onConnected(): void {
    const { remote, tls } = this.channel.describe();
    this.ip = remote?.host ?? '';
    this.encrypted = tls !== undefined;
    if (tls?.binding !== undefined) this.prover.binding = { data: Buffer.from(tls.binding), required: false };
  }

  private async fetch(runtime: Runtime, source: PasswordSource, user: string): Promise<string> {
    const { host, port } = this.route;
    this.fetched = await runtime.fetchPassword(sourceFor(source, host, port, user), this.refused);
    if (this.fetched !== undefined) return this.fetched;
    const message = `the password ${source.kind} for user "${user}" has failed; the pooler's log says why`;
    throw new AuthError(SqlState.InvalidPassword, message);
  }

  private respond(pending: Promise<Buffer | undefined>): void {
    pending.then(
      (response) => {
        if (this.over) return;
        this.password ||= response !== undefined;
        if (response !== undefined) writePassword(this.out, response);
        this.resume();
      },
      (error: unknown) => this.onFault(error),
    );
  }

  private succeed(ready: Frame): void {
    // A server without the module takes the parameter for a custom setting, and answers as always.
    ready.byte();
    const pairs = readRichPairs(ready);
    const rich = this.source !== 'probe' && pairs.size > 0 && !pairs.has(RELAYED_KEY);
    const facts = rich ? new ModuleFacts() : undefined;
    if (facts === undefined && this.source === 'module') {
      const { host, port } = this.route;
      const message = `session_facts is module, but the server at ${host}:${port} has not loaded the pgtether module`;
      const hint = 'Add pgtether to its shared_preload_libraries, or set session_facts to auto.';
      this.fail(ErrorResponse.of('FATAL', SqlState.FeatureNotSupported, message).with('H', hint));
      return;
    }
    ready.rewind().byte();
    facts?.read(ready);
    this.over = true;
    this.framer.stop();
    this.listener.onLoggedIn(this, this.channel, {
      route: { ...this.route, ip: this.ip || undefined },
      startedAtMs: this.startedAtMs,
      password: this.password,
      cancelKey: this.flow.cancelKey,
      reported: Settings.of(this.flow.parameters),
      facts,
    });
  }

  private fail(error: ErrorResponse): void {
    if (this.over) return;
    this.over = true;
    this.framer.stop();
    this.channel.destroy();
    this.listener.onLoginFailed(this, error);
  }
}
