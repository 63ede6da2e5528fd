/**
 * The settings that a read carries with it, so that clients which differ only in those can share a server.
 *
 * They are application_name and the custom names. Neither bears on how a statement is parsed, on who runs it, or on the
 * plans that a server keeps: a read whose plan could hold such a value runs alone. So their values can change between two
 * reads of a lane, until its transaction ends. Which names are set is not carried. Every read of a lane then replaces all
 * that its neighbour has set, and none finds a name defined that its own session lacks.
 */

import { literal } from './apply.js';
import { Settings } from './settings.js';

/** Of all of a session's settings. With more than this, none is carried. */
const MAX_CARRIED_BYTES = 8 * 1024;

const CARRIED_NAME = /^(?:application_name|[a-z_]\w{0,62}(?:\.[a-z_]\w{0,62})+)$/;
/** These bytes mean the same in every encoding. */
const CARRIED_VALUE = /^[ -~\t\n]*$/;

const NO_CHANGES: readonly string[] = [];

const common = new WeakMap<Settings, Settings>();

/** The settings without their carried values. */
export function commonPart(settings: Settings): Settings {
  if (settings.size === 0 || settings.key.length > MAX_CARRIED_BYTES) return settings;
  let part = common.get(settings);
  if (part === undefined) {
    part = Settings.of(
      Array.from(settings, ([name, value]) => [
        name,
        CARRIED_NAME.test(name) && CARRIED_VALUE.test(value) ? '' : value,
      ]),
    );
    common.set(settings, part);
  }
  return part;
}

/** Whether a server's `own` settings are these, but for what a read can carry. */
export function canCarry(own: Settings | undefined, settings: Settings): boolean {
  return own === settings || (own !== undefined && commonPart(own) === commonPart(settings));
}

/** Names and values in turn. The two must have the same common part. */
export function changesBetween(from: Settings, to: Settings): readonly string[] {
  if (from === to) return NO_CHANGES;
  const changes: string[] = [];
  for (const [name, value] of to) if (from.get(name) !== value) changes.push(name, value);
  return changes;
}

/** Makes one change in a Query, where a statement that needs no plan is the cheaper. */
export function setLocalStatement(name: string, value: string): string {
  return `SET LOCAL "${name.replaceAll('.', '"."')}" TO ${literal(value)}`;
}
