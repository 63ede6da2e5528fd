/** Which relations a statement may lock against readers. To name too many only makes some lazy blocks real. */
import type * as Sql from 'libpg-query';
import { EVERYTHING, type Tag, tagOf } from './catalog-keys.js';
import { toByteString } from './masked-text.js';
import { nameParts, nodesOf } from './syntax.js';

/** AccessExclusiveLock in lockdefs.h. */
const ACCESS_EXCLUSIVE = 8;
const RELATION = /^OBJECT_(?:TABLE|VIEW|MATVIEW|SEQUENCE|FOREIGN_TABLE)$/;
const PART_OF_RELATION = /^OBJECT_(?:TRIGGER|POLICY|RULE)$/;
const ON_INDEX = /OBJECT_INDEX$/;

export function exclusiveLocksOf(type: string, statement: unknown): Tag[] {
  switch (type) {
    case 'AlterTableStmt':
    case 'RenameStmt':
    case 'AlterObjectSchemaStmt':
    case 'RuleStmt':
    case 'CreatePolicyStmt':
    case 'AlterPolicyStmt':
    case 'TruncateStmt':
      return reachesFurther(statement) ? [EVERYTHING] : relationsIn(statement);
    case 'RefreshMatViewStmt':
      return (statement as Sql.RefreshMatViewStmt).concurrent ? [] : relationsIn(statement);
    case 'LockStmt':
      return (statement as Sql.LockStmt).mode === ACCESS_EXCLUSIVE ? relationsIn(statement) : [];
    case 'ViewStmt':
      return (statement as Sql.ViewStmt).replace ? relationsIn((statement as Sql.ViewStmt).view) : [];
    case 'CreateStmt': {
      const { partbound, inhRelations } = statement as Sql.CreateStmt;
      return partbound ? relationsIn(inhRelations) : [];
    }
    case 'VacuumStmt':
      return hasOption('full', statement) ? namedOrAll(statement) : [];
    case 'ReindexStmt':
      return hasOption('concurrently', statement) ? [] : namedOrAll(statement);
    case 'ClusterStmt':
      return namedOrAll(statement);
    case 'DropStmt':
      return removal(statement as Sql.DropStmt);
    case 'DropOwnedStmt':
    case 'AlterTableMoveAllStmt':
      return [EVERYTHING];
    default:
      return [];
  }
}

/** The text does not say whose index it is, or what depends on an object. */
function reachesFurther(statement: unknown): boolean {
  const { objtype, renameType, removeType, kind, behavior } = statement as Record<string, string | undefined>;
  return ON_INDEX.test(objtype ?? renameType ?? removeType ?? kind ?? '') || behavior === 'DROP_CASCADE';
}

function removal(statement: Sql.DropStmt): Tag[] {
  const { removeType = 'OBJECT_TABLE', objects = [], concurrent } = statement;
  if (reachesFurther(statement)) return concurrent ? [] : [EVERYTHING];
  if (!RELATION.test(removeType) && !PART_OF_RELATION.test(removeType)) return [];
  return objects.flatMap((object) => {
    const parts = nameParts('List' in object ? object.List.items : []);
    return tagsOf(parts.at(RELATION.test(removeType) ? -1 : -2) ?? '');
  });
}

function hasOption(name: string, statement: unknown): boolean {
  return nodesOf<Sql.DefElem>('DefElem', statement).some(({ defname }) => defname === name);
}

function namedOrAll(statement: unknown): Tag[] {
  const tags = reachesFurther(statement) ? [] : relationsIn(statement);
  return tags.length > 0 ? tags : [EVERYTHING];
}

function relationsIn(tree: unknown): Tag[] {
  return nodesOf<string>('relname', tree).flatMap((name) => tagsOf(toByteString(name)));
}

function tagsOf(name: string): Tag[] {
  return [tagOf(`relations:${name}`), tagOf(`descendants:${name}`)];
}
