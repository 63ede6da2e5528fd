/** Host-based authentication: the first rule that fits a connection says how it must log in. */

import type { LdapOptions } from './ldap.js';
import { contains, type Network, onlyAddress } from './network.js';

export const CONNECTION_TYPES = ['local', 'host', 'hostssl', 'hostnossl'] as const;
export type RuleMethod = 'trust' | 'reject' | 'plain' | 'md5' | 'scram-sha-256' | 'cert' | 'peer' | 'ldap';

export interface NameSet {
  readonly names: readonly string[];
  readonly keywords: readonly ('all' | 'sameuser' | 'replication')[];
}

/** A line of an ident map: whom the holder of a certificate may log in as. */
export interface Mapping {
  readonly commonName: string;
  readonly users: NameSet;
}

/** What a client must show. */
export interface Demand {
  readonly method: RuleMethod;
  readonly map: readonly Mapping[] | undefined;
  /** Present if that is the method. */
  readonly ldap?: LdapOptions | undefined;
  /** A certificate as well: any that the authorities vouch for, or one in the user's name. */
  readonly clientCert?: 'verify-ca' | 'verify-full' | undefined;
}

export interface AccessRule extends Demand {
  readonly type: (typeof CONNECTION_TYPES)[number];
  readonly databases: NameSet;
  readonly users: NameSet;
  /** Undefined for any address. */
  readonly network: Network | 'samehost' | 'samenet' | undefined;
}

/** Plain data, so that it can be sent to workers. */
export type AccessRules = readonly AccessRule[];

export const NO_ACCESS_RULES: AccessRules = [];

export interface Applicant {
  /** Undefined on a Unix socket. */
  readonly address: string | undefined;
  readonly encrypted: boolean;
  readonly database: string;
  readonly user: string;
  /** Physical replication is to no database. Logical replication is matched like any other connection. */
  readonly physical: boolean;
  /** This machine's addresses as they are now, each with the prefix of its network. */
  interfaces(): readonly Network[];
}

export function findRule(rules: AccessRules, applicant: Applicant): AccessRule | undefined {
  return rules.find(
    (rule) =>
      fitsTransport(rule, applicant) &&
      fitsDatabase(rule.databases, applicant) &&
      includes(rule.users, applicant.user),
  );
}

/** With a map, only the map counts: a name does not stand for itself. */
export function certifies(commonName: string, user: string, map: AccessRule['map']): boolean {
  if (map === undefined) return commonName === user;
  return map.some((mapping) => mapping.commonName === commonName && includes(mapping.users, user));
}

function fitsTransport(
  { type, network }: AccessRule,
  { address, encrypted, interfaces }: Applicant,
): boolean {
  if (address === undefined) return type === 'local';
  if (type !== 'host' && type !== (encrypted ? 'hostssl' : 'hostnossl')) return false;
  if (typeof network !== 'string') return network === undefined || contains(network, address);
  return interfaces().some((own) => contains(network === 'samenet' ? own : onlyAddress(own), address));
}

function fitsDatabase(databases: NameSet, { database, user, physical }: Applicant): boolean {
  if (physical) return databases.keywords.includes('replication');
  return includes(databases, database) || (database === user && databases.keywords.includes('sameuser'));
}

function includes({ names, keywords }: NameSet, name: string): boolean {
  return keywords.includes('all') || names.includes(name);
}
