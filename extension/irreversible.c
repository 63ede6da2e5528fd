/*-------------------------------------------------------------------------
 *
 * irreversible.c
 *	  X: has the session left state in the backend that SQL cannot clear?
 *
 * That is a seed for random(), a library, a temporary replication slot, a
 * backup, a replication origin, a dblink connection or isn's weak mode.
 * Neither a rollback nor DISCARD ALL undoes these, so the flag never clears.
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/irreversible.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "access/xlog.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "replication/origin.h"
#include "replication/slot.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"

#include "internal.h"

static bool happened = false;
static bool may_own_slot = false;
static GucRealCheckHook next_check_seed;

/*
 * The seed can be set by SET, SET LOCAL, set_config or a function's SET
 * clause, and may leave no trace in the variable.  All of them pass here.
 */
static bool
check_seed(double *newval, void **extra, GucSource source)
{
	if (source == PGC_S_SESSION)
		happened = true;

	return next_check_seed == NULL || next_check_seed(newval, extra, source);
}

void
irreversible_install(void)
{
	struct config_real *seed = (struct config_real *) variables_find("seed");

	next_check_seed = seed->check_hook;
	seed->check_hook = check_seed;
}

void
irreversible_note(void)
{
	happened = true;
}

/* Is this one of contrib's functions that keep state in static variables? */
static bool
keeps_state(Oid function)
{
	HeapTuple	tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Form_pg_proc proc;
	bool		result;

	if (!HeapTupleIsValid(tuple))
		return false;

	/* Without an argument, isn_weak only reports. */
	proc = (Form_pg_proc) GETSTRUCT(tuple);
	result = proc->prolang == ClanguageId && proc->pronargs > 0 &&
		(namestrcmp(&proc->proname, "dblink_connect") == 0 ||
		 namestrcmp(&proc->proname, "dblink_connect_u") == 0 ||
		 namestrcmp(&proc->proname, "isn_weak") == 0);
	ReleaseSysCache(tuple);
	return result;
}

void
irreversible_note_call(Oid function)
{
	switch (function)
	{
		case F_SETSEED:
			happened = true;
			break;
		case F_PG_CREATE_PHYSICAL_REPLICATION_SLOT:
		case F_PG_CREATE_LOGICAL_REPLICATION_SLOT:
		case F_PG_COPY_PHYSICAL_REPLICATION_SLOT_NAME_NAME:
		case F_PG_COPY_PHYSICAL_REPLICATION_SLOT_NAME_NAME_BOOL:
		case F_PG_COPY_LOGICAL_REPLICATION_SLOT_NAME_NAME:
		case F_PG_COPY_LOGICAL_REPLICATION_SLOT_NAME_NAME_BOOL:
		case F_PG_COPY_LOGICAL_REPLICATION_SLOT_NAME_NAME_BOOL_NAME:
			may_own_slot = true;
			break;
		default:
			if (function >= FirstNormalObjectId && !happened)
				happened = keeps_state(function);
			break;
	}
}

/* Between statements, only a temporary slot stays marked as this backend's. */
static bool
owns_slot(void)
{
	bool		found = false;

	for (int i = 0; i < max_replication_slots && !found; i++)
	{
		ReplicationSlot *slot = &ReplicationSlotCtl->replication_slots[i];

		SpinLockAcquire(&slot->mutex);
		found = slot->in_use && slot->active_pid == MyProcPid;
		SpinLockRelease(&slot->mutex);
	}
	return found;
}

bool
irreversible_happened(void)
{
	if (get_backup_status() != SESSION_BACKUP_NONE ||
		replorigin_session_origin != InvalidRepOriginId ||
		(may_own_slot && owns_slot()))
		happened = true;

	return happened;
}
