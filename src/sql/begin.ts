const MAX_KEY_BYTES = 256;
const MODE = String.raw`(?:read\s+(?:only|write)|isolation\s+level\s+(?:serializable|repeatable\s+read|read\s+(?:un)?committed)|(?:not\s+)?deferrable)`;
const BEGIN = new RegExp(
  String.raw`^\s*(?:(begin)(?:\s+(?:transaction|work))?|start\s+transaction)(\s+${MODE}(?:(?:\s*,\s*|\s+)${MODE})*)?[\s;]*$`,
  'i',
);

/** A BEGIN or START TRANSACTION that is alone in its text, and gives no option twice. */
export interface Begin {
  readonly tag: string;
  /** In lower case. This and `readOnly` are undefined where the session's default holds. */
  readonly isolation: string | undefined;
  readonly readOnly: boolean | undefined;
  /** It does the same. There are only a few dozen such texts. */
  readonly text: string;
}

export function beginOf(key: string): Begin | undefined {
  const [whole, begin, options = ''] = (key.length <= MAX_KEY_BYTES && BEGIN.exec(key)) || [];
  if (whole === undefined) return undefined;
  const modes = Array.from(options.matchAll(new RegExp(MODE, 'gi')), ([mode]) =>
    mode.replace(/\s+/g, ' ').toUpperCase(),
  ).sort();
  const [levels = [], accesses = [], deferrals = []] = [/^ISOLATION/, /^READ/, /DEFERRABLE$/].map((kind) =>
    modes.filter((mode) => kind.test(mode)),
  );
  if (levels.length > 1 || accesses.length > 1 || deferrals.length > 1) return undefined;
  return {
    tag: begin ? 'BEGIN' : 'START TRANSACTION',
    isolation: levels[0]?.slice('ISOLATION LEVEL '.length).toLowerCase(),
    readOnly: accesses.length === 0 ? undefined : accesses[0] === 'READ ONLY',
    text: ['BEGIN', ...modes].join(' '),
  };
}

/** A standby refuses READ WRITE, and SERIALIZABLE. */
export function needsPrimary({ isolation, readOnly }: Begin): boolean {
  return readOnly === false || isolation === 'serializable';
}

/** PostgreSQL runs READ UNCOMMITTED as that too. */
export function isReadCommitted(isolation: string | undefined): boolean {
  return isolation === 'read committed' || isolation === 'read uncommitted';
}
