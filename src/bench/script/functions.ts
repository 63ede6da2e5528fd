/** The functions that expressions can call. */

import { CommandError } from './command-error.js';
import { absolute, add, rangeSize } from './integer.js';
import { bitwise, constant, type Expression, modulo, strict, unary, variable } from './operators.js';
import type { Random } from './random.js';
import { fnv1a, murmur2, permutation } from './scramble.js';
import type { Scope } from './script.js';
import {
  Double,
  formatValue,
  type Integer,
  toDouble,
  toInteger,
  typeName,
  type Value,
  wrapInteger,
} from './value.js';

export interface ScriptFunction {
  readonly fewestArguments: number;
  readonly mostArguments: number;
  /** `site` names the command that makes the call. */
  compile(args: readonly Expression[], site: string): Expression;
}

type Triple = [Value, Value, Value];

const MAX_ARGUMENTS = 16;

function fixed(compile: (...args: Expression[]) => Expression): ScriptFunction {
  return {
    fewestArguments: compile.length,
    mostArguments: compile.length,
    compile: (args) => compile(...args),
  };
}

/** The last argument is a seed, which may be left out. */
function seeded(compile: (...args: Expression[]) => Expression): ScriptFunction {
  return {
    fewestArguments: compile.length - 1,
    mostArguments: compile.length,
    compile: (args) => compile(...args, variable('default_seed')),
  };
}

/** Works out every argument, then gives NULL if any is. */
function call<Values extends Value[]>(
  args: readonly Expression[],
  apply: (values: Values, scope: Scope) => Value,
): Expression {
  return (scope) => {
    const values = args.map((argument) => argument(scope));
    return values.includes(null) ? null : apply(values as Values, scope);
  };
}

function ofDouble(apply: (a: number) => number): ScriptFunction {
  return fixed(unary((a) => new Double(apply(toDouble(a)))));
}

function extreme(beats: (a: Integer, b: Integer) => boolean): ScriptFunction {
  const best = <T extends Integer>(values: T[]): T => values.reduce((a, b) => (beats(a, b) ? a : b));
  const pick = (values: Value[]): Value =>
    values.some((value) => value instanceof Double)
      ? new Double(best(values.map(toDouble)))
      : best(values.map(toInteger));
  // pgbench too loads a script with more, and fails only a client that makes the call.
  const refuse = (): never => {
    throw new CommandError(`too many function arguments, maximum is ${MAX_ARGUMENTS}`);
  };
  return {
    fewestArguments: 1,
    mostArguments: Infinity,
    compile: (args) =>
      call(args.length > MAX_ARGUMENTS ? [...args.slice(0, MAX_ARGUMENTS), refuse] : args, pick),
  };
}

/** C's pow, which gives 1 in two cases where JavaScript's gives NaN. */
function power(base: number, exponent: number): number {
  return base === 1 || (base === -1 && Math.abs(exponent) === Infinity) ? 1 : base ** exponent;
}

function uniform(from: Value, to: Value, scope: Scope): Value {
  const low = toInteger(from);
  return add(low, scope.random.below(rangeSize(low, toInteger(to))));
}

/** `draw` gives a distance from the low end, of which the whole part counts. */
function skewed(
  rule: string,
  allows: (parameter: number) => boolean,
  draw: (random: Random, count: number, parameter: number) => number,
): ScriptFunction {
  const apply = ([from, to, shape]: Triple, scope: Scope): Value => {
    const low = toInteger(from);
    const count = rangeSize(low, toInteger(to));
    const parameter = toDouble(shape);
    if (!allows(parameter)) throw new CommandError(`${rule} (not ${parameter.toFixed(6)})`);
    for (;;) {
      const distance = Math.floor(draw(scope.random, Number(count), parameter));
      // Rounding can carry a draw just past the end.
      if (distance < count) return add(low, toInteger(new Double(distance)));
    }
  };
  return fixed((from, to, shape) => call([from, to, shape], apply));
}

function permute(...args: [Expression, Expression, Expression]): Expression {
  // Setting a permutation up costs more than using it, and a call's size and seed seldom change.
  let last: { size: Integer; seed: Integer; map: (value: bigint) => bigint } | undefined;
  return call(args, (values: Triple) => {
    const [value, size, seed] = values.map(toInteger) as [Integer, Integer, Integer];
    if (size <= 0) throw new CommandError('permute size parameter must be greater than zero');
    if (last?.size !== size || last.seed !== seed)
      last = { size, seed, map: permutation(BigInt(size), BigInt(seed)) };
    return wrapInteger(last.map(BigInt(value)));
  });
}

function debug(args: readonly Expression[], site: string): Expression {
  const [operand] = args as [Expression];
  return (scope) => {
    const value = operand(scope);
    process.stderr.write(
      `debug(${site}): ${value === null ? 'null' : `${typeName(value)} ${formatValue(value)}`}\n`,
    );
    return value;
  };
}

const pow = fixed(strict((a, b) => new Double(power(toDouble(a), toDouble(b)))));
const hash = seeded(bitwise(murmur2));

export const FUNCTIONS: ReadonlyMap<string, ScriptFunction> = new Map(
  Object.entries({
    abs: fixed(unary((a) => (a instanceof Double ? new Double(Math.abs(a.value)) : absolute(toInteger(a))))),
    debug: { fewestArguments: 1, mostArguments: 1, compile: debug },
    double: ofDouble((a) => a),
    exp: ofDouble(Math.exp),
    greatest: extreme((a, b) => a > b),
    hash,
    hash_fnv1a: seeded(bitwise(fnv1a)),
    hash_murmur2: hash,
    int: fixed(unary(toInteger)),
    least: extreme((a, b) => a < b),
    ln: ofDouble(Math.log),
    mod: fixed(modulo),
    permute: seeded((value, size, seed) => permute(value, size, seed)),
    pi: fixed(() => constant(new Double(Math.PI))),
    pow,
    power: pow,
    random: fixed(strict(uniform)),
    random_exponential: skewed(
      'exponential parameter must be greater than zero',
      (rate) => rate > 0,
      (random, count, rate) => count * random.exponential(rate),
    ),
    random_gaussian: skewed(
      'gaussian parameter must be at least 2.000000',
      (deviations) => deviations >= 2,
      (random, count, deviations) => count * random.gaussian(deviations),
    ),
    random_zipfian: skewed(
      'zipfian parameter must be in range [1.001, 1000]',
      (exponent) => exponent >= 1.001 && exponent <= 1000,
      (random, count, exponent) => random.zipfian(count, exponent) - 1,
    ),
    sqrt: ofDouble(Math.sqrt),
  }),
);
