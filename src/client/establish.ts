/** Tries the hosts, their addresses and the ways to encrypt in libpq's order, until one gives a session that will do. */

import { randomInt } from 'node:crypto';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { AuthError } from '../auth/request.js';
import { formatAddress } from '../config/config.js';
import { ConfigError } from '../config/config-error.js';
import { SqlState } from '../wire/error-response.js';
import { writeTerminate } from '../wire/frontend.js';
import { writeCancelRequest } from '../wire/startup.js';
import { type TracedMessage, Tracer } from '../wire/tracer.js';
import { MessageWriter } from '../wire/writer.js';
import type { ConnectionSettings, Endpoint } from './connection-settings.js';
import { ConnectionError, DatabaseError, type ServerFields } from './errors.js';
import { type Greeting, Login } from './login.js';
import { type Encryption, HandshakeError, isUnixSocket, openTransport, readChunk } from './transport.js';

const CANCEL_TIMEOUT_MS = 10_000;

export interface EstablishOptions {
  readonly signal?: AbortSignal | undefined;
  readonly trace?: ((message: TracedMessage) => void) | undefined;
  readonly onNotice?: ((notice: ServerFields) => void) | undefined;
}

export interface Established extends Greeting {
  readonly socket: Socket;
  readonly endpoint: Endpoint;
  readonly tracer: Tracer | undefined;
  /** Resolves once the server has signalled the backend. */
  cancel(): Promise<void>;
}

type Target = Exclude<ConnectionSettings['target'], 'prefer-standby'>;

export async function establish(
  settings: ConnectionSettings,
  options: EstablishOptions,
): Promise<Established> {
  const failures: string[] = [];
  let lastError: unknown;
  const attempt = async <T>(endpoint: Endpoint, action: () => Promise<T>): Promise<T | undefined> => {
    try {
      return await action();
    } catch (error) {
      options.signal?.throwIfAborted();
      lastError = final(error);
      const { host, address, port } = endpoint;
      failures.push(`${formatAddress({ host: address ?? host, port })}: ${(error as Error).message}`);
      return undefined;
    }
  };

  const targets: Target[] = settings.target === 'prefer-standby' ? ['standby', 'any'] : [settings.target];
  const ordered = <T>(items: readonly T[]): readonly T[] => (settings.shuffle ? shuffled(items) : items);
  const endpoints = ordered(settings.endpoints);
  for (const target of targets) {
    for (const named of endpoints) {
      for (const endpoint of ordered(
        (await attempt(named, () => addressesOf(named, options.signal))) ?? [],
      )) {
        const established = await attempt(endpoint, () => connectTo(endpoint, target, settings, options));
        if (established !== undefined) return established;
      }
    }
  }
  throw new ConnectionError(
    `could not connect to ${[...new Set(failures)].join('; nor to ')}`,
    true,
    lastError,
  );
}

/** Throws a refusal, which ends the search. Any other error is returned. */
function final(error: unknown): unknown {
  if (error instanceof ConfigError) throw error;
  const refusal =
    error instanceof AuthError
      ? new DatabaseError({ severity: 'FATAL', code: error.code, message: error.message })
      : error;
  if (!(refusal instanceof DatabaseError) || refusal.code === SqlState.CannotConnectNow) return error;
  refusal.safeToRetry = true;
  throw refusal;
}

async function addressesOf(endpoint: Endpoint, outer: AbortSignal | undefined): Promise<Endpoint[]> {
  if (endpoint.address !== undefined || isUnixSocket(endpoint)) return [endpoint];
  // A look-up cannot be stopped, only left behind.
  const found = await withDeadline(0, outer, (signal) =>
    Promise.race([
      lookup(endpoint.host, { all: true }),
      once(signal, 'abort').then(() => Promise.reject(signal.reason)),
    ]),
  );
  return found.map(({ address }) => ({ ...endpoint, address }));
}

async function connectTo(
  endpoint: Endpoint,
  target: Target,
  settings: ConnectionSettings,
  options: EstablishOptions,
): Promise<Established> {
  const established = await withDeadline(settings.timeoutMs, options.signal, (signal) =>
    negotiate(endpoint, settings, options, signal),
  );
  const unfit = unfitness(established.parameters, target);
  if (unfit === undefined) return established;
  const goodbye = new MessageWriter();
  writeTerminate(goodbye);
  established.socket.write(goodbye.toBuffer());
  established.socket.destroySoon();
  established.tracer?.received(established.unread);
  established.tracer?.sent(goodbye.toBuffer());
  throw new Error(unfit);
}

/** Under `allow` and `prefer`, a login that fails one way is tried the other. */
async function negotiate(
  endpoint: Endpoint,
  settings: ConnectionSettings,
  { trace, onNotice }: EstablishOptions,
  signal: AbortSignal,
): Promise<Established> {
  const mode = isUnixSocket(endpoint) ? 'disable' : settings.tls.mode;
  const ways: Encryption[] =
    mode === 'disable'
      ? ['none']
      : mode === 'allow'
        ? ['none', 'demand']
        : mode === 'prefer'
          ? ['offer', 'none']
          : ['demand'];
  let refusal: DatabaseError | undefined;
  let handshake: HandshakeError | undefined;
  for (const [at, encryption] of ways.entries()) {
    const tracer = trace && new Tracer(trace);
    let socket: Socket | undefined;
    let login: Login | undefined;
    try {
      socket = await openTransport(endpoint, settings, encryption, signal, tracer);
      login = new Login(socket, settings, signal, tracer);
      const greeting = await login.run(endpoint, onNotice);
      const used = socket instanceof TLSSocket ? 'demand' : 'none';
      return {
        ...greeting,
        socket,
        endpoint,
        tracer,
        cancel: () => cancel(endpoint, settings, used, greeting.cancelKey),
      };
    } catch (error) {
      socket?.destroy();
      const refused = error instanceof DatabaseError && !login?.authenticated;
      const differs = encryption === 'none' || socket instanceof TLSSocket;
      if (refused) refusal ??= error;
      if (error instanceof HandshakeError) handshake = error;
      // The server's "no encryption" would hide why there was none.
      if (refusal && handshake) refusal.message += `; ${handshake.message}`;
      // A wrong password says more than that the other way is not allowed.
      if (at === ways.length - 1) throw refused && error.code === '28P01' ? error : (refusal ?? error);
      if (!(error instanceof HandshakeError) && !(refused && differs)) throw error;
    }
  }
  throw refusal;
}

function unfitness(parameters: ReadonlyMap<string, string>, target: Target): string | undefined {
  if (target === 'any') return undefined;
  const [standby, byDefault] = [
    parameters.get('in_hot_standby'),
    parameters.get('default_transaction_read_only'),
  ];
  if (standby === undefined || byDefault === undefined)
    return 'the server does not say whether it is a standby';
  const readOnly = standby === 'on' || byDefault === 'on';
  if (target === 'primary' && standby === 'on') return 'the server is a standby';
  if (target === 'standby' && standby !== 'on') return 'the server is not a standby';
  if (target === 'read-write' && readOnly) return 'the session is read-only';
  return target === 'read-only' && !readOnly ? 'the session is not read-only' : undefined;
}

function cancel(
  endpoint: Endpoint,
  settings: ConnectionSettings,
  encryption: Encryption,
  key: Buffer,
): Promise<void> {
  return withDeadline(CANCEL_TIMEOUT_MS, undefined, async (signal) => {
    const socket = await openTransport(endpoint, settings, encryption, signal);
    const request = new MessageWriter();
    writeCancelRequest(request, key);
    socket.write(request.toBuffer());
    // The answer is that the server hangs up.
    await readChunk(socket, signal).catch(() => {});
    socket.destroy();
    signal.throwIfAborted();
  });
}

async function withDeadline<T>(
  timeoutMs: number,
  outer: AbortSignal | undefined,
  action: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  outer?.throwIfAborted();
  const controller = new AbortController();
  const abort = (): void => controller.abort();
  const timer = timeoutMs > 0 ? setTimeout(abort, timeoutMs) : undefined;
  outer?.addEventListener('abort', abort);
  try {
    return await action(controller.signal);
  } catch (error) {
    throw controller.signal.aborted ? new Error(`no answer within ${timeoutMs / 1000} s`) : error;
  } finally {
    clearTimeout(timer);
    outer?.removeEventListener('abort', abort);
  }
}

function shuffled<T>(items: readonly T[]): T[] {
  const left = [...items];
  return items.flatMap(() => left.splice(randomInt(left.length), 1));
}
