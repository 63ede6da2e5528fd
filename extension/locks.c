/*-------------------------------------------------------------------------
 *
 * locks.c
 *	  A: are any session-level advisory locks held?
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/locks.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "storage/lock.h"
#include "storage/proc.h"

#include "internal.h"

#if PG_VERSION_NUM >= 160000
#define FIRST_LINK(list) ((list)->head.next)
#define END_LINK(list) (&(list)->head)
typedef dlist_node LockLink;
#else
#define FIRST_LINK(list) ((list)->next)
#define END_LINK(list) (list)
typedef SHM_QUEUE LockLink;
#endif

/*
 * In an idle session, any lock that is left is a session-level one.
 *
 * The partition locks are not needed.  Other processes touch our lists only
 * while we wait for a lock or hold one by the fast path, and an idle session
 * does neither.  The tag of a lock is constant while anyone holds it.
 */
bool
locks_advisory_held(void)
{
	PGPROC	   *proc = MyProc;

	for (int i = 0; i < NUM_LOCK_PARTITIONS; i++)
	{
		LockLink   *end = END_LINK(&proc->myProcLocks[i]);
		LockLink   *link = FIRST_LINK(&proc->myProcLocks[i]);

		for (; unlikely(link != end); link = link->next)
		{
			PROCLOCK   *proclock;

			proclock = (PROCLOCK *) ((char *) link - offsetof(PROCLOCK, procLink));
			if (proclock->tag.myLock->tag.locktag_type == LOCKTAG_ADVISORY)
				return true;
		}
	}
	return false;
}
