/*-------------------------------------------------------------------------
 *
 * variables.c
 *	  Finds the configuration variables whose source is the session.
 *
 * This runs for every idle message, so it cannot look at all of the several
 * hundred variables.  How it avoids that depends on the server's version.
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/variables.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "internal.h"

/* The session sets these too, but they say nothing once a transaction ends. */
static const char *const transient_names[] = {
	"seed",
	"transaction_deferrable",
	"transaction_isolation",
	"transaction_read_only"
};
static const struct config_generic *transient[lengthof(transient_names)];

/* The last result, in TopMemoryContext; rewritten in place if possible */
static List *found = NIL;
static int	num_found;

static pg_noinline void
add_found(struct config_generic *variable)
{
	for (int i = 0; i < lengthof(transient); i++)
	{
		if (variable == transient[i])
			return;
	}

	if (num_found < list_length(found))
		lfirst(list_nth_cell(found, num_found)) = variable;
	else
	{
		MemoryContext oldcontext = MemoryContextSwitchTo(TopMemoryContext);

		found = lappend(found, variable);
		MemoryContextSwitchTo(oldcontext);
	}
	num_found++;
}

#if PG_VERSION_NUM >= 160000

/*
 * The server links the few variables that are not at their default into a
 * ring.  Its head is private, but is the one node that is no variable's.
 */
static dlist_node *ring_head = NULL;

static bool
is_link_of_any(dlist_node *node, struct config_generic **variables, int count)
{
	for (int i = 0; i < count; i++)
	{
		if (node == &variables[i]->nondef_link)
			return true;
	}
	return false;
}

static void
prepare_search(void)
{
	int			count;
	struct config_generic **variables = get_guc_variables(&count);
	dlist_node *start;
	dlist_node *node;

	/* The client has set this one, or we would not be here. */
	start = &variables_find("pgtether.ready_for_query_message")->nondef_link;
	for (node = start->next; is_link_of_any(node, variables, count); node = node->next)
	{
		if (node == start)
			elog(ERROR, "could not find the list of changed settings");
	}
	ring_head = node;
	pfree(variables);
}

static void
search(void)
{
	dlist_node *head = ring_head;

	for (dlist_node *node = head->next; node != head; node = node->next)
	{
		struct config_generic *variable =
			dlist_container(struct config_generic, nondef_link, node);

		if (unlikely(variable->source == PGC_S_SESSION))
			add_found(variable);
	}
}

struct config_generic *
variables_find(const char *name)
{
	return find_option(name, false, false, ERROR);
}

#else							/* PG_VERSION_NUM < 160000 */

/*
 * There is only an array of all variables.  Most have no assign hook, and to
 * those we give one that tells us when to look again.  A hook is not told its
 * variable, so ours cannot stand in for an existing one: the few settable
 * variables that have their own are polled instead.
 */
static bool assigned = false;

/* The variables to poll, those with our hook being set by the session */
static struct config_generic **polled = NULL;
static int	num_polled;
static int	num_always_polled;	/* the first ones have their own hook */

/*
 * Loading a library frees the placeholders that it replaces, even if the
 * number of variables stays the same.  So we check that each is in its place
 * before we trust any pointer.
 */
typedef struct Placeholder
{
	int			index;
	const struct config_generic *variable;
} Placeholder;

static Placeholder *placeholders = NULL;
static int	num_placeholders;

/* The variables that have our hook */
static struct config_generic **hooked = NULL;
static int	num_hooked;

static int	num_variables;

static void
on_assign_bool(bool newval, void *extra)
{
	assigned = true;
}

static void
on_assign_int(int newval, void *extra)
{
	assigned = true;
}

static void
on_assign_real(double newval, void *extra)
{
	assigned = true;
}

static void
on_assign_string(const char *newval, void *extra)
{
	assigned = true;
}

/* Give the variable our hook unless it has another.  Has it ours now? */
static bool
attach_hook(struct config_generic *variable)
{
#define ATTACH(type, hook) \
	do { \
		struct type *typed = (struct type *) variable; \
		if (typed->assign_hook == NULL) \
			typed->assign_hook = hook; \
		return typed->assign_hook == hook; \
	} while (0)

	switch (variable->vartype)
	{
		case PGC_BOOL:
			ATTACH(config_bool, on_assign_bool);
		case PGC_INT:
			ATTACH(config_int, on_assign_int);
		case PGC_REAL:
			ATTACH(config_real, on_assign_real);
		case PGC_STRING:
			ATTACH(config_string, on_assign_string);
		case PGC_ENUM:
			ATTACH(config_enum, on_assign_int);
	}
	return false;
#undef ATTACH
}

static void *
reallocate(void *array, Size element_size)
{
	if (array != NULL)
		pfree(array);
	return MemoryContextAlloc(TopMemoryContext, num_variables * element_size);
}

static pg_noinline void
prepare_search(void)
{
	struct config_generic **variables = get_guc_variables();

	num_variables = GetNumConfigOptions();
	polled = reallocate(polled, sizeof(*polled));
	hooked = reallocate(hooked, sizeof(*hooked));
	placeholders = reallocate(placeholders, sizeof(*placeholders));
	num_always_polled = num_hooked = num_placeholders = 0;

	for (int i = 0; i < num_variables; i++)
	{
		struct config_generic *variable = variables[i];

		if (variable->context != PGC_USERSET && variable->context != PGC_SUSET)
			continue;

		if (attach_hook(variable))
			hooked[num_hooked++] = variable;
		else
			polled[num_always_polled++] = variable;

		if (variable->flags & GUC_CUSTOM_PLACEHOLDER)
			placeholders[num_placeholders++] = (Placeholder) {i, variable};
	}
	assigned = true;
}

static bool
variables_came_or_went(void)
{
	if (GetNumConfigOptions() != num_variables)
		return true;

	for (int i = 0; i < num_placeholders; i++)
	{
		if (get_guc_variables()[placeholders[i].index] != placeholders[i].variable)
			return true;
	}
	return false;
}

static void
search(void)
{
	struct config_generic **end;

	if (variables_came_or_went())
		prepare_search();

	if (assigned)
	{
		num_polled = num_always_polled;
		for (int i = 0; i < num_hooked; i++)
		{
			if (hooked[i]->source == PGC_S_SESSION)
				polled[num_polled++] = hooked[i];
		}
		assigned = false;
	}

	end = polled + num_polled;
	for (struct config_generic **next = polled; next < end; next++)
	{
		if (unlikely((*next)->source == PGC_S_SESSION))
			add_found(*next);
	}
}

struct config_generic *
variables_find(const char *name)
{
	struct config_generic **variables = get_guc_variables();
	int			count = GetNumConfigOptions();

	for (int i = 0; i < count; i++)
	{
		if (strcmp(variables[i]->name, name) == 0)
			return variables[i];
	}
	elog(ERROR, "unrecognized configuration parameter \"%s\"", name);
	return NULL;				/* keep compiler quiet */
}

#endif							/* PG_VERSION_NUM */

/*
 * Returns a list of struct config_generic *, valid until the next command.
 * Its order is arbitrary but stays the same while nothing is set.  Call this
 * only between transactions, when no rollback can bring back an older value.
 */
List *
variables_set_by_session(void)
{
	if (unlikely(transient[0] == NULL))
	{
		for (int i = 0; i < lengthof(transient); i++)
			transient[i] = variables_find(transient_names[i]);
		prepare_search();
	}

	num_found = 0;
	search();

	if (num_found == 0 && found != NIL)
	{
		list_free(found);
		found = NIL;
	}
	else if (num_found < list_length(found))
		found = list_truncate(found, num_found);

	return found;
}
