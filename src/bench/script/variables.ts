/** One client's variables. Each is given as text or as a value, and gets the other form on first use. */

import { CommandError } from './command-error.js';
import { Double, fitsInteger, formatValue, parseDouble, type Value, wrapInteger } from './value.js';

/** Patterns for a name and for its later characters. Everything beyond ASCII counts as a letter. */
export const NAME_PART = '[\\w\\x80-\\uffff]';
export const NAME = `(?!\\d)${NAME_PART}+`;

const WHOLE_NAME = new RegExp(`^${NAME}$`);

interface Variable {
  text: string | undefined;
  value: Value | undefined;
}

export class Variables {
  private readonly byName = new Map<string, Variable>();

  set(name: string, text: string): void {
    this.store(name, text, undefined);
  }

  assign(name: string, value: Value): void {
    this.store(name, undefined, value);
  }

  /** What stands for `:name` in a statement. */
  text(name: string): string | undefined {
    const variable = this.byName.get(name);
    if (!variable) return undefined;
    variable.text ??= formatValue(variable.value as Value);
    return variable.text;
  }

  /** What stands for `:name` in an expression. */
  value(name: string): Value {
    const variable = this.byName.get(name);
    if (!variable) throw new CommandError(`undefined variable "${name}"`);
    if (variable.value === undefined) variable.value = parseValue(name, variable.text as string);
    return variable.value;
  }

  private store(name: string, text: string | undefined, value: Value | undefined): void {
    const variable = this.byName.get(name);
    if (variable) {
      variable.text = text;
      variable.value = value;
    } else if (WHOLE_NAME.test(name)) {
      this.byName.set(name, { text, value });
    } else {
      throw new CommandError(`invalid variable name: "${name}"`);
    }
  }
}

function parseValue(name: string, text: string): Value {
  if (/^\s*[-+]?\d+$/.test(text)) {
    const integer = BigInt(text);
    if (!fitsInteger(integer)) throw new CommandError(`value "${text}" is out of range for type bigint`);
    return wrapInteger(integer);
  }
  if (/^\s*[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?$/i.test(text)) {
    const double = parseDouble(text);
    if (double) return double;
  }
  if (/^null$/i.test(text)) return null;
  if (/^(t|tr|tru|true|y|ye|yes|on)$/i.test(text)) return true;
  if (/^(f|fa|fal|fals|false|n|no|of|off)$/i.test(text)) return false;
  if (/^\s*[-+]?nan$/i.test(text)) return new Double(Number.NaN);
  if (/^\s*[-+]?inf(inity)?$/i.test(text)) return new Double(text.includes('-') ? -Infinity : Infinity);
  throw new CommandError(`malformed variable "${name}" value: "${text}"`);
}
