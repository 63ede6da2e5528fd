import type { Excerpt } from '../excerpt.js';
import { formatCount, NOTHING } from './format.js';
import { element } from './region.js';

export interface Column<Row> {
  readonly title: string;
  /** An address is never broken across lines. */
  readonly kind: 'text' | 'number' | 'sql' | 'address';
  text(row: Row): string;
  tone?(row: Row): 'good' | 'bad' | false;
  /** From 0 to 1, for a bar behind the text. */
  fraction?(row: Row): number;
  /** Whether it is left out when no row has a value. */
  readonly optional?: true;
}

/** The table, and below it how many rows it lacks. With no rows, there is just `whenEmpty`. */
export function table<Row>(
  all: readonly Column<Row>[],
  { rows, total }: Excerpt<Row>,
  whenEmpty = '',
): HTMLElement[] {
  if (total === 0) return [element('p', whenEmpty, 'muted')];
  const columns = all.filter(({ optional, text }) => !optional || rows.some((row) => text(row) !== NOTHING));
  const grid = document.createElement('table');
  const titles = columns.map(({ title, kind }) => element('th', title, kind === 'number' ? kind : ''));
  grid
    .createTHead()
    .insertRow()
    .append(...titles);
  const body = grid.createTBody();
  for (const row of rows) body.insertRow().append(...columns.map((column) => cell(column, row)));
  const frame = element('div', '', 'table');
  frame.append(grid);
  if (rows.length === total) return [frame];
  return [frame, element('p', `and ${formatCount(total - rows.length)} more`, 'muted')];
}

function cell<Row>({ title, kind, text, tone, fraction }: Column<Row>, row: Row): HTMLElement {
  const made = element('td', text(row), `${kind} ${tone?.(row) || ''}`);
  made.dataset.title = title;
  made.classList.toggle('blank', made.textContent === NOTHING);
  made.classList.toggle('bar', fraction !== undefined);
  if (fraction !== undefined) made.style.setProperty('--fraction', String(fraction(row)));
  return made;
}
