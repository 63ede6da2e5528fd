export interface Target {
  readonly name: string;
  /** What stands between pgbench and the server. */
  readonly pooler: 'pgbouncer' | 'pgtether' | undefined;
  /** Lines added to the settings that all poolers share. */
  readonly ini: readonly string[];
}

/** Each is compared with all those above it. */
export const TARGETS: readonly Target[] = [
  { name: 'direct', pooler: undefined, ini: [] },
  { name: 'pgbouncer', pooler: 'pgbouncer', ini: [] },
  { name: 'no-lanes', pooler: 'pgtether', ini: ['shared_pipelines = off'] },
  { name: 'probes', pooler: 'pgtether', ini: ['session_facts = probe'] },
  { name: 'no-addon', pooler: 'pgtether', ini: ['transport = node'] },
  { name: 'pgtether', pooler: 'pgtether', ini: [] },
  { name: 'lazy', pooler: 'pgtether', ini: ['lazy_transactions = on'] },
];

export function selectTargets(names: readonly string[]): readonly Target[] {
  const known = TARGETS.map(({ name }) => name);
  const unknown = names.find((name) => !known.includes(name));
  if (unknown !== undefined)
    throw new Error(`no target is named "${unknown}"; there are: ${known.join(', ')}`);
  return TARGETS.filter(({ name }) => names.includes(name));
}
