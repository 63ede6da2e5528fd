import { expect, test } from 'vitest';
import { selectWorkloads, WORKLOADS } from '../../benchmarks/workloads.js';

test('words within a filter narrow the choice, and more filters widen it', () => {
  expect(selectWorkloads([])).toEqual(WORKLOADS);
  const names = selectWorkloads(['64 simple select', 'update extended 1']).map(({ name }) => name);
  expect(names).toEqual(['select simple 64 plain', 'update extended 1 plain']);
});

test('a filter that matches nothing is an error', () => {
  expect(() => selectWorkloads(['select', '6'])).toThrow('no workload matches "6"');
});
