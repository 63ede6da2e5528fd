import { kindOfPin } from '../../session/session-state.js';
import { Effect, type Effects } from '../../sql/analysis.js';
import { endsInRollback } from '../../sql/state-changes.js';
import type { PinReason } from '../../stats/counters.js';
import type { StatementMeter } from '../../stats/statement-stats.js';
import type { Link } from '../link.js';
import { PinCause, type Suspect } from './pin-cause.js';

const MAY_PIN =
  Effect.TempObjects |
  Effect.HeldCursors |
  Effect.SqlPrepared |
  Effect.Listen |
  Effect.AdvisoryLocks |
  Effect.Settings |
  Effect.Indelible;

/** What a rollback undoes. */
const TRANSACTIONAL = MAY_PIN & ~(Effect.SqlPrepared | Effect.AdvisoryLocks | Effect.Indelible);

/** Of the statements of a longer transaction, only the last are thought of as the cause of a pin. */
const MAX_SUSPECTS = 32;

const NONE: readonly never[] = [];

export interface Pin {
  readonly reason: PinReason;
  /** On the runtime's clock. */
  readonly sinceMs: number;
  /** The oldest statement whose state still exists, as far as the texts show. It is without its literals. */
  readonly statement: string | undefined;
}

interface FollowedPin extends Pin {
  readonly cause: PinCause;
  statement: string | undefined;
}

/** Why a client keeps its server, since when, and through which statement. */
export class PinRecord {
  pins: readonly FollowedPin[] = NONE;
  private suspects: Suspect[] | undefined;
  private last: StatementMeter | undefined;
  private failed = false;

  constructor(private readonly link: Link) {}

  suspect(meter: StatementMeter, effects: Effects): void {
    this.last = meter;
    if ((effects & MAY_PIN) === 0) return;
    this.suspects ??= [];
    if (this.suspects.push({ meter, effects }) > MAX_SUSPECTS) this.suspects.shift();
  }

  onError(): void {
    this.failed = true;
    if (this.suspects?.at(-1)?.meter === this.last) this.suspects?.pop();
  }

  /** To be called between transactions, and with no reasons when the client gives up its server. */
  update(reasons: readonly PinReason[] = NONE): void {
    if (reasons.length + this.pins.length > 0) this.revise(reasons);
    this.suspects = this.last = undefined;
    this.failed = false;
  }

  private revise(reasons: readonly PinReason[]): void {
    const { pins } = this;
    if (this.suspects !== undefined) {
      for (const pin of pins) {
        pin.cause.follow(this.lasting(pin.reason));
        pin.statement = pin.cause.culprit?.text || undefined;
      }
    }
    if (reasons.length !== pins.length || pins.some(({ reason }, at) => reason !== reasons[at])) {
      this.link.server.home.notePins(
        pins.map(({ reason }) => reason),
        reasons,
      );
      this.pins = reasons.map((reason) => pins.find((pin) => pin.reason === reason) ?? this.begin(reason));
    }
  }

  /** The suspects that can have changed this kind of state for good. */
  private lasting(reason: PinReason): readonly Suspect[] {
    const undone = this.failed || endsInRollback(this.last?.text ?? '');
    return undone && kindOfPin(reason) & TRANSACTIONAL ? NONE : (this.suspects ?? NONE);
  }

  /** The state is new, so some statement made it, whatever was rolled back. */
  private begin(reason: PinReason): FollowedPin {
    const { meter, runtime } = this.link.pool;
    const cause = new PinCause(kindOfPin(reason), this.suspects ?? NONE, this.last);
    meter.pin(reason);
    cause.culprit?.pin(reason);
    return { reason, sinceMs: runtime.now(), statement: cause.culprit?.text || undefined, cause };
  }
}
