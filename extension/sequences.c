/*-------------------------------------------------------------------------
 *
 * sequences.c
 *	  Q: might currval or lastval return a value?
 *
 * No hook sees every nextval: identity columns and C callers go past them.
 * But all such values live in one hash table, which the server creates when
 * the session first opens a sequence and destroys in DISCARD SEQUENCES.  So we
 * watch for that table's memory context.  This errs only towards yes, because
 * a few commands open a sequence without taking a value.
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/sequences.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "internal.h"

#define SEQUENCE_TABLE_NAME "Sequence values"

static bool table_exists = false;

/*
 * An empty child of TopMemoryContext.  New children go to the front of the
 * list, so those that we have not yet examined are the ones before this.
 */
static MemoryContext bookmark = NULL;

static void
on_table_destroyed(void *arg)
{
	table_exists = false;
}

static pg_noinline void
examine_new_contexts(void)
{
	static MemoryContextCallback callback = {.func = on_table_destroyed};
	MemoryContext child;

	for (child = TopMemoryContext->firstchild;
		 child != bookmark && !table_exists;
		 child = child->nextchild)
	{
		if (child->ident && strcmp(child->ident, SEQUENCE_TABLE_NAME) == 0)
		{
			MemoryContextRegisterResetCallback(child, &callback);
			table_exists = true;
		}
	}

	if (bookmark == NULL)
		bookmark = AllocSetContextCreate(TopMemoryContext, "pgtether bookmark",
										 ALLOCSET_SMALL_SIZES);
	else
	{
		MemoryContextSetParent(bookmark, NULL);
		MemoryContextSetParent(bookmark, TopMemoryContext);
	}
}

bool
sequences_used(void)
{
	if (!table_exists && TopMemoryContext->firstchild != bookmark)
		examine_new_contexts();

	return table_exists;
}
