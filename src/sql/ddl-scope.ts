/**
 * Which entries of the catalog cache a DDL statement can make wrong.
 *
 * An entry that lists what has since been dropped only errs towards "it can". So what a drop takes with it needs no
 * tag, and is noticed when the cache is next checked.
 */
import type * as Sql from 'libpg-query';
import { DATABASE_KEY, EVERYTHING, type Tag, tagOf } from './catalog-keys.js';
import { toByteString } from './masked-text.js';
import { nameParts, nodesOf } from './syntax.js';

/** They change nothing that the cache holds. */
const OUT_OF_SIGHT =
  /^(?:\w+Role(?:Set)?|\w+db|AlterDatabase\w*|Alter(?:System|Enum|Owner|DefaultPrivileges|Seq)|\w+(?:Stats|TableSpace|Publication|Subscription|UserMapping)|ReassignOwned|SecLabel)Stmt$/;
const RELATION = /^OBJECT_(?:TABLE|VIEW|MATVIEW|SEQUENCE|FOREIGN_TABLE|INDEX)$/;
const PART_OF_RELATION = /^OBJECT_(?:TRIGGER|POLICY|RULE)$/;
const ROUTINE = /^OBJECT_(?:FUNCTION|PROCEDURE|ROUTINE|AGGREGATE)$/;

export function scopeOf(type: string, statement: unknown): Tag[] {
  const options = nodesOf<Sql.DefElem>('DefElem', statement);
  const cachesSequence = options.some(({ defname }) => defname === 'cache');
  return [...objectsOf(type, statement), ...(cachesSequence ? [tagOf(DATABASE_KEY)] : [])];
}

/** For a relation that comes or goes, with its row type. Its namesakes stay as they are. */
export function scopeOfName(relname: string | undefined): Tag[] {
  const name = toByteString(relname ?? '');
  return [tagOf(`relation name:${name}`), tagOf(`type name:${name}`)];
}

function objectsOf(type: string, statement: unknown): Tag[] {
  switch (type) {
    case 'CreateForeignTableStmt':
      return objectsOf('CreateStmt', (statement as Sql.CreateForeignTableStmt).base);
    case 'CreateStmt': {
      const { relation, inhRelations } = statement as Sql.CreateStmt;
      const parents = nodesOf<Sql.RangeVar>('RangeVar', inhRelations);
      return [...scopeOfName(relation?.relname), ...parents.map(itself), ...referencedBy(statement)];
    }
    case 'CreateSeqStmt':
      return scopeOfName((statement as Sql.CreateSeqStmt).sequence?.relname);
    case 'CompositeTypeStmt':
      return scopeOfName((statement as Sql.CompositeTypeStmt).typevar?.relname);
    case 'ViewStmt': {
      const { view, replace } = statement as Sql.ViewStmt;
      return [...scopeOfName(view?.relname), ...(replace ? withDescendants(view) : [])];
    }
    case 'IndexStmt': {
      const { relation, whereClause, indexParams } = statement as Sql.IndexStmt;
      const columns = nodesOf<Sql.IndexElem>('IndexElem', indexParams);
      return whereClause || columns.some(({ expr, opclass }) => expr || opclass)
        ? withDescendants(relation)
        : [];
    }
    case 'AlterTableStmt':
      return alteration(statement as Sql.AlterTableStmt);
    case 'CreateTrigStmt': {
      const { relation, transitionRels } = statement as Sql.CreateTrigStmt;
      const transitions = nodesOf<Sql.TriggerTransition>('TriggerTransition', transitionRels);
      return [...withDescendants(relation), ...transitions.flatMap(({ name }) => scopeOfName(name))];
    }
    case 'RuleStmt':
      return [itself((statement as Sql.RuleStmt).relation)];
    case 'CreatePolicyStmt':
    case 'AlterPolicyStmt':
      return [itself((statement as Sql.CreatePolicyStmt).table)];
    case 'RenameStmt':
    case 'AlterObjectSchemaStmt': {
      const { relation, newname, renameType } = statement as Sql.RenameStmt;
      if (renameType === 'OBJECT_ROLE' || renameType === 'OBJECT_DATABASE') return [];
      if (relation === undefined) return [EVERYTHING];
      return [...withDescendants(relation), ...scopeOfName(relation.relname), ...scopeOfName(newname)];
    }
    case 'CreateFunctionStmt':
      return routines((statement as Sql.CreateFunctionStmt).funcname);
    case 'AlterFunctionStmt':
      return routines((statement as Sql.AlterFunctionStmt).func?.objname);
    case 'CreateEnumStmt':
    case 'AlterDomainStmt':
      return types((statement as Sql.CreateEnumStmt).typeName);
    case 'CreateDomainStmt':
      return types((statement as Sql.CreateDomainStmt).domainname);
    case 'CreateSchemaStmt':
      return (statement as Sql.CreateSchemaStmt).schemaElts ? [EVERYTHING] : [];
    case 'DropStmt':
      return removal(statement as Sql.DropStmt);
    default:
      return OUT_OF_SIGHT.test(type) ? [] : [EVERYTHING];
  }
}

function alteration(statement: Sql.AlterTableStmt): Tag[] {
  const { relation, cmds = [], objtype = 'OBJECT_TABLE' } = statement;
  if (!RELATION.test(objtype)) return [EVERYTHING];
  const partitions = nodesOf<Sql.PartitionCmd>('PartitionCmd', cmds);
  if (partitions.length > 0)
    return [itself(relation), ...partitions.flatMap(({ name }) => withDescendants(name))];
  const parents = nodesOf<Sql.RangeVar>('RangeVar', cmds);
  return [...withDescendants(relation), ...parents.map(itself), ...referencedBy(statement)];
}

function removal({ removeType = 'OBJECT_TABLE', behavior, objects = [] }: Sql.DropStmt): Tag[] {
  return objects.flatMap((object) => {
    const parts = nameParts('List' in object ? object.List.items : []);
    if (RELATION.test(removeType)) return [tagOf(`relation name:${parts.at(-1)}`)];
    if (behavior === 'DROP_CASCADE') return [EVERYTHING];
    if (PART_OF_RELATION.test(removeType))
      return [tagOf(`relations:${parts.at(-2)}`), tagOf(`descendants:${parts.at(-2)}`)];
    return ROUTINE.test(removeType) && 'ObjectWithArgs' in object
      ? routines(object.ObjectWithArgs.objname)
      : [EVERYTHING];
  });
}

/** A foreign key's actions belong to the table that it references. */
function referencedBy(statement: unknown): Tag[] {
  return nodesOf<Sql.RangeVar>('pktable', statement).flatMap(withDescendants);
}

function itself({ schemaname, relname = '' }: Sql.RangeVar = {}): Tag {
  return tagOf(`relations:${toByteString(schemaname ? `${schemaname}.${relname}` : relname)}`);
}

function withDescendants(relation: Sql.RangeVar | undefined): Tag[] {
  const name = toByteString(relation?.relname ?? '');
  return [itself(relation), tagOf(`descendants:${name}`), tagOf(`types:${name}`)];
}

function routines(qualified: readonly Sql.Node[] | undefined): Tag[] {
  const name = nameParts(qualified).at(-1);
  return [tagOf(`routine name:${name}`), tagOf(`routines:${name}`)];
}

function types(qualified: readonly Sql.Node[] | undefined): Tag[] {
  const name = nameParts(qualified).at(-1);
  return [tagOf(`type name:${name}`), tagOf(`types:${name}`)];
}
