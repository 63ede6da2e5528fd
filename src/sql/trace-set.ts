import type { NullableValue, Traces } from './analysis.js';
import { isCustomName } from './setting-names.js';

/** A setting's name, the position of the Bind parameter that holds it, or undefined if it is computed. */
export type SettingName = string | number | undefined;

const FLAGS = [
  'opaque',
  'testsAnyName',
  'definesAnyName',
  'seesLibraries',
  'seesTempSchema',
  'makesTempSchema',
  'resetsAnyName',
  'cachesPlans',
  'cachesValues',
  'changesFolding',
  'setsSequence',
] as const;

/** Immutable built-in functions read these. */
export const FOLDED_SETTINGS: readonly string[] = [
  'bytea_output',
  'extra_float_digits',
  'quote_all_identifiers',
];

type Flag = (typeof FLAGS)[number];

/** The part of a footprint that becomes `Traces`. Most code leaves it empty, and then it holds nothing. */
export class TraceSet {
  private flags = 0;
  private lists: Lists | undefined;

  mark(...flags: Flag[]): void {
    for (const flag of flags) this.flags |= 1 << FLAGS.indexOf(flag);
  }

  has(flag: Flag): boolean {
    return (this.flags & (1 << FLAGS.indexOf(flag))) !== 0;
  }

  tests(name: SettingName): void {
    if (name === undefined) this.mark('testsAnyName');
    else if (typeof name === 'number' || isCustomName(name)) this.list('tested').add(name);
  }

  defines(name: SettingName): void {
    if (name === undefined) this.mark('definesAnyName');
    else if (typeof name === 'number' || isCustomName(name)) this.list('defined').add(name);
    else if (FOLDED_SETTINGS.includes(name)) this.mark('changesFolding');
    // Its value cannot be changed once the backend has used a temp table.
    else if (name === 'temp_buffers') this.mark('seesTempSchema');
  }

  seesReset(name: SettingName): void {
    if (typeof name === 'string') this.list('reset').add(name);
    else this.mark('resetsAnyName');
  }

  /** set_config with a value that is not a constant. */
  resetsIfNull(value: NullableValue): void {
    this.list('nullable').set(JSON.stringify(value), value);
  }

  loads(library: string): void {
    this.list('libraries').add(library);
  }

  /** For names that are sure to be defined by the time anything tests them. */
  forgetTests(names: Iterable<string>): void {
    for (const name of names) this.lists?.tested.delete(name);
  }

  absorb({ flags, lists }: TraceSet): void {
    this.flags |= flags;
    if (!lists) return;
    for (const name of lists.tested) this.list('tested').add(name);
    for (const name of lists.defined) this.list('defined').add(name);
    for (const name of lists.reset) this.list('reset').add(name);
    for (const name of lists.libraries) this.list('libraries').add(name);
    for (const [key, value] of lists.nullable) this.list('nullable').set(key, value);
  }

  toTraces(certainNames: Iterable<string>): Traces | undefined {
    if (this.flags === 0 && this.lists === undefined) return undefined;
    const { tested, defined, reset, libraries, nullable } = this.lists ?? new Lists();
    if (this.flags + tested.size + defined.size + reset.size + libraries.size + nullable.size === 0)
      return undefined;
    return {
      ...(Object.fromEntries(FLAGS.map((flag) => [flag, this.has(flag)])) as Record<Flag, boolean>),
      testedNames: [...tested].filter((name) => typeof name === 'string'),
      testedNameParameters: [...tested].filter((name) => typeof name === 'number'),
      definedNames: [...defined].filter((name) => typeof name === 'string'),
      definedNameParameters: [...defined].filter((name) => typeof name === 'number'),
      certainNames: [...certainNames].filter((name) => defined.has(name)),
      libraries: [...libraries],
      resetNames: [...reset],
      nullableValues: [...nullable.values()],
    };
  }

  private list<Name extends keyof Lists>(name: Name): Lists[Name] {
    this.lists ??= new Lists();
    return this.lists[name];
  }
}

class Lists {
  readonly tested = new Set<string | number>();
  readonly defined = new Set<string | number>();
  readonly reset = new Set<string>();
  readonly libraries = new Set<string>();
  readonly nullable = new Map<string, NullableValue>();
}
