/*-------------------------------------------------------------------------
 *
 * cursors.c
 *	  H: are any WITH HOLD cursors open?
 *
 * Only held cursors outlive a transaction, so in an idle session the question
 * is whether any portal exists.  The table of portals is private, but each
 * portal owns a child of TopPortalContext, and nothing else does.  Looking at
 * that context takes constant time and sees every way to open or close one.
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/cursors.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "internal.h"

static MemoryContext
find_top_portal_context(void)
{
	MemoryContext child;

	for (child = TopMemoryContext->firstchild; child; child = child->nextchild)
	{
		if (strcmp(child->name, "TopPortalContext") == 0)
			return child;
	}
	elog(ERROR, "could not find TopPortalContext");
	return NULL;				/* keep compiler quiet */
}

bool
cursors_held(void)
{
	static MemoryContext top_portal_context = NULL;

	if (unlikely(top_portal_context == NULL))
		top_portal_context = find_top_portal_context();

	return top_portal_context->firstchild != NULL;
}
