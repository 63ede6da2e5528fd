/*-------------------------------------------------------------------------
 *
 * temp.c
 *	  T and M: does the session have temporary objects, or a temporary schema?
 *
 * The objects are those that pg_depend ties to the schema.  We can read that
 * only inside a transaction, so we do it just before a commit, if anything
 * happened that could change the answer.  By then savepoints have been sorted
 * out, and a transaction that aborts has changed nothing.
 *
 * ON COMMIT DROP runs later than the last callback that may read catalogs.  So
 * we keep the objects that we found, strike out those that are then dropped,
 * and take the answer once the commit is certain.
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/temp.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_namespace.h"
#include "storage/ipc.h"
#include "utils/fmgroids.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "internal.h"

typedef struct TempObject
{
	Oid			classId;
	Oid			objectId;
} TempObject;

static bool objects_exist = false;	/* as of the last commit */
static bool stale = false;		/* must the next commit look again? */

/* The objects that the commit in progress will leave, if it has looked */
static HTAB *survivors = NULL;

static Oid
temp_schema(void)
{
	Oid			schema;
	Oid			toast_schema;

	GetTempNamespaceState(&schema, &toast_schema);
	return schema;
}

static pg_noinline void
find_survivors(Oid schema)
{
	HASHCTL		ctl;
	ScanKeyData keys[2];
	Relation	depend;
	SysScanDesc scan;
	HeapTuple	tuple;

	ctl.keysize = ctl.entrysize = sizeof(TempObject);
	ctl.hcxt = TopTransactionContext;
	survivors = hash_create("pgtether temporary objects", 16, &ctl,
							HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber,
				F_OIDEQ, ObjectIdGetDatum(NamespaceRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber,
				F_OIDEQ, ObjectIdGetDatum(schema));

	depend = table_open(DependRelationId, AccessShareLock);

	/* The scan will see whatever we have been told of up to here. */
	stale = false;

	/* SnapshotSelf includes the work of the transaction's last command. */
	scan = systable_beginscan(depend, DependReferenceIndexId, true,
							  SnapshotSelf, lengthof(keys), keys);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_depend row = (Form_pg_depend) GETSTRUCT(tuple);
		TempObject	object = {row->classid, row->objid};

		(void) hash_search(survivors, &object, HASH_ENTER, NULL);
	}
	systable_endscan(scan);
	table_close(depend, AccessShareLock);
}

void
temp_xact_event(XactEvent event)
{
	if (event == XACT_EVENT_PRE_COMMIT)
	{
		if (objects_exist)
			AcceptInvalidationMessages();
		if (stale && !proc_exit_inprogress)
		{
			Oid			schema = temp_schema();

			if (OidIsValid(schema))
				find_survivors(schema);
			else
				stale = false;
		}
	}
	else if (survivors != NULL)
	{
		if (event == XACT_EVENT_COMMIT)
			objects_exist = hash_get_num_entries(survivors) > 0;
		else
			stale = true;
		survivors = NULL;
	}
}

void
temp_note_change(void)
{
	stale = true;
}

void
temp_note_drop(Oid classId, Oid objectId, int subId)
{
	TempObject	object = {classId, objectId};

	if (survivors == NULL)
		stale = true;
	else if (subId == 0)
		(void) hash_search(survivors, &object, HASH_REMOVE, NULL);
}

/*
 * Another session's DROP ... CASCADE can take our objects with it.  We hear
 * of that only through cache invalidation.
 */
static void
on_relation_invalidated(Datum arg, Oid relid)
{
	stale |= objects_exist;
}

static void
on_catalog_invalidated(Datum arg, int cacheid, uint32 hashvalue)
{
	stale |= objects_exist;
}

void
temp_install(void)
{
	/*
	 * The server has few slots for callbacks.  Rarer kinds of object mostly
	 * go when a function or a type does, and are then noticed too.
	 */
	CacheRegisterRelcacheCallback(on_relation_invalidated, (Datum) 0);
	CacheRegisterSyscacheCallback(PROCOID, on_catalog_invalidated, (Datum) 0);
	CacheRegisterSyscacheCallback(TYPEOID, on_catalog_invalidated, (Datum) 0);
}

bool
temp_objects_exist(void)
{
	return objects_exist;
}

bool
temp_schema_exists(void)
{
	return OidIsValid(temp_schema());
}
