/*-------------------------------------------------------------------------
 *
 * irreversible.c
 *	  X: has the session seeded random() or loaded a library?
 *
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

#include "internal.h"

static bool happened = false;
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

bool
irreversible_happened(void)
{
	return happened;
}
