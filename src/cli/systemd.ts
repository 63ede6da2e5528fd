/** What a unit of Type=notify is told. The messages are datagrams, which Node cannot send to a Unix socket. */

import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import type { Log } from '../io/log.js';

const TIMEOUT_MS = 10_000;

export class Systemd {
  private sent = Promise.resolve(true);

  constructor(private readonly log: Log) {}

  /** It also makes this process the unit's main one. */
  ready(): Promise<boolean> {
    return this.notify('READY=1', `MAINPID=${process.pid}`);
  }

  reloading(): void {
    void this.notify('RELOADING=1', `MONOTONIC_USEC=${process.hrtime.bigint() / 1000n}`);
  }

  stopping(): void {
    void this.notify('STOPPING=1');
  }

  /** Messages keep their order. Resolves with false if it could not be sent. */
  private notify(...assignments: string[]): Promise<boolean> {
    if (!process.env.NOTIFY_SOCKET) return this.sent;
    this.sent = this.sent.then(async () => {
      try {
        await promisify(execFile)('systemd-notify', assignments, { timeout: TIMEOUT_MS });
        return true;
      } catch (error) {
        this.log.error({ cause: (error as Error).message }, 'could not notify systemd');
        return false;
      }
    });
    return this.sent;
  }
}
