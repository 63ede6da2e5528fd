import type { Address } from '../config/config.js';

/** Where a pool's servers are, and who it is there. */
export interface Destination {
  readonly address: Address;
  /** Present if servers are spread over several, all on the port of `address`. */
  readonly hosts?: readonly string[] | undefined;
  /** Whether one of those is kept to until it fails. */
  readonly sticky?: boolean;
  readonly database: string;
  readonly user: string;
  readonly parameters: ReadonlyMap<string, string>;
  readonly connectQuery?: string | undefined;
}
