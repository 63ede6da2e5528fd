/** The syntax of pgbouncer.ini: sections, `key = value` lines and %include. Meaning is given elsewhere. */

import { ConfigError, type Place } from './config-error.js';
import type { Findings } from './findings.js';
import { curlyQuoteHint, readQuoted } from './quoted.js';
import { didYouMean } from './suggestion.js';
import { type Line, readTextFile, significantLines } from './text-file.js';

const MAX_INCLUDE_DEPTH = 10;
const MAX_INCLUDES = 1000;

const SECTIONS = ['databases', 'users', 'applications', 'peers', 'pgbouncer', 'pgtether'] as const;
export type Section = (typeof SECTIONS)[number];

export interface Entry {
  readonly key: string;
  readonly value: string;
  readonly place: Place;
}

export interface Ini {
  readonly sections: ReadonlySet<Section>;
  /** In the order written, duplicates included. */
  readonly entries: readonly (Entry & { readonly section: Section })[];
}

export function parseIni(content: string, file: string, findings: Findings): Ini {
  const sections = new Set<Section>();
  const entries: (Entry & { section: Section })[] = [];
  // The lines under a faulty or missing header cannot be judged.
  let section: Section | 'faulty' | undefined;
  for (const line of expandIncludes(content, file, 0, { count: 0 })) {
    if (line.text.startsWith('[')) {
      section = findings.attempt(() => parseHeader(line)) ?? 'faulty';
      if (section !== 'faulty') sections.add(section);
    } else if (section === undefined) {
      findings.fault(line.place, 'expected a section, such as [databases] or [pgtether], before this line');
      section = 'faulty';
    } else if (section !== 'faulty') {
      const entry = findings.attempt(() => parseEntry(line));
      if (entry) entries.push({ ...entry, section });
    }
  }
  return { sections, entries };
}

/** An included file stands in for its line, so the current section carries into it and out of it. */
function* expandIncludes(
  content: string,
  file: string,
  depth: number,
  seen: { count: number },
): Generator<Line> {
  for (const line of significantLines(content, file)) {
    if (!/^%include(\s|$)/i.test(line.text)) {
      yield line;
      continue;
    }
    const path = line.text.slice('%include'.length).trim();
    if (path === '') throw new ConfigError(line.place, '%include needs a file name');
    if (depth === MAX_INCLUDE_DEPTH) {
      throw new ConfigError(
        line.place,
        `%include nests over ${MAX_INCLUDE_DEPTH} deep; does a file include itself?`,
      );
    }
    if (++seen.count > MAX_INCLUDES)
      throw new ConfigError(line.place, `over ${MAX_INCLUDES} files are included`);
    yield* expandIncludes(readTextFile(path, line.place), path, depth + 1, seen);
  }
}

function parseHeader({ text, place }: Line): Section {
  const name = /^\[\s*([\w.-]+)\s*\]\s*(?:[#;].*)?$/.exec(text)?.[1]?.toLowerCase();
  if (name === undefined) throw new ConfigError(place, 'expected a section header, such as [databases]');
  const section = SECTIONS.find((known) => known === name);
  if (!section) throw new ConfigError(place, `unknown section [${name}]${didYouMean(name, SECTIONS)}`);
  return section;
}

function parseEntry({ text, place }: Line): Entry {
  // Keys are quoted in messages, so a bare one may not have the punctuation of a pasted URL.
  const quoted = readQuoted(text, '"') ?? readQuoted(text, "'");
  const key = quoted?.value ?? /^[\p{L}\p{M}\p{N}_.*$-]+/u.exec(text)?.[0] ?? '';
  const rest = (quoted?.rest ?? text.slice(key.length)).trimStart();
  if (key === '' || !rest.startsWith('=')) {
    const cause = 'expected name = value, with double quotes around a name that has spaces or punctuation';
    throw new ConfigError(place, cause + curlyQuoteHint(text));
  }
  return { key, value: rest.slice(1).trimStart(), place };
}
