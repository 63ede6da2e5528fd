/** The kinds of value a setting can have. Each message completes "<key> ...", and never quotes the value. */

import { availableParallelism } from 'node:os';
import { z } from 'zod';
import { MAX_WORKERS } from '../stats/directory.js';
import { type AuthType, READ_CONSISTENCIES } from './config.js';
import { ConfigError, type Place } from './config-error.js';

export type ValueType<T> = z.ZodType<T, string>;

/** The longest delay that a timer can hold, a little under 25 days. */
const MAX_DELAY_MS = 2 ** 31 - 1;

/** Helm writes a large number as 1e+06. Otherwise a point is refused, since 1.000 may mean a thousand. */
export function integer(min: number, max = 2 ** 31 - 1): ValueType<number> {
  const message = `must be a whole number from ${min} to ${max}`;
  return z
    .string()
    .regex(/^\+?(\d{1,15}|\d(\.\d+)?e\+?\d+|0x[\da-f]+)$/i, message)
    .transform(Number)
    .refine((value) => Number.isInteger(value) && value >= min && value <= max, message);
}

export function oneOf<const T extends string>(words: readonly T[], note = ''): ValueType<T> {
  return z
    .string()
    .toLowerCase()
    .pipe(z.enum(words, `must be one of ${words.join(', ')}${note}`));
}

/** To PgBouncer, a negative number is one that has not been given. */
export function unlessNegative(type: ValueType<number>): ValueType<number | undefined> {
  return z
    .string()
    .transform((value) => (/^-[1-9]\d*$/.test(value) ? undefined : value))
    .pipe(type.optional());
}

export const anyText: ValueType<string> = z.string();

export const optionalText: ValueType<string | undefined> = z
  .string()
  .transform((value) => value || undefined);

/** A time under a millisecond becomes one, because 0 means no limit. */
export const secondsAsMs: ValueType<number> = z
  .string()
  .regex(
    /^\+?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i,
    'must be a number of seconds without a unit, such as 30 or 0.5',
  )
  .transform(Number)
  .transform((seconds) =>
    seconds === 0 ? 0 : Math.min(MAX_DELAY_MS, Math.max(1, Math.round(seconds * 1000))),
  );

/** PgBouncer's switches are numbers, of which any but 0 is on. */
export const onOrOff: ValueType<boolean> = z
  .string()
  .transform((value) => (/^\d+$/.test(value) ? String(Number(value) > 0) : value))
  .pipe(
    z.stringbool({
      truthy: ['on', 'true', 'yes'],
      falsy: ['off', 'false', 'no'],
      error: 'must be on or off',
    }),
  );

export const poolMode = oneOf(['session', 'transaction', 'statement']);
export const readConsistency = oneOf(READ_CONSISTENCIES);
export const sslMode = oneOf(['disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full']);
export const count = integer(0);
export const cap: ValueType<number> = unlessNegative(count).transform((most) => most ?? 0);
export const poolSize = integer(1);
export const listenPort = integer(0, 65535);
export const serverPort = integer(1, 65535);

export const packetSize: ValueType<number> = integer(0, 2 ** 32 - 1).transform(
  (bytes) => bytes || 2 ** 32 - 1,
);
export const optionalSeconds: ValueType<number | undefined> = optionalText.pipe(secondsAsMs.optional());
export const period: ValueType<number> = secondsAsMs.transform((ms) => ms || 1000);

/** A cancel key has 14 bits for it. */
export function peerId(min: number): ValueType<number> {
  return integer(min, 2 ** 14 - 1);
}

export const authType: ValueType<AuthType> = z
  .string()
  .refine((value) => !/^pam$/i.test(value), 'cannot be pam, which pgtether lacks; consider auth_query')
  .pipe(oneOf(['scram-sha-256', 'md5', 'plain', 'cert', 'peer', 'ldap', 'hba', 'trust', 'any']));

export const authDbname: ValueType<string | undefined> = optionalText.refine(
  (name) => name !== 'pgbouncer',
  'cannot be the console; name an entry of [databases]',
);

export const EMPTY_QUERY = '<empty>';

export const checkQuery: ValueType<string | undefined> = optionalText.transform((query) =>
  query === EMPTY_QUERY ? '' : query,
);

/** Without its leading 0 it is decimal, as SHOW CONFIG gives it. */
export const fileMode: ValueType<number> = z
  .string()
  .transform((value) =>
    /^0[0-7]*$/.test(value) ? Number.parseInt(value, 8) : Number(/^[1-9]\d*$/.exec(value)?.[0]),
  )
  .refine((mode) => mode <= 0o777, 'must be permissions in octal with a leading 0, such as 0770');

export const optionalPort: ValueType<number | undefined> = optionalText.pipe(listenPort.optional());

/** More threads than this gain little, since each has its own share of every pool. */
const MAX_AUTO_WORKERS = 8;

export const workers: ValueType<number> = z
  .string()
  .transform((value) =>
    /^auto$/i.test(value) ? String(Math.min(availableParallelism(), MAX_AUTO_WORKERS)) : value,
  )
  .refine(
    (value) => integer(1, MAX_WORKERS).safeParse(value).success,
    `must be auto or a number from 1 to ${MAX_WORKERS}`,
  )
  .transform(Number);

/** The words of a comment must not become administrators. */
export const nameList: ValueType<string[]> = z.string().transform((value) =>
  value
    .replace(/(^|\s)[#;].*/s, '')
    .split(/[\s,]+/)
    .filter(Boolean),
);

export const parameterList: ValueType<string[]> = z.string().toLowerCase().pipe(nameList);

const HOST_NAME = /^[\p{L}\p{M}\p{N}_.:%-]+$/u;

export const addressList: ValueType<string[]> = z
  .string()
  .transform((value) => [...new Set(value.split(/[\s,]+/).filter(Boolean))])
  .refine(
    (addresses) => addresses.every((address) => address === '*' || HOST_NAME.test(address)),
    'must be host names, addresses or *, separated by commas and without quotes',
  );

export const serverHost: ValueType<string> = z
  .string()
  .refine((value) => !value.includes(','), 'must be one host, not a list')
  .refine(
    (value) => /^(\/|@.)/.test(value) || HOST_NAME.test(value),
    'must be a host name, an address, the absolute path of a socket directory or @name',
  );

const MAX_HOSTS = 64;

export const serverHosts: ValueType<string[]> = z
  .string()
  .transform((list) => list.split(',').map((host) => host.trim()))
  .refine((hosts) => hosts.length === 1 || !hosts.includes(''), 'has an empty entry; remove the extra comma')
  .pipe(z.array(serverHost).max(MAX_HOSTS, `lists more than ${MAX_HOSTS} hosts`));

/** A port that is left out is undefined. An entry is quoted only if the list could hold no password. */
export const hostList: ValueType<{ host: string; port: number | undefined }[]> = z
  .string()
  .transform((list, context) => {
    const entries = list.trim() === '' ? [] : list.split(',').map((entry) => entry.trim());
    if (entries.length > MAX_HOSTS) {
      context.addIssue(`lists more than ${MAX_HOSTS} hosts`);
      return z.NEVER;
    }
    return entries.map((entry, at) => {
      const [, bracketed, plain, port] = /^(?:\[([^\]]+)\]|([^:[\]]+))(?::(\d+))?$/.exec(entry) ?? [];
      const host = bracketed ?? plain ?? '';
      const fault = addressFault(entry, host, port);
      const quoted = entry === '' || /[@=]|:\/\//.test(list) ? '' : ` (${JSON.stringify(entry)})`;
      if (fault !== undefined) context.addIssue(`entry ${at + 1}${quoted} ${fault}`);
      return { host, port: port === undefined ? undefined : Number(port) };
    });
  });

function addressFault(entry: string, host: string, port: string | undefined): string | undefined {
  if (entry === '') return 'is empty; remove the extra comma';
  // A resolver would take a bare number for an IPv4 address.
  if (!serverHost.safeParse(host).success || /^\d+$/.test(host)) {
    return 'is not host or host:port; separate entries with commas, and put an IPv6 address in brackets';
  }
  return serverPort.optional().safeParse(port).success ? undefined : 'needs a port from 1 to 65535';
}

export const socketDirectory: ValueType<string | undefined> = z
  .string()
  .refine((value) => !/^["']|\s[#;]/.test(value), 'must be a directory, without quotes')
  .transform((value) => value || undefined);

export function parseValue<T>(type: ValueType<T>, key: string, value: string, place: Place): T {
  const result = type.safeParse(value);
  if (result.success) return result.data;
  throw new ConfigError(place, `${key} ${result.error.issues[0]?.message}${hintFor(value)}`);
}

function hintFor(value: string): string {
  if (/[#;]/.test(value)) return ' (a comment needs a line of its own)';
  return /^["'‘“]/.test(value) ? ' (quotes are read as part of the value)' : '';
}

const SHARE_RANGE = 'must be a number from 0.01 to 100';
export const share: ValueType<number> = z
  .string()
  .regex(/^\+?(\d+(\.\d*)?|\.\d+)$/, SHARE_RANGE)
  .transform(Number)
  .refine((value) => value >= 0.01 && value <= 100, SHARE_RANGE);
