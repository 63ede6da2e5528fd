/** Where something was written: a file, with the line if one is to blame. */
export interface Place {
  readonly file: string;
  readonly line?: number;
}

export function located(place: Place, text: string): string {
  return place.line === undefined ? `${place.file}: ${text}` : `${place.file}:${place.line}: ${text}`;
}

/** A fault in the configuration. Causes never quote text that could be a password, or part of one. */
export class ConfigError extends Error {
  override readonly name = 'ConfigError';

  constructor(place: Place, cause: string) {
    super(located(place, cause));
  }
}
