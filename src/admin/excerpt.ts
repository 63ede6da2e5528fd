/** The first rows of a table, and how many there are in all. */
export interface Excerpt<Row> {
  readonly rows: readonly Row[];
  readonly total: number;
}

export function excerpt<Row>(rows: readonly Row[], limit: number): Excerpt<Row> {
  return { rows: rows.slice(0, limit), total: rows.length };
}
