/** Mistakes that a change could well make. `right` must occur once in the file, and be the same once compiled. */

export interface PlantedBug {
  readonly name: string;
  /** Under src/, without its extension. */
  readonly file: string;
  readonly right: string;
  readonly wrong: string;
}

export const PLANTED_BUGS: readonly PlantedBug[] = [
  {
    name: 'a server is handed on while a cancel for it is under way',
    file: 'relay/transaction-end',
    right: 'else if (server.cancelsUnderWay > 0)',
    wrong: 'else if (false)',
  },
  {
    name: 'settings are replayed over those of the last client',
    file: 'session/apply',
    right: `'RESET ROLE', 'RESET ALL',`,
    wrong: `'RESET ROLE',`,
  },
  {
    name: `a lane runs under whatever settings its server has`,
    file: 'routing/lanes/lanes',
    right: 'if (!isSetUpFor(batch, server))',
    wrong: 'if (server.settings === undefined)',
  },
  {
    name: `a read keeps its neighbour's settings`,
    file: 'routing/lanes/lane-requests',
    right: 'changesBetween(current, read.settings)',
    wrong: 'changesBetween(read.settings, read.settings)',
  },
  {
    name: 'a read that shares a Parse gets no ParseComplete',
    file: 'routing/lanes/lane',
    right: 'entry.sharesParse && frame.type === Backend.BindComplete',
    wrong: 'false',
  },
  {
    name: 'the reads behind an error in a lane are forgotten',
    file: 'routing/lanes/lane',
    right: `this.rerun(answered, end, 'error')`,
    wrong: `this.rerun(answered, answered + 1, 'error')`,
  },
  {
    name: `the module's advisory locks do not pin`,
    file: 'session/module-facts',
    right: 'A: Effect.AdvisoryLocks,',
    wrong: 'A: Effect.SequenceWrite,',
  },
  {
    name: 'a probe does not ask about temp tables',
    file: 'session/probe',
    right: 'PRESENCE.filter(([kind]) => answerable & kind)',
    wrong: 'PRESENCE.slice(1).filter(([kind]) => answerable & kind)',
  },
  {
    name: `a departed client's transaction is left open`,
    file: 'relay/relay',
    right: 'else if (clean)',
    wrong: 'else if (!this.transactionEnd.pinned)',
  },
  {
    name: 'a Parse that was skipped is still counted as done',
    file: 'server/journal',
    right: 'this.undos.pop()?.()',
    wrong: 'this.undos.pop()',
  },
  {
    name: 'statements are shared across time zones',
    file: 'session/statement',
    right: '[this.context.key, this.text,',
    wrong: '[this.text,',
  },
  {
    name: `a server keeps its last client's lastval`,
    file: 'server/history',
    right: `this.sequences = 'foreign'`,
    wrong: `this.sequences = 'own'`,
  },
  {
    name: 'a write is made to wait after it has been sent, and so is sent again',
    file: 'relay/requests',
    right: `if (shape.resets !== undefined)`,
    wrong: `if (analysis.effects === (Effect.Write | Effect.SequenceWrite) &&
        link.server.pending.segment - link.server.pending.oldestSegment > 1) return 'earlier replies';
      if (shape.resets !== undefined)`,
  },
  {
    name: `a server keeps its last client's plans`,
    file: 'server/history',
    right: `? 'inherited' : 'foreign'`,
    wrong: `? 'inherited' : 'own'`,
  },
  {
    name: `a reader of a custom name gets a server where a stranger has defined it`,
    file: 'server/history',
    right: 'if (need.absent.length === 0)',
    wrong: 'if (need.absent.length >= 0) return []; else if (false)',
  },
  {
    name: `a client's own custom names are not defined on its next server`,
    file: 'server/maintenance',
    right: 'history.covers(setup.traces) &&',
    wrong: '',
  },
  {
    name: 'a transaction that moves loses its local values',
    file: 'relay/history/prologue',
    right: 'for (const { text, bind, locks } of this.steps)',
    wrong: 'for (const { text, bind, locks } of this.steps.slice(0, 1))',
  },
  {
    name: 'a lazy block becomes real without its local values',
    file: 'frontend/lazy/lazy-block',
    right: 'this.log.steps(this.pool.catalog.lazyBlocks.claimed)',
    wrong: '[]',
  },
  {
    name: 'what a server skipped behind a failed opening is not given back',
    file: 'relay/opening',
    right: 'this.flight.slice(0, this.sentBytes)',
    wrong: `''`,
  },
  {
    name: 'settings that only the last client had are left when the next one follows in the same write',
    file: 'session/apply',
    right: `name !== 'role' && !to.has(name)`,
    wrong: 'false',
  },
  {
    name: 'a deferred BEGIN is never sent',
    file: 'relay/opening',
    right: 'setup === undefined && prologue.empty',
    wrong: 'setup === undefined',
  },
  {
    name: 'a client whose block ends early keeps its BEGIN for its next statement',
    file: 'relay/transaction-end',
    right: 'this.link.prologue.clear();',
    wrong: '',
  },
  {
    name: 'reading does not resume when a full socket drains',
    file: 'io/connection',
    right: 'this.out.backedUp = false;',
    wrong: 'this.out.backedUp = this.paused;',
  },
  {
    name: 'a server that is closing no longer counts toward the caps',
    file: 'pool/connector',
    right: 'this.connectionLimits.settle(size, closingCount + (this.trying ? 1 : 0))',
    wrong: 'this.connectionLimits.settle(size - closingCount, 0)',
  },
  {
    name: `a read on a replica ignores the pool's other writers`,
    file: 'routing/replicas/lsn-tracker',
    right: `if (consistency === 'pool')`,
    wrong: 'if (false)',
  },
];
