/** All that another process needs in order to go on with a client or a console. */

import type { ConsoleRecord } from '../../admin/console/session.js';
import type { Credentials } from '../../auth/credentials.js';
import type { PoolClientRecord } from '../../frontend/client.js';
import type { ConnectionInfo } from '../../io/channel.js';
import type { ListenerRecord } from '../../relay/subscription.js';
import type { SessionRecord } from '../../session/session-record.js';

export interface ClientRecord {
  readonly id: number;
  readonly from: string;
  readonly owner: boolean;
  readonly ageMs: number;
  readonly cancelKey: Buffer;
  readonly connection: ConnectionInfo;
  /** The process that has its TLS, and relays its bytes. */
  readonly relayedBy: number | undefined;
  readonly state: ConsoleRecord | PooledRecord;
}

export interface PooledRecord {
  /** Those with which it proved who it is, and those with which its pool logged in. */
  readonly credentials: Credentials;
  readonly poolCredentials: Credentials | undefined;
  /** Where its servers were, which the leader's settings may have changed. */
  readonly destination: { readonly address: string; readonly database: string; readonly user: string };
  /** It changes with each commit of DDL in the old process, of which the leader has not heard. */
  readonly ddlCount: number;
  readonly session: SessionRecord;
  readonly client: PoolClientRecord;
  readonly listener: ListenerRecord | undefined;
}
