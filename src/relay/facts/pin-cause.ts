import { ANY_EFFECT, type Effects } from '../../sql/analysis.js';
import { type StateChange, stateChanges } from '../../sql/state-changes.js';
import type { StatementMeter } from '../../stats/statement-stats.js';

/** Beyond so many objects of one kind, the later ones are not remembered. */
const MAX_MAKERS = 32;

/** A statement that has run, and may have made or removed session state. */
export interface Suspect {
  readonly meter: StatementMeter;
  readonly effects: Effects;
}

interface Maker {
  readonly meter: StatementMeter;
  /** Undefined for an advisory lock, and for what a function made. */
  readonly name: string | undefined;
}

const changesByMeter = new WeakMap<StatementMeter, readonly StateChange[]>();

/** Follows one kind of a client's state, to name a statement whose part of it still exists. */
export class PinCause {
  /** The oldest first. */
  private makers: Maker[] = [];
  /** The likeliest of the statements whose text does not show what they do. */
  private guess: Suspect | undefined;

  /** Takes the transaction that made the state: its suspects, and its last statement. */
  constructor(
    private readonly kind: Effects,
    suspects: readonly Suspect[],
    last: StatementMeter | undefined,
  ) {
    this.follow(suspects);
    const meter = this.culprit ?? last;
    if (this.makers.length === 0 && meter !== undefined) this.makers.push({ meter, name: undefined });
  }

  get culprit(): StatementMeter | undefined {
    return (this.makers[0] ?? this.guess)?.meter;
  }

  /** Takes the statements of a later transaction. */
  follow(suspects: readonly Suspect[]): void {
    for (const suspect of suspects) {
      if ((suspect.effects & this.kind) === 0) continue;
      const changes = changesOf(suspect.meter).filter(({ kind }) => kind === this.kind);
      for (const change of changes) this.apply(change, suspect.meter);
      if (changes.length === 0 && (isSeen(suspect) || !isSeen(this.guess))) this.guess = suspect;
    }
  }

  private apply({ verb, name }: StateChange, meter: StatementMeter): void {
    const { makers } = this;
    const at = makers.findLastIndex((maker) => maker.name === name);
    if (verb === 'clear') {
      this.makers = [];
      this.guess = undefined;
    } else if (verb === 'remove') {
      // A name that no statement was seen to make is taken for that of a function's object.
      const gone = at >= 0 ? at : makers.findIndex((maker) => maker.name === undefined);
      if (gone >= 0) makers.splice(gone, 1);
    } else if ((at < 0 || name === undefined) && makers.length < MAX_MAKERS) {
      makers.push({ meter, name });
    }
  }
}

/** One that is seen to do it is more likely than one that might do anything. */
function isSeen(suspect: Suspect | undefined): boolean {
  return suspect !== undefined && (suspect.effects & ANY_EFFECT) !== ANY_EFFECT;
}

function changesOf(meter: StatementMeter): readonly StateChange[] {
  const changes = changesByMeter.get(meter) ?? stateChanges(meter.text);
  changesByMeter.set(meter, changes);
  return changes;
}
