/** What the catalog cache keeps its entries under, and what DDL invalidates them by. */

import { FIRST_USER_OID } from './oid.js';

export type NameKind = 'relation name' | 'routine name' | 'type name' | 'operator name';
/** There is one `database` entry, for what could bear on any statement. */
export type ObjectKind = 'relation' | 'routine' | 'type' | 'database';
export type Kind = NameKind | ObjectKind;

/** A name, in all schemas since search_path is not known, or an OID. */
export type Key = `${Kind}:${string}`;

export const DATABASE_KEY: Key = 'database:0';

/** DDL gives objects by their names, and may act on all that inherit from one. A relation's name may have its schema. */
type Group = `${'relations' | 'routines' | 'types' | 'descendants'}:${string}`;

/** The hash of a key or a group, which fits in shared memory. Two that collide are merely invalidated together. */
export type Tag = number;

export const EVERYTHING: Tag = 0;

/** FNV-1a, cut to a small integer. */
export function tagOf(subject: Key | Group): Tag {
  let hash = 0x811c9dc5;
  for (let at = 0; at < subject.length; at++) hash = Math.imul(hash ^ subject.charCodeAt(at), 0x01000193);
  return hash >> 1 || 1;
}

export function splitKey(key: Key): [Kind, string] {
  const colon = key.indexOf(':');
  return [key.slice(0, colon) as Kind, key.slice(colon + 1)];
}

/** Such an entry never changes. */
export function isBuiltInKey(key: Key): boolean {
  const [kind, oid] = splitKey(key);
  return (kind === 'routine' || kind === 'relation') && Number(oid) < FIRST_USER_OID;
}

export function isNameKind(kind: string): kind is NameKind {
  return kind.endsWith(' name');
}
