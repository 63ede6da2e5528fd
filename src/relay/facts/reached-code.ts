import { poolOf } from '../../pool/pool.js';
import { catalogQueries } from '../../server/maintenance.js';
import { mayBeHindered } from '../../server/probing.js';
import { libraryTraces, UNKNOWN_NAME } from '../../session/history.js';
import { type Analysis, Effect, type Shape } from '../../sql/analysis.js';
import type { Dependencies } from '../../sql/versions.js';
import { suspectDraw } from '../history/discards.js';
import type { Link } from '../link.js';

/** A transaction whose statements name more sets of objects than this gets every probe. */
const MAX_REACHED = 256;

/**
 * What a client's statements since the last idle moment were expected to run. Where facts come from probes, that is
 * confirmed before they are relied on. If the code has changed, the statements are read again against the new.
 */
export class ReachedCode {
  /** With one of the statements that have each. They all reach the same. */
  private readonly reached = new Map<Dependencies, Shape>();
  private overflowed = false;

  constructor(
    private readonly link: Link,
    private readonly onConfirmed: () => void,
  ) {}

  /** For a statement that is about to be sent. */
  note(shape: Shape, { dependencies }: Analysis): void {
    const { server, pool, session } = this.link;
    if (dependencies === undefined || server.facts !== undefined) return;
    if (pool.mode === 'session' && !session.rich) return;
    if (this.reached.size < MAX_REACHED) this.reached.set(dependencies, shape);
    else this.overflowed ||= !this.reached.has(dependencies);
  }

  /** Returns true if the session's dirty flags cover all that ran. Otherwise it calls `onConfirmed` when it does. */
  confirm(): boolean {
    const { link, reached } = this;
    if (reached.size === 0) return true;
    const { server, session, pool } = link;
    const { versionChecks } = poolOf(server);
    const nowMs = pool.runtime.now();
    const due: Dependencies[] = [];
    const shapes: Shape[] = [];
    for (const [dependencies, shape] of reached) {
      this.overflowed ||= versionChecks.cannotConfirm(dependencies);
      if (!versionChecks.isDue(dependencies, nowMs)) continue;
      due.push(dependencies);
      shapes.push(shape);
    }
    if (this.overflowed) this.suspectEverything();
    this.overflowed = false;
    reached.clear();
    // A transaction with DDL gets every probe, and has the picture read again afterwards.
    if (due.length === 0 || link.effects & Effect.Ddl) return true;

    const finish = link.during('checking code', this.onConfirmed);
    versionChecks.check(server, due, mayBeHindered(session), (verdict) => {
      if (!link.active || verdict.kind === 'current') return finish();
      this.suspectEverything();
      if (verdict.kind !== 'outdated') return finish();
      void pool.catalog.catchUp(verdict.rows, server.home.spec.standby, catalogQueries(server)).then(() => {
        if (link.active) for (const shape of shapes) this.noteAfterwards(pool.catalog.analyze(shape));
        finish();
        link.client.resume();
      });
    });
    return false;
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
