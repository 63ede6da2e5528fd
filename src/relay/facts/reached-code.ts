import { poolOf } from '../../pool/pool.js';
import { lookupsOn } from '../../server/catalog-lookups.js';
import { mayBeHindered } from '../../server/probing.js';
import { libraryTraces, UNKNOWN_NAME } from '../../session/history.js';
import type { Basis } from '../../sql/analysis.js';
import { type Analysis, Effect, type Shape } from '../../sql/analysis.js';
import type { Dependencies } from '../../sql/versions.js';
import { suspectDraw } from '../history/discards.js';
import type { Link } from '../link.js';

/** A transaction whose statements name more sets of objects than this gets every probe. */
const MAX_REACHED = 256;

interface Reached {
  readonly basis: Basis;
  readonly shape: Shape;
  readonly dependencies: Dependencies | undefined;
  readonly earlier: Reached | undefined;
}

/**
 * What a client's statements since the last idle moment were expected to run. Where facts come from probes, that is
 * confirmed before they are relied on. If the code has changed, the statements are read again against the new.
 */
export class ReachedCode {
  /** With one of the statements that have each basis. They all reach the same. */
  private reached: Reached | undefined = undefined;
  private unconfirmed = false;

  constructor(
    private readonly link: Link,
    private readonly onConfirmed: () => void,
  ) {}

  /** For a statement that is about to be sent. */
  note(shape: Shape, { basis, dependencies }: Analysis): void {
    const { server, pool, session } = this.link;
    if (basis === undefined || server.facts !== undefined) return;
    if (pool.mode === 'session' && !session.rich) return;
    let count = 0;
    for (let each = this.reached; each !== undefined; each = each.earlier, count++)
      if (each.basis === basis) return;
    if (count < MAX_REACHED) this.reached = { basis, shape, dependencies, earlier: this.reached };
    else this.unconfirmed = true;
  }

  /** Whether `confirm` would find nothing to check or to suspect. */
  get confirmed(): boolean {
    const { versionChecks, runtime } = poolOf(this.link.server);
    const nowMs = this.reached === undefined ? 0 : runtime.now();
    for (let each = this.reached; each !== undefined; each = each.earlier) {
      const { basis, dependencies } = each;
      if (!basis.holds || dependencies?.userCode) return false;
      if (dependencies !== undefined && versionChecks.isDue(dependencies, nowMs)) return false;
    }
    return !this.unconfirmed;
  }

  /** None of it has run. */
  forget(): void {
    this.reached = undefined;
    this.unconfirmed = false;
  }

  /** Returns true if the session's dirty flags cover all that ran. Otherwise it calls `onConfirmed` when it does. */
  confirm(): boolean {
    const { reached, confirmed } = this;
    this.reached = undefined;
    return confirmed || this.check(reached);
  }

  private check(reached: Reached | undefined): boolean {
    const { link } = this;
    const { server, session, pool } = link;
    const { versionChecks } = poolOf(server);
    const nowMs = pool.runtime.now();
    const due: Dependencies[] = [];
    const checked: Shape[] = [];
    for (let each = reached; each !== undefined; each = each.earlier) {
      const { basis, shape, dependencies } = each;
      // A statement may have waited for DDL, and then run code that was not there when it was sent.
      const overtaken = !basis.holds;
      this.unconfirmed ||= overtaken || versionChecks.cannotConfirm(dependencies);
      if (dependencies === undefined || !versionChecks.isDue(dependencies, nowMs, overtaken)) continue;
      if (!due.includes(dependencies)) due.push(dependencies);
      checked.push(shape);
    }
    if (this.unconfirmed) this.suspectEverything();
    this.unconfirmed = false;
    // A transaction with DDL gets every probe, and has what it changed read again afterwards.
    if (due.length === 0 || link.effects & Effect.Ddl) return true;

    const finish = link.during('checking code', this.onConfirmed);
    versionChecks.check(server, due, mayBeHindered(session), (verdict) => {
      if (!link.active || verdict === 'current') return finish();
      this.suspectEverything();
      if (verdict !== 'outdated') return finish();
      void this.catchUp(checked).then(() => {
        finish();
        link.client.resume();
      });
    });
    return false;
  }

  /** Reads these statements again, against the code that they have run. */
  private async catchUp(shapes: readonly Shape[]): Promise<void> {
    const { link } = this;
    const { server, session, pool } = link;
    const { catalog } = pool;
    const { standby } = server.home.spec;
    for (const shape of shapes) catalog.suspect(catalog.analyze(shape).basis, standby);
    if (!standby) {
      const source = catalog.sourceOf(lookupsOn(server, mayBeHindered(session)));
      await catalog.lookUp(shapes, source).catch((error) => link.active && catalog.onFailure(error));
    }
    if (link.active) for (const shape of shapes) this.noteAfterwards(catalog.analyze(shape));
  }

  private suspectEverything(): void {
    const { link } = this;
    const { server, session, pool } = link;
    session.dirty.addEverything();
    if (server.home.spec.standby) return;
    suspectDraw(link);
    pool.router.onCommitSeen(session);
  }

  /** Notes what a statement that has run turns out to do, as far as a probe for everything would not find it. */
  private noteAfterwards(analysis: Analysis): void {
    const { link } = this;
    const { server, session } = link;
    const { effects, traces } = analysis;
    link.effects |= effects & Effect.SequenceWrite;
    if (effects & Effect.Ddl) link.pool.catalog.queue.invalidate(analysis.changes);
    session.dirty.add(analysis, effects);
    session.unnamedSettings ||= analysis.computesSettingName;
    session.held |= effects & Effect.Indelible;
    if (analysis.namesSequenceRead) session.sequences.needsServer = true;
    if (traces === undefined) return;
    server.history.notePlans(traces, undefined);
    const names = traces.definesAnyName ? [...traces.definedNames, UNKNOWN_NAME] : traces.definedNames;
    for (const trace of [...libraryTraces(traces), ...names]) {
      server.history.add(trace);
      session.history.add(trace);
    }
  }
}
