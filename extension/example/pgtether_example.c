/*-------------------------------------------------------------------------
 *
 * pgtether_example.c
 *	  Shows how a module adds pairs to a rich ReadyForQuery.
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/example/pgtether_example.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/guc.h"

/* Outside this tree, include "extension/pgtether/pgtether.h". */
#include "pgtether.h"

PG_MODULE_MAGIC;

#if PG_VERSION_NUM < 160000
void		_PG_init(void);
#endif

static char *note = NULL;
static bool fail = false;

static void
add_pairs(PgtetherMessage *message, void *arg)
{
	static uint64 messages = 0;

	if (fail)
		ereport(ERROR,
				(errcode(ERRCODE_EXTERNAL_ROUTINE_EXCEPTION),
				 errmsg("hook failed because pgtether_example.fail is on")));

	/* What a hook allocates is freed for it. */
	pgtether_add_pair(message, "example.messages",
					  psprintf(UINT64_FORMAT, ++messages));

	if (note[0] != '\0')
		pgtether_add_pair(message, "example.note", note);
}

void
_PG_init(void)
{
	static PgtetherHook hook = {.func = add_pairs};

	DefineCustomStringVariable("pgtether_example.note",
							   "Text to send in each rich ReadyForQuery.",
							   NULL, &note, "", PGC_USERSET, 0,
							   NULL, NULL, NULL);
	DefineCustomBoolVariable("pgtether_example.fail",
							 "Makes the hook raise an error, which ends the session.",
							 NULL, &fail, false, PGC_USERSET, 0,
							 NULL, NULL, NULL);

	pgtether_register_hook(&hook);
}
