/** The files that general settings name: users, rules, keys and certificates. */

import { accessSync } from 'node:fs';
import { NO_ACCESS_RULES } from '../auth/hba.js';
import { parseAuthFile } from './auth-file.js';
import { type Config, hasDashboardUser, looksUpUsers } from './config.js';
import type { Place } from './config-error.js';
import type { Findings } from './findings.js';
import { loadAccessRules } from './hba-file.js';
import { readTextFile } from './text-file.js';
import { loadTls, readPem } from './tls-files.js';

/** The keys that were just assigned, and where. `whole` takes the blame for the rest. */
export interface Assigned {
  readonly places: ReadonlyMap<string, Place>;
  readonly whole: Place;
  /** Whether no user would be lost with an auth_file that does not exist. */
  readonly mayLackAuthFile?: boolean;
}

/** Reads the files that the assigned keys bear on, and no others. */
export function withFiles(
  config: Config,
  { places, whole, mayLackAuthFile }: Assigned,
  findings: Findings,
): Config {
  const placeOf = (key: string): Place => places.get(key) ?? whole;
  const touched = (pattern: RegExp): boolean => [...places.keys()].some((key) => pattern.test(key));
  const path = (key: string): string | undefined => config.written.get(key) || undefined;
  let { secrets, accessRules, clientTls, serverTls, ldapCa } = config;

  if (places.has('auth_file')) {
    const file = path('auth_file');
    const load = (name: string): Config['secrets'] =>
      parseAuthFile(readTextFile(name, placeOf('auth_file')), name, config.authType, findings);
    const lacks = file !== undefined && mayLackAuthFile && looksUpUsers(config) && isAbsent(file);
    if (lacks)
      findings.warn(placeOf('auth_file'), `${file} does not exist, so all users come from auth_query`);
    secrets = (file === undefined || lacks ? undefined : findings.attempt(() => load(file))) ?? new Map();
  }
  if (config.urlLogin && touched(/^auth_(file|user)$/))
    secrets = withUrlLogin(secrets, config.urlLogin, config);
  if (config.authType === 'hba' && touched(/^auth_(type|hba_file|ident_file)$/)) {
    const file = path('auth_hba_file');
    const load = (name: string): Config['accessRules'] =>
      loadAccessRules(name, path('auth_ident_file'), findings.warnings);
    if (file === undefined) findings.fault(placeOf('auth_type'), 'auth_type = hba needs auth_hba_file');
    else accessRules = findings.attempt(() => load(file)) ?? NO_ACCESS_RULES;
  }
  if (config.authType === 'ldap' && config.ldap === undefined && findings.faults.length === 0)
    findings.fault(placeOf('auth_type'), 'auth_type = ldap needs auth_ldap_options');
  if (places.has('auth_ldap_ca_file')) {
    const file = path('auth_ldap_ca_file');
    ldapCa = file && findings.attempt(() => readPem(file, 'ca', placeOf('auth_ldap_ca_file')));
  }
  if (touched(/^client_tls/)) clientTls = loadTls(config, 'client', placeOf, findings);
  if (touched(/^server_tls/)) serverTls = loadTls(config, 'server', placeOf, findings);

  if (
    touched(/^auth_(type|hba_file)$/) &&
    clientTls.ca === undefined &&
    accessRules.some(({ clientCert }) => clientCert)
  )
    findings.warn(
      placeOf('auth_hba_file'),
      'a rule with clientcert= refuses everyone until clients have TLS and client_tls_ca_file',
    );
  if (config.authType === 'cert' && !clientTls.mode.startsWith('verify')) {
    findings.fault(
      placeOf('auth_type'),
      'auth_type = cert needs client_tls_sslmode = verify-ca or verify-full',
    );
  }
  if (
    places.has('http_port') &&
    !config.urlLogin &&
    config.httpPort !== undefined &&
    !hasDashboardUser({ ...config, secrets })
  ) {
    findings.warn(
      placeOf('http_port'),
      'no one can open the dashboard until a user in stats_users or admin_users has a password in auth_file; metrics and health checks need none',
    );
  }
  return { ...config, secrets, accessRules, clientTls, serverTls, ldapCa };
}

/** The URL's user stays. If the URL has no password for it, that comes from auth_file or auth_query. */
function withUrlLogin(
  secrets: Config['secrets'],
  { user, password }: NonNullable<Config['urlLogin']>,
  { authUser }: Config,
): Config['secrets'] {
  const all = new Map(secrets);
  if (password || !all.get(user)) all.set(user, password);
  if (authUser !== undefined && all.get(user) === '') all.delete(user);
  return all;
}

/** One that is only out of reach is not absent. */
function isAbsent(path: string): boolean {
  try {
    accessSync(path);
    return false;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ENOENT';
  }
}
