import { ANY_EFFECT, type Analysis, type Dialect, Effect, type Shape } from '../../src/sql/analysis.js';
import { shapeOf } from '../../src/sql/shapes.js';

export const UTF8: Dialect = { encoding: 'UTF8', standardStrings: true };

/** The text lies between bytes that would change its meaning if they were read. */
export function shape(text: string | Buffer, dialect: Dialect = UTF8): Shape {
  const bytes = Buffer.concat([Buffer.from('e'), Buffer.from(text), Buffer.from("'$$*/; LISTEN x")]);
  return shapeOf(bytes, 1, 1 + Buffer.byteLength(text), dialect);
}

/** An analysis in a few words: its effects, =name for each setting, and its rank if it is a read. */
export function describeAnalysis(analysis: Analysis): string {
  const anything = (analysis.effects & ANY_EFFECT) === ANY_EFFECT && analysis.otherSettings;
  const effects = anything ? analysis.effects & ~ANY_EFFECT : analysis.effects;
  return [
    ...(anything ? ['any'] : []),
    ...Object.entries(Effect).flatMap(([name, bit]) => (effects & bit ? [name] : [])),
    ...analysis.settingNames.map((name) => `=${name}`),
    ...analysis.settingNameParameters.map((position) => `=$${position + 1}`),
    ...(analysis.otherSettings && !anything ? ['=?'] : []),
    ...(analysis.read === 'no' ? [] : [analysis.read]),
  ].join(' ');
}
