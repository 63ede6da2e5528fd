import { readFileSync } from 'node:fs';
import type { Config } from '../config/config.js';
import type { Command } from '../daemon/restart/new-process.js';
import type { Restarted } from '../daemon/restart/succession.js';
import type { Lifecycle } from '../daemon/supervisor.js';
import type { Log } from '../io/log.js';
import { claimPidfile } from './pidfile.js';
import { RestartSocket } from './restart.js';
import { Systemd } from './systemd.js';

/** What names one process as the pooler: the pidfile, systemd, and the socket that `pgtether restart` asks on. */
export class MainProcess implements Lifecycle {
  /** Set once there is a pooler. */
  restart: (() => Promise<Restarted>) | undefined;
  private readonly systemd: Systemd;
  private readonly socket: RestartSocket;
  private readonly writePidfile: (() => void) | undefined;

  /** Throws if the pidfile is that of any process but `predecessor`. */
  constructor(
    config: Config,
    log: Log,
    private readonly command: Command,
    private predecessor: number | undefined,
  ) {
    this.writePidfile = config.pidfile === undefined ? undefined : claimPidfile(config.pidfile, predecessor);
    this.systemd = new Systemd(log);
    this.socket = new RestartSocket(config, log, async () => {
      if (this.restart === undefined) throw new Error('a restart is under way');
      return this.restart();
    });
  }

  successorCommand(): Command {
    if (process.pid === 1 || isUnderContainerInit())
      throw new Error(
        "the pooler's container would end with this process; start another, and drain this one",
      );
    if (process.env.SYSTEMD_EXEC_PID === String(process.pid) && !process.env.NOTIFY_SOCKET)
      throw new Error(
        'systemd would stop the service when this process ends; give the unit Type=notify and NotifyAccess=all',
      );
    return this.command;
  }

  async becomeMain(): Promise<void> {
    this.writePidfile?.();
    const onTrial = this.predecessor !== undefined;
    this.predecessor = undefined;
    const [, notified] = await Promise.all([this.socket.open(onTrial), this.systemd.ready()]);
    // It would stop the service when the old process exits.
    if (onTrial && !notified) throw new Error('systemd could not be told of the new process');
  }

  onReplaced(): void {
    this.socket.giveUp();
  }

  /** While this process is its parent, systemd has not seen the leader end. It must see this one fail. */
  async onOrphaned(): Promise<void> {
    await this.systemd.ready();
  }

  onReloading(): () => void {
    this.systemd.reloading();
    return () => void this.systemd.ready();
  }

  onStopping(): void {
    this.systemd.stopping();
  }

  close(): void {
    this.socket.close();
  }
}

/** These run one program as a container's process 1, and exit when it does. */
function isUnderContainerInit(): boolean {
  if (process.ppid !== 1) return false;
  try {
    return /^(tini|docker-init|dumb-init|catatonit|podman-init)/.test(readFileSync('/proc/1/comm', 'utf8'));
  } catch {
    return false;
  }
}
