/*-------------------------------------------------------------------------
 *
 * settings.c
 *	  G: the settings that the session has changed.
 *
 * We look at the variables themselves, as no hook sees every change or knows
 * which changes a rollback undid.  A copy of their raw values tells cheaply
 * that nothing is new, which is the usual case.
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/settings.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/shortest_dec.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "internal.h"

#define RESERVED_IN_SETTINGS "&=!"

typedef struct Setting
{
	/* Only compared: loading a library can free a placeholder. */
	const struct config_generic *variable;
	const char *name;
	union config_var_val value;
} Setting;

/* What we saw last, and the text that it gave; all in seen_context */
static MemoryContext seen_context = NULL;
static Setting *seen = NULL;
static int	num_seen = 0;
static const char *last_sent = "";

static bool login_known = false;
static bool login_is_superuser = false;

/*
 * No setting lasts unless a transaction ends well, so this chance to read the
 * catalogs always comes before we need the answer.
 */
void
settings_xact_event(XactEvent event)
{
	if (unlikely(!login_known) &&
		(event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE))
	{
		login_is_superuser = superuser_arg(GetAuthenticatedUserId());
		login_known = true;
	}
}

/*
 * Show hooks are passed over: they may round, or read the catalogs.  The raw
 * value is also the one that set_config accepts.
 */
static inline union config_var_val
raw_value(const struct config_generic *variable)
{
	union config_var_val value = {0};

	switch (variable->vartype)
	{
		case PGC_BOOL:
			value.boolval = *((const struct config_bool *) variable)->variable;
			break;
		case PGC_INT:
			value.intval = *((const struct config_int *) variable)->variable;
			break;
		case PGC_REAL:
			value.realval = *((const struct config_real *) variable)->variable;
			break;
		case PGC_STRING:
			value.stringval = *((const struct config_string *) variable)->variable;
			if (value.stringval == NULL)
				value.stringval = "";
			break;
		case PGC_ENUM:
			value.enumval = *((const struct config_enum *) variable)->variable;
			break;
	}
	return value;
}

static bool
is_unchanged(const Setting *setting, const struct config_generic *variable)
{
	union config_var_val value;

	if (setting->variable != variable)
		return false;

	/* A custom variable may sit where a freed placeholder did. */
	if (variable->group == CUSTOM_OPTIONS &&
		strcmp(setting->name, variable->name) != 0)
		return false;

	value = raw_value(variable);
	switch (variable->vartype)
	{
		case PGC_BOOL:
			return value.boolval == setting->value.boolval;
		case PGC_INT:
			return value.intval == setting->value.intval;
		case PGC_REAL:
			/* Unlike ==, this tells 0 from -0. */
			return memcmp(&value.realval, &setting->value.realval,
						  sizeof(double)) == 0;
		case PGC_STRING:
			return strcmp(value.stringval, setting->value.stringval) == 0;
		case PGC_ENUM:
			return value.enumval == setting->value.enumval;
	}
	return false;
}

static void
append_entry(StringInfo text, struct config_generic *variable)
{
	union config_var_val value = raw_value(variable);
	bool		hidden = (variable->flags & GUC_SUPERUSER_ONLY) && !login_is_superuser;
	char		number[DOUBLE_SHORTEST_DECIMAL_LEN];
	const char *shown = number;

	if (hidden || variable->context != PGC_USERSET)
		appendStringInfoChar(text, '!');
	pairs_append_escaped(text, variable->name, RESERVED_IN_SETTINGS);
	if (hidden)
		return;

	switch (variable->vartype)
	{
		case PGC_BOOL:
			shown = value.boolval ? "on" : "off";
			break;
		case PGC_INT:
			snprintf(number, sizeof(number), "%d", value.intval);
			break;
		case PGC_REAL:
			double_to_shortest_decimal_buf(value.realval, number);
			break;
		case PGC_STRING:
			shown = value.stringval;
			break;
		case PGC_ENUM:
			shown = config_enum_lookup_by_value((struct config_enum *) variable,
												value.enumval);
			break;
	}
	appendStringInfoChar(text, '=');
	pairs_append_escaped(text, shown, RESERVED_IN_SETTINGS);
}

static int
compare_names(const ListCell *a, const ListCell *b)
{
	return strcmp(((const struct config_generic *) lfirst(a))->name,
				  ((const struct config_generic *) lfirst(b))->name);
}

/* The entries are sorted, so that equal settings give equal text. */
static char *
format_settings(List *variables)
{
	List	   *sorted = list_copy(variables);
	StringInfoData text;
	ListCell   *cell;

	list_sort(sorted, compare_names);
	initStringInfo(&text);
	foreach(cell, sorted)
	{
		if (text.len > 0)
			appendStringInfoChar(&text, '&');
		append_entry(&text, lfirst(cell));
	}
	list_free(sorted);

	return text.data;
}

static void
remember(List *variables)
{
	ListCell   *cell;

	seen = palloc(list_length(variables) * sizeof(Setting));
	num_seen = 0;
	foreach(cell, variables)
	{
		const struct config_generic *variable = lfirst(cell);
		Setting    *setting = &seen[num_seen++];

		setting->variable = variable;
		setting->name = pstrdup(variable->name);
		setting->value = raw_value(variable);
		if (variable->vartype == PGC_STRING)
			setting->value.stringval = pstrdup(setting->value.stringval);
	}
}

static pg_noinline void
report_change(StringInfo buf, List *variables)
{
	MemoryContext context = AllocSetContextCreate(TopMemoryContext,
												  "pgtether settings",
												  ALLOCSET_START_SMALL_SIZES);
	MemoryContext oldcontext = MemoryContextSwitchTo(context);
	char	   *text = format_settings(variables);

	remember(variables);
	MemoryContextSwitchTo(oldcontext);

	if (strcmp(text, last_sent) != 0)
		pairs_append(buf, "G", text);
	last_sent = text;

	if (seen_context != NULL)
		MemoryContextDelete(seen_context);
	seen_context = context;
}

/* Append G, if it differs from the last one. */
void
settings_report(StringInfo buf)
{
	List	   *variables = variables_set_by_session();
	bool		unchanged = list_length(variables) == num_seen;

	for (int i = 0; unchanged && i < num_seen; i++)
		unchanged = is_unchanged(&seen[i], list_nth(variables, i));

	if (!unchanged)
		report_change(buf, variables);
}
