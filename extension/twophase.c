/*-------------------------------------------------------------------------
 *
 * twophase.c
 *	  P: is a transaction that this session prepared still pending?
 *
 * Any session can finish it without our hearing of that, so we remember the
 * XID and ask whether it is still running.
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/twophase.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/transam.h"
#include "storage/procarray.h"
#include "utils/memutils.h"

#include "internal.h"

/* Of FullTransactionId *; at most max_prepared_transactions + 1 of them */
static List *prepared = NIL;

static bool
is_running(FullTransactionId fxid)
{
	uint64		age = U64FromFullTransactionId(ReadNextFullTransactionId()) -
		U64FromFullTransactionId(fxid);

	/* After a very long idle time, the 32-bit XID may be someone else's. */
	return age < PG_INT32_MAX &&
		TransactionIdIsInProgress(XidFromFullTransactionId(fxid));
}

/* Forget finished transactions: all, or those before the first running one. */
static pg_noinline void
forget_finished(bool all)
{
	ListCell   *cell;

	foreach(cell, prepared)
	{
		FullTransactionId *fxid = lfirst(cell);

		if (!is_running(*fxid))
		{
			prepared = foreach_delete_current(prepared, cell);
			pfree(fxid);
		}
		else if (!all)
			break;
	}
}

/*
 * Called before PREPARE TRANSACTION, while an error is still harmless.  If
 * the command fails, its XID stops running like that of a finished one.
 */
void
twophase_note_prepare(void)
{
	FullTransactionId current = GetTopFullTransactionId();
	FullTransactionId *fxid;
	MemoryContext oldcontext;

	forget_finished(true);

	oldcontext = MemoryContextSwitchTo(TopMemoryContext);
	fxid = palloc(sizeof(FullTransactionId));
	*fxid = current;
	prepared = lappend(prepared, fxid);
	MemoryContextSwitchTo(oldcontext);
}

bool
twophase_pending(void)
{
	if (prepared != NIL)
		forget_finished(false);

	return prepared != NIL;
}
