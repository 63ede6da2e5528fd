/** What a server connection was like before any client used it, and what follows for the settings on it. */

import { IDENTITY_SETTINGS, Settings } from './settings.js';

export interface Origin {
  /** The values of `IDENTITY_SETTINGS`. */
  readonly identity: Settings;
  readonly superuser: boolean;
  /** The values of `UNREPORTED_CONTEXT`. */
  readonly context: Settings;
  /** The values of the timeouts and of the default isolation level. */
  readonly limits: Settings;
  readonly idleSessionTimeout?: string | undefined;
}

/** Leaves out an identity that the server has anyway, so that sessions which differ only so are equal. */
export function withoutOriginalIdentity(values: Map<string, string>, { identity }: Origin): Settings {
  const original = (name: string): boolean => (values.get(name) ?? identity.get(name)) === identity.get(name);
  // Setting session_authorization clears the role, so the two are left out only together.
  if (IDENTITY_SETTINGS.every(original)) values.delete('role');
  if (original('session_authorization')) values.delete('session_authorization');
  return Settings.of(values);
}

/** Whether another server would take these settings. `restricted` names those that take a privilege. */
export function portable(
  settings: Settings,
  restricted: readonly string[],
  startup: Settings,
  origin: Origin,
): boolean {
  // A server refuses temp_buffers once anyone has used a temp table there.
  if (settings.has('temp_buffers')) return false;
  return origin.superuser || restricted.every((name) => startup.has(name));
}
