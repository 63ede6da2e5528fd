/** PgBouncer's signals. Each is one of the console's commands. */

import type { Shutdown } from '../admin/controls.js';
import type { Config } from '../config/config.js';
import type { Supervisor } from '../daemon/supervisor.js';
import type { Log } from '../io/log.js';

const SIGNALS = ['SIGHUP', 'SIGUSR1', 'SIGUSR2', 'SIGINT', 'SIGTERM', 'SIGQUIT'] as const;
type Signal = (typeof SIGNALS)[number];

const GRACEFUL: Partial<Record<Signal, Shutdown>> = {
  SIGTERM: 'wait for clients',
  SIGINT: 'wait for servers',
};

/**
 * Catches the signals from when it is made, and keeps them until there is a pooler. It never lets go of them, since
 * Node answers an uncaught SIGUSR1 by opening its debugger to every local user.
 */
export class Signals {
  private readonly early = new Set<Signal>();
  private target: { readonly pooler: Supervisor; readonly log: Log } | undefined;
  private closing = false;

  constructor() {
    for (const signal of SIGNALS) process.on(signal, () => this.receive(signal));
  }

  deliverTo(pooler: Supervisor, log: Log): void {
    this.target = { pooler, log };
    for (const signal of this.early) this.receive(signal);
  }

  private receive(signal: Signal): void {
    if (this.target === undefined) {
      // A start that hangs can be ended too.
      if (isStop(signal) && [...this.early].some(isStop)) process.exit(0);
      this.early.delete(signal);
      this.early.add(signal);
      return;
    }
    const { pooler, log } = this.target;
    this.obey(signal, pooler, log).catch((error: Error) =>
      log.warn({ cause: error.message }, `${signal} had no effect`),
    );
  }

  private async obey(signal: Signal, pooler: Supervisor, log: Log): Promise<void> {
    const { succession } = pooler;
    // Its sender meant the pooler, whichever process that turns out to be.
    const successor = succession.underWay && (await succession.underWay);
    if (successor !== undefined) return void process.kill(successor, signal);
    if (succession.follows) {
      if (!isStop(signal)) throw new Error('this process has been replaced');
      if (signal !== 'SIGQUIT' && succession.successors.dismiss(`${signal} received`)) return;
    }
    if (isStop(signal)) return this.stop(signal, pooler, log);
    log.info({}, `${signal} received`);
    if (signal === 'SIGHUP') {
      await pooler.reload();
      log.info({}, 'reloaded');
    } else if (signal === 'SIGUSR1') {
      await pooler.pause();
      log.info({}, 'paused');
    } else {
      await pooler.resume();
      log.info({}, 'resumed');
    }
  }

  private async stop(signal: Signal, pooler: Supervisor, log: Log): Promise<void> {
    if (this.closing) process.exit(0);
    const how =
      pooler.accepting && !pooler.succession.follows ? shutdownFor(signal, pooler.config) : undefined;
    if (how === undefined) {
      this.closing = true;
      log.info({}, `${signal} received, shutting down`);
      await pooler.close();
    } else {
      await pooler.shutDown(how);
      log.info({}, `${signal} received, shutting down after a ${how}`);
    }
  }
}

function shutdownFor(signal: Signal, { drainOnSigterm, gracefulShutdown }: Config): Shutdown | undefined {
  if (signal === 'SIGTERM' && drainOnSigterm) return 'drain';
  return gracefulShutdown ? GRACEFUL[signal] : undefined;
}

function isStop(signal: Signal): boolean {
  return signal === 'SIGINT' || signal === 'SIGTERM' || signal === 'SIGQUIT';
}
