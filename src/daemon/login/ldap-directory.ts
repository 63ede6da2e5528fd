/** Asks an LDAP directory whether a password is a user's, on a connection that serves this one login. */

import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { connect, isIP, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import {
  BusyError,
  Client,
  ResultCodeError,
  SASL_MECHANISMS,
  SizeLimitExceededError,
  UnavailableError,
} from 'ldapts';
import type { Gone } from '../../auth/departure.js';
import { dnOf, filterOf, type LdapOptions, type SoughtEntry } from '../../auth/ldap.js';
import { Turns } from '../../auth/turns.js';
import { MAX_NAME_BYTES } from '../../wire/protocol.js';

const MAX_LDAP_CONNECTIONS = 32;
/** For connecting, and again for TLS. The next server is then tried. */
const LDAP_CONNECT_TIMEOUT_MS = 3_000;
const LDAP_ANSWER_TIMEOUT_MS = 10_000;

const START_TLS = '1.3.6.1.4.1.1466.20037';

const turns = new Turns(MAX_LDAP_CONNECTIONS);

export interface Directory extends LdapOptions {
  /** The authorities that its certificate must come from. Undefined for Node's. */
  readonly ca: string | undefined;
}

/** Resolves with the reason for a refusal, for the log, or with undefined. Rejects if the directory cannot say. */
export async function objectionTo(
  user: string,
  password: string,
  directory: Directory,
  gone: Gone,
): Promise<string | undefined> {
  // Many directories take a bind without a password for an anonymous one, and let it succeed.
  if (password === '') return 'the password is empty';
  // A server would cut it, and so open the role of another.
  if (Buffer.byteLength(user) > MAX_NAME_BYTES) return 'the name is too long';
  return turns.take(async () => {
    const client = await openAny(directory);
    const { entry } = directory;
    try {
      return await (entry.kind === 'bind'
        ? bind(client, dnOf(entry, user), password)
        : searchAndBind(client, entry, user, password));
    } finally {
      client.unbind().catch(() => {});
    }
  }, gone);
}

async function searchAndBind(
  client: Client,
  entry: SoughtEntry,
  user: string,
  password: string,
): Promise<string | undefined> {
  const { base, scope, bindDn, bindPassword } = entry;
  await client.bind(bindDn, bindPassword).catch(during('the bind as ldapbinddn'));
  // Given a sizeLimit, the library would not tell that the directory's own limit had cut the list to one.
  const found = await client.search(base, { scope, filter: filterOf(entry, user), attributes: ['1.1'] }).then(
    ({ searchEntries }) => searchEntries,
    (error) => (error instanceof SizeLimitExceededError ? undefined : during('the search')(error)),
  );
  const only = found?.length === 1 ? found[0] : undefined;
  if (only !== undefined) return bind(client, only.dn, password);
  // So that an unknown name takes as many round trips as a wrong password.
  await bind(client, `cn=${randomUUID()},${base}`, randomUUID());
  return `the search found ${found?.length === 0 ? 'no entry' : 'several entries'}`;
}

async function bind(client: Client, dn: string, password: string): Promise<string | undefined> {
  // A directory takes the first for no one, and the library takes the others for ways to log in.
  if (dn === '' || SASL_MECHANISMS.some((name) => name === dn)) return 'the name is not that of an entry';
  try {
    await client.bind(dn, password);
    return undefined;
  } catch (error) {
    const passing = error instanceof BusyError || error instanceof UnavailableError;
    return error instanceof ResultCodeError && !passing ? describe(error) : during('the bind')(error);
  }
}

async function openAny(directory: Directory): Promise<Client> {
  const failures: string[] = [];
  for (const url of directory.urls) {
    try {
      return await open(url, directory);
    } catch (error) {
      failures.push(`${url}: ${describe(error)}`);
    }
  }
  throw new Error(failures.join('; '));
}

async function open(url: string, { startTls, ca }: Directory): Promise<Client> {
  const { protocol, hostname, port } = new URL(url);
  const host = hostname.replace(/^\[|\]$/g, '');
  const tls = { host, ...(ca && { ca }), ...(isIP(host) === 0 && { servername: host }) };
  const secure = protocol === 'ldaps:';
  let socket = secure ? connectTls({ ...tls, port: Number(port) }) : connect(Number(port), host);
  const until = (event: string): Promise<unknown> =>
    inTime(
      once(
        socket.on('error', () => {}),
        event,
      ),
    );
  try {
    socket.setNoDelay();
    await until(secure ? 'secureConnect' : 'connect');
    if (startTls) {
      // The library's own StartTLS keeps what has come in the clear, and reads it as the beginning of the next answer.
      await inTime(clientOn(socket).exop(START_TLS));
      socket = connectTls({ ...tls, socket: socket.removeAllListeners('data') });
      await until('secureConnect');
    }
    return clientOn(socket);
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

/**
 * The library is given a socket that is already connected. Left to itself, it would connect again if the connection
 * broke between two requests, and send the password without the TLS that had been started.
 */
function clientOn(socket: Socket): Client {
  let lent = false;
  const createConnection = (): Socket => {
    if (lent || socket.destroyed) throw new Error('it closed the connection');
    lent = true;
    return socket;
  };
  return new Client({ url: 'ldap://unused', timeout: LDAP_ANSWER_TIMEOUT_MS, createConnection });
}

function inTime(step: Promise<unknown>): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(new Error('it does not answer')), LDAP_CONNECT_TIMEOUT_MS);
    step.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

function during(step: string): (error: unknown) => never {
  return (error) => {
    throw new Error(`${step} failed: ${describe(error)}`);
  };
}

function describe(error: unknown): string {
  const { name, message, code } = error as NodeJS.ErrnoException;
  return error instanceof ResultCodeError ? `${name}: ${message.trim()}` : message || String(code);
}
