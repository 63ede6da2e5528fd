/**
 * Decides how a client must prove who it is, and has it do so.
 *
 * Until it has, a user or database that is missing looks to it like a wrong password.
 */

import { networkInterfaces } from 'node:os';
import { type Credentials, credentialsFromSecret } from '../../auth/credentials.js';
import type { Gone } from '../../auth/departure.js';
import { certifies, type Demand, findRule } from '../../auth/hba.js';
import type { LdapOptions } from '../../auth/ldap.js';
import { type Network, networkOf } from '../../auth/network.js';
import { AuthCode, AuthError } from '../../auth/request.js';
import { parseSecret } from '../../auth/secret.js';
import { passwordIn, Verifier } from '../../auth/verifier.js';
import { type Config, looksUpUsers } from '../../config/config.js';
import type { ConnectionInfo } from '../../io/channel.js';
import type { Runtime } from '../../io/runtime.js';
import { lookUpSecret, UnfitRows } from '../../pool/login/user-lookup.js';
import { entryOf } from '../../pool/pool-spec.js';
import type { Pools } from '../../pool/pools.js';
import { Refusal, SqlState } from '../../wire/error-response.js';
import { NO_BYTES } from '../../wire/frame.js';
import { MAX_NAME_BYTES } from '../../wire/protocol.js';
import type { NetChannel } from '../net/net-channel.js';
import type { Handshake, Login } from './handshake.js';
import { objectionTo } from './ldap-directory.js';

/** The class of what PL/pgSQL raises, as a function may for a name that it will not answer for. */
const RAISED = 'P0';

/** Kept, so that an unknown name takes no longer than a known one. */
const verifiersPrevail = new WeakMap<Config, boolean>();

/** The log has counted it as part of an outage. */
export class CountedRefusal extends Refusal {}

interface Context {
  readonly runtime: Runtime;
  readonly pools: Pools;
  readonly toConsole: boolean;
  /** Whether it needs no proof, by `isOwner`. */
  readonly owner: boolean;
  /** The databases that the console has disabled. */
  readonly disabled: readonly string[];
}

/** Ends with AuthenticationOk, and gives what can be shown to a server for this user. Throws what the client is to be told. */
export async function authenticate(
  handshake: Handshake,
  login: Login,
  context: Context,
): Promise<Credentials> {
  const credentials: Credentials = context.owner ? { kind: 'none' } : await prove(handshake, login, context);
  handshake.tell({ code: AuthCode.Ok, data: NO_BYTES });
  return credentials;
}

/** As in PgBouncer: the account that runs the pooler is an admin of the console, on the Unix socket and by this name. */
export function isOwner(channel: NetChannel, user: string): boolean {
  const account = user === 'pgbouncer' ? channel.peerUser() : undefined;
  return account !== undefined && account.id === process.getuid?.();
}

async function prove(handshake: Handshake, login: Login, context: Context): Promise<Credentials> {
  const { config } = context.runtime;
  const { user } = login;
  const { gone } = handshake;
  const connection = handshake.channel.describe();
  const { method, map, ldap, clientCert } = methodFor(config, login, connection);
  if (method === 'any') return { kind: 'none' };
  if (method === 'reject') throw refusal('login rejected');
  if (clientCert !== undefined) checkCertificate(clientCert, user, map, connection);
  if (method === 'peer') {
    const account = handshake.channel.peerUser()?.name;
    const fits = account !== undefined && certifies(account, user, map);
    const secret = fits ? await secretOf(login, context, gone) : undefined;
    if (secret === undefined) throw refusal(`peer authentication failed for user "${user}"`);
    return credentialsFromSecret(secret);
  }

  if (method === 'ldap') return proveToDirectory(handshake, user, ldap as LdapOptions, config.ldapCa);

  if (method === 'cert') {
    const commonName = connection.tls?.commonName;
    const certified = commonName !== undefined && certifies(commonName, user, map);
    const secret = certified ? await secretOf(login, context, gone) : undefined;
    if (secret === undefined) throw refusal(`certificate authentication failed for user "${user}"`);
    return credentialsFromSecret(secret);
  }

  const options = { binding: connection.tls?.binding, iterations: config.scramIterations, gone };
  const secret = await secretOf(login, context, gone);
  const asMostUsers = method === 'md5' && secret === undefined && mostHaveVerifiers(config);
  const verifier = new Verifier(asMostUsers ? 'scram-sha-256' : method, user, secret, options);
  let step = verifier.start();
  while (step.kind === 'ask') step = await verifier.receive(await handshake.ask(step.request));
  if (step.request !== undefined) handshake.tell(step.request);
  return step.credentials;
}

/** As in PgBouncer, the password is then the one for the server too. */
async function proveToDirectory(
  handshake: Handshake,
  user: string,
  options: LdapOptions,
  ca: string | undefined,
): Promise<Credentials> {
  const password = passwordIn(await handshake.ask({ code: AuthCode.Cleartext, data: NO_BYTES }));
  const cause = await objectionTo(user, password, { ...options, ca }, handshake.gone).catch(
    (error: Error) => {
      handshake.gone.throwIfAborted();
      handshake.cause = error.message;
      throw new Refusal(
        SqlState.ConnectionFailure,
        "could not ask the LDAP server; the pooler's log says why",
      );
    },
  );
  if (cause === undefined) return { kind: 'password', password };
  handshake.cause = cause;
  throw refusal(`LDAP authentication failed for user "${user}"`);
}

/**
 * Under md5, a user with a verifier is asked for SCRAM. Where that is usual, an MD5 challenge would mark a name as
 * unknown. It is usual among users who are looked up, since PostgreSQL stores verifiers by default.
 */
function mostHaveVerifiers(config: Config): boolean {
  let most = verifiersPrevail.get(config);
  if (most === undefined) {
    const verifiers = [...config.secrets.values()].filter((text) => parseSecret(text).kind === 'verifier');
    most = looksUpUsers(config) || 2 * verifiers.length > config.secrets.size;
    verifiersPrevail.set(config, most);
  }
  return most;
}

function methodFor(
  { authType, accessRules, ldap }: Config,
  { database, user, replication }: Login,
  { remote, tls }: ConnectionInfo,
): Partial<Omit<Demand, 'method'>> & { readonly method: Demand['method'] | 'any' } {
  if (authType !== 'hba') return { method: authType, ldap };
  const applicant = {
    address: remote?.host,
    encrypted: tls !== undefined,
    database,
    user,
    physical: replication === 'physical',
    interfaces,
  };
  const rule = findRule(accessRules, applicant);
  if (rule === undefined) throw refusal('no authentication method is found');
  return rule;
}

function interfaces(): Network[] {
  return Object.values(networkInterfaces())
    .flatMap((each) => each ?? [])
    .flatMap(({ address, netmask }) => networkOf(address, netmask) ?? []);
}

function checkCertificate(
  level: Demand['clientCert'],
  user: string,
  map: Demand['map'],
  { tls }: ConnectionInfo,
): void {
  if (!tls?.verified) throw refusal('connection requires a valid client certificate');
  if (level === 'verify-full' && (tls.commonName === undefined || !certifies(tls.commonName, user, map)))
    throw refusal(`certificate authentication failed for user "${user}"`);
}

/** Undefined for a user who is not known. */
async function secretOf(
  { user, database }: Login,
  { runtime, pools, toConsole, disabled }: Context,
  gone: Gone,
): Promise<string | undefined> {
  const { config, log } = runtime;
  const entry = toConsole ? undefined : entryOf(config, database);
  const {
    authUser = config.authUser,
    authQuery = config.authQuery,
    authDbname = config.authDbname,
  } = entry ?? {};
  const home = authDbname ?? (entry && database);
  // A server would cut a longer name, and answer for another user.
  const askable = authUser !== undefined && home !== undefined && Buffer.byteLength(user) <= MAX_NAME_BYTES;
  if (config.secrets.has(user) || !askable) return config.secrets.get(user);
  if (authDbname !== undefined && disabled.includes(authDbname))
    throw new Refusal(SqlState.ProtocolViolation, `authentication database "${authDbname}" is disabled`);
  try {
    const pool = pools.ofUser(home, authUser);
    if (pool === undefined) throw new Error(`auth_dbname names no database: ${home}`);
    return await lookUpSecret(pool.router.substitute ?? pool, authQuery, user, gone);
  } catch (error) {
    gone.throwIfAborted();
    const cause = (error as Error).message;
    const code = error instanceof Refusal ? error.response.code : '';
    const counted = code !== SqlState.InvalidCatalogName && runtime.outages.countClient(cause);
    log[counted ? 'debug' : 'warn']({ database: home, user, cause }, 'could not look up a user');
    // These depend on the names that the client gave, and would tell it which exist.
    const guessed = code === SqlState.InvalidCatalogName && authDbname === undefined;
    if (error instanceof UnfitRows || code.startsWith(RAISED) || guessed) return undefined;
    // Told of a wrong password, a driver would not try again. The cause is not for one who has yet to log in.
    throw new (counted ? CountedRefusal : Refusal)(
      SqlState.ConnectionFailure,
      "could not look up the user; the pooler's log says why",
    );
  }
}

function refusal(message: string): AuthError {
  return new AuthError(SqlState.InvalidAuthorization, message);
}
