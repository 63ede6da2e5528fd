/*-------------------------------------------------------------------------
 *
 * statements.c
 *	  S and D: statements that SQL has prepared, and those it has removed.
 *
 * Statements made by PREPARE and by a Parse message share one table, and both
 * DEALLOCATE and a Close message can remove either kind.
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/statements.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "commands/prepare.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/tuplestore.h"

#include "internal.h"

#define RESERVED_IN_NAMES "&=!*"

static int	num_prepared_by_sql = 0;

/*
 * Names of the protocol-level statements that SQL has removed, or is about
 * to, since the last message; NULL if there are none.  Each entry stands for
 * a statement that took far more memory.
 */
static HTAB *removed = NULL;
static bool removed_all = false;

/* Did the latest command that removes statements find any of that kind? */
static bool expected_any = false;

static void
on_statement_freed(void *arg)
{
	num_prepared_by_sql--;
}

/* Count a new statement for as long as its memory lasts, whoever frees it. */
void
statements_after_prepare(const char *name)
{
	PreparedStatement *statement = FetchPreparedStatement(name, false);
	MemoryContextCallback *callback;

	if (statement == NULL || !statement->from_sql)
		return;

	callback = MemoryContextAllocZero(statement->plansource->context,
									  sizeof(MemoryContextCallback));
	callback->func = on_statement_freed;
	MemoryContextRegisterResetCallback(statement->plansource->context, callback);
	num_prepared_by_sql++;
}

bool
statements_prepared_by_sql(void)
{
	return num_prepared_by_sql > 0;
}

static bool
exists_at_protocol_level(const char *name)
{
	PreparedStatement *statement = FetchPreparedStatement(name, false);

	return statement != NULL && !statement->from_sql;
}

static void
expect_removal(const char *name)
{
	if (!exists_at_protocol_level(name))
		return;

	if (removed == NULL)
	{
		HASHCTL		ctl;

		ctl.keysize = ctl.entrysize = NAMEDATALEN;
		removed = hash_create("pgtether removed statements", 16, &ctl,
							  HASH_ELEM | HASH_STRINGS);
	}
	(void) hash_search(removed, name, HASH_ENTER, NULL);
	expected_any = true;
}

/*
 * Fill rsinfo with the rows of pg_prepared_statements, which is the only way
 * to list the server's table.
 */
static void
list_statements(ReturnSetInfo *rsinfo)
{
	LOCAL_FCINFO(fcinfo, 0);
	FmgrInfo	flinfo;
	int			save_work_mem = work_mem;

	fmgr_info(F_PG_PREPARED_STATEMENT, &flinfo);
	InitFunctionCallInfoData(*fcinfo, &flinfo, 0, InvalidOid,
							 NULL, (Node *) rsinfo);

	/*
	 * The rows are smaller than the statements that they describe.  Keep them
	 * in memory, so that temp_file_limit cannot make DEALLOCATE ALL fail.
	 */
	work_mem = MAX_KILOBYTES;
	PG_TRY();
	{
		(void) FunctionCallInvoke(fcinfo);
	}
	PG_FINALLY();
	{
		work_mem = save_work_mem;
	}
	PG_END_TRY();
}

static void
expect_removal_of_all(void)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext,
												  "pgtether statement list",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext oldcontext = MemoryContextSwitchTo(scratch);
	ReturnSetInfo rsinfo = {
		.type = T_ReturnSetInfo,
		.econtext = CreateStandaloneExprContext(),
		.allowedModes = SFRM_Materialize
	};

	list_statements(&rsinfo);

	if (rsinfo.setResult != NULL)
	{
		TupleTableSlot *slot = MakeSingleTupleTableSlot(rsinfo.setDesc,
														&TTSOpsMinimalTuple);
		bool		isnull;

		while (tuplestore_gettupleslot(rsinfo.setResult, true, false, slot))
			expect_removal(TextDatumGetCString(slot_getattr(slot, 1, &isnull)));

		ExecDropSingleTupleTableSlot(slot);
		tuplestore_end(rsinfo.setResult);
	}

	MemoryContextSwitchTo(oldcontext);
	MemoryContextDelete(scratch);
}

/* A command is about to remove this statement, or all if name is NULL. */
void
statements_before_removal(const char *name)
{
	expected_any = false;
	if (name != NULL)
		expect_removal(name);
	else
		expect_removal_of_all();
}

/*
 * Take back the names that exist after all, or again.  Returns whether any
 * did.
 */
static bool
forget_existing(void)
{
	HASH_SEQ_STATUS scan;
	char	   *name;
	bool		found = false;

	hash_seq_init(&scan, removed);
	while ((name = hash_seq_search(&scan)) != NULL)
	{
		if (exists_at_protocol_level(name))
		{
			(void) hash_search(removed, name, HASH_REMOVE, NULL);
			found = true;
		}
	}
	return found;
}

/*
 * DISCARD ALL can fail before it removes the statements, or after.  This may
 * run during error recovery, so it allocates nothing.
 */
void
statements_after_removal(const char *name, bool succeeded)
{
	if (succeeded)
		removed_all |= (name == NULL);
	else if (removed != NULL)
	{
		bool		spared = forget_existing();

		removed_all |= (name == NULL && !spared && expected_any);
	}
}

static pg_noinline void
append_removed(StringInfo buf)
{
	StringInfoData value;

	initStringInfo(&value);
	if (removed_all)
		appendStringInfoChar(&value, '*');

	if (removed != NULL)
	{
		HASH_SEQ_STATUS scan;
		char	   *name;

		hash_seq_init(&scan, removed);
		while ((name = hash_seq_search(&scan)) != NULL)
		{
			if (exists_at_protocol_level(name))
				continue;
			if (value.len > 0)
				appendStringInfoChar(&value, '&');
			pairs_append_escaped(&value, name, RESERVED_IN_NAMES);
		}
		hash_destroy(removed);
	}
	removed = NULL;
	removed_all = false;

	if (value.len > 0)
		pairs_append(buf, "D", value.data);
	pfree(value.data);
}

/* Append D, if there is anything to say. */
void
statements_report(StringInfo buf)
{
	if (removed != NULL || removed_all)
		append_removed(buf);
}
