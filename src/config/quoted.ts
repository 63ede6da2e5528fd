export interface Quoted {
  readonly value: string;
  /** The text after the closing quote. */
  readonly rest: string;
}

/** Reads a leading quoted string, in which a doubled quote stands for one. Undefined if there is none. */
export function readQuoted(text: string, quote: '"' | "'"): Quoted | undefined {
  if (!text.startsWith(quote)) return undefined;
  for (let at = text.indexOf(quote, 1); at >= 0; at = text.indexOf(quote, at + 2)) {
    if (text[at + 1] !== quote) {
      return { value: text.slice(1, at).replaceAll(quote + quote, quote), rest: text.slice(at + 1) };
    }
  }
  return undefined;
}

/** Word processors and chat programs swap these in for straight quotes. */
export function curlyQuoteHint(text: string): string {
  return /[‘’“”„]/.test(text) ? ' (the line has curly quotes; use straight ones)' : '';
}
