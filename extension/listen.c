/*-------------------------------------------------------------------------
 *
 * listen.c
 *	  N: is the session listening on any channel?
 *
 * LISTEN and UNLISTEN take effect at commit, if their subtransaction lasts
 * that long.  We leave those rules to the server, and ask it for the outcome
 * at the next idle moment.
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/listen.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "executor/executor.h"
#include "utils/fmgrprotos.h"

#include "internal.h"

static bool listening = false;
static bool stale = false;

/*
 * Does pg_listening_channels() return a row?  It only reads a list in local
 * memory.  The call is set up by hand, as fmgr_info may read the catalogs.
 */
static pg_noinline bool
has_first_channel(void)
{
	LOCAL_FCINFO(fcinfo, 0);
	ExprContext *econtext = CreateStandaloneExprContext();
	MemoryContext scratch = econtext->ecxt_per_tuple_memory;
	MemoryContext oldcontext = MemoryContextSwitchTo(scratch);
	FmgrInfo	flinfo = {.fn_retset = true, .fn_mcxt = scratch};
	ReturnSetInfo rsinfo = {
		.type = T_ReturnSetInfo,
		.econtext = econtext,
		.allowedModes = SFRM_ValuePerCall
	};

	InitFunctionCallInfoData(*fcinfo, &flinfo, 0, InvalidOid,
							 NULL, (Node *) &rsinfo);
	(void) pg_listening_channels(fcinfo);

	MemoryContextSwitchTo(oldcontext);
	FreeExprContext(econtext, true);

	return rsinfo.isDone == ExprMultipleResult;
}

void
listen_note_command(void)
{
	stale = true;
}

bool
listen_active(void)
{
	if (stale)
	{
		listening = has_first_channel();
		stale = false;
	}
	return listening;
}
