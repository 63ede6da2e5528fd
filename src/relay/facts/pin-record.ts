import { pinReasons } from '../../session/session-state.js';
import { ANY_EFFECT, Effect, type Effects } from '../../sql/analysis.js';
import type { PinReason } from '../../stats/counters.js';
import type { StatementMeter } from '../../stats/statement-stats.js';
import type { Link } from '../link.js';

const MAY_PIN =
  Effect.TempObjects |
  Effect.HeldCursors |
  Effect.SqlPrepared |
  Effect.Listen |
  Effect.AdvisoryLocks |
  Effect.Settings |
  Effect.Indelible;

/** Of the statements of a longer transaction, only the last are thought of as the cause of a pin. */
const MAX_SUSPECTS = 32;

const NONE: readonly never[] = [];

export interface Pin {
  readonly reason: PinReason;
  /** On the runtime's clock. */
  readonly sinceMs: number;
  /** The statement that is most likely to have caused it, without its literals. */
  readonly statement: string | undefined;
}

interface Suspect {
  readonly meter: StatementMeter;
  readonly effects: Effects;
}

/** Why a client keeps its server, since when, and through which statement. */
export class PinRecord {
  pins: readonly Pin[] = NONE;
  private suspects: Suspect[] | undefined;
  private last: StatementMeter | undefined;

  constructor(private readonly link: Link) {}

  suspect(meter: StatementMeter, effects: Effects): void {
    this.last = meter;
    if ((effects & MAY_PIN) === 0) return;
    this.suspects ??= [];
    if (this.suspects.push({ meter, effects }) > MAX_SUSPECTS) this.suspects.shift();
  }

  /** To be called between transactions, and with no reasons when the client gives up its server. */
  update(reasons: readonly PinReason[] = NONE): void {
    const { pins } = this;
    if (reasons.length !== pins.length || pins.some(({ reason }, at) => reason !== reasons[at])) {
      this.link.server.home.notePins(
        pins.map(({ reason }) => reason),
        reasons,
      );
      this.pins = reasons.map((reason) => pins.find((pin) => pin.reason === reason) ?? this.begin(reason));
    }
    this.suspects = this.last = undefined;
  }

  private begin(reason: PinReason): Pin {
    const { meter, runtime } = this.link.pool;
    const able = this.suspects?.filter(({ effects }) => pinReasons(effects).includes(reason)) ?? [];
    // One that is seen to do it is more likely than one that might do anything.
    const culprit =
      (able.findLast(({ effects }) => (effects & ANY_EFFECT) !== ANY_EFFECT) ?? able.at(-1))?.meter ??
      this.last;
    meter.pin(reason);
    culprit?.pin(reason);
    return { reason, sinceMs: runtime.now(), statement: culprit?.text || undefined };
  }
}
