/*-------------------------------------------------------------------------
 *
 * pgtether.h
 *	  Lets another module add pairs to a rich ReadyForQuery.
 *
 * The modules meet in a rendezvous variable and share no symbol, so they can
 * be loaded in either order.  Without pgtether a hook is never called.
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/pgtether.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef PGTETHER_H
#define PGTETHER_H

#include "fmgr.h"

/* An incompatible change to the structs below gets a new name here. */
#define PGTETHER_RENDEZVOUS "pgtether hooks 1"

/* The message being built.  Valid only during the call of a hook. */
typedef struct PgtetherMessage PgtetherMessage;

struct PgtetherMessage
{
	char		status;			/* 'I', 'T' or 'E' */
	void		(*add_pair) (PgtetherMessage *message,
							 const char *key, const char *value);
};

/*
 * Called for every ReadyForQuery of a rich session, in a memory context that
 * is reset afterwards.
 *
 * There may be no transaction, or a failed one, so a hook MUST NOT read the
 * catalogs or run SQL.  Any ERROR is raised as FATAL and ends the session.
 */
typedef void (*pgtether_hook_type) (PgtetherMessage *message, void *arg);

typedef struct PgtetherHook
{
	pgtether_hook_type func;
	void	   *arg;
	struct PgtetherHook *next;	/* set by pgtether_register_hook */
} PgtetherHook;

/*
 * Register a hook, usually from _PG_init.  The struct must last as long as
 * the process.  Hooks run in the order of registration; registering one again
 * does nothing.
 */
static inline void
pgtether_register_hook(PgtetherHook *hook)
{
	PgtetherHook **link;

	link = (PgtetherHook **) find_rendezvous_variable(PGTETHER_RENDEZVOUS);
	for (; *link != NULL; link = &(*link)->next)
	{
		if (*link == hook)
			return;
	}
	hook->next = NULL;
	*link = hook;
}

/*
 * Add a pair from within a hook.  Both strings are copied.
 *
 * The key is 1 to 255 bytes of printable ASCII without spaces, and not a
 * single upper-case letter; "module.name" is the convention.  The value is
 * UTF-8 of any length.  A byte that is not valid there is sent as '?'.
 */
static inline void
pgtether_add_pair(PgtetherMessage *message, const char *key, const char *value)
{
	message->add_pair(message, key, value);
}

#endif							/* PGTETHER_H */
