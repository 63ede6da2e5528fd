/** What a unit of Type=notify is told. The messages are datagrams, which Node cannot send to a Unix socket. */

import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import type { Log } from '../io/log.js';

const TIMEOUT_MS = 10_000;

export class Systemd {
  private sent = Promise.resolve();

  constructor(private readonly log: Log) {}

  /** It also makes this process the unit's main one. */
  ready(): Promise<void> {
    return this.notify('READY=1', `MAINPID=${process.pid}`);
  }

  reloading(): void {
    void this.notify('RELOADING=1', `MONOTONIC_USEC=${process.hrtime.bigint() / 1000n}`);
  }

  stopping(): void {
    void this.notify('STOPPING=1');
  }

  /** Messages keep their order. It never rejects. */
  private notify(...assignments: string[]): Promise<void> {
    if (!process.env.NOTIFY_SOCKET) return this.sent;
    this.sent = this.sent
      .then(
        async () => void (await promisify(execFile)('systemd-notify', assignments, { timeout: TIMEOUT_MS })),
      )
      .catch((error: Error) => this.log.error({ cause: error.message }, 'could not notify systemd'));
    return this.sent;
  }
}
