/*-------------------------------------------------------------------------
 *
 * pgtether.c
 *	  The setting by which a client asks for rich ReadyForQuery messages.
 *
 * Loading the module only defines the setting.  Everything else is installed
 * when a client sets it, so other sessions run none of our code.
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/pgtether.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "replication/walsender.h"
#include "utils/memutils.h"

#include "internal.h"

PG_MODULE_MAGIC;

#if PG_VERSION_NUM < 160000
void		_PG_init(void);
#endif

typedef enum MessageFormat
{
	FORMAT_PLAIN,
	FORMAT_RICH
} MessageFormat;

static const struct config_enum_entry format_options[] = {
	{"plain", FORMAT_PLAIN, false},
	{"rich", FORMAT_RICH, false},
	{NULL, 0, false}
};

static int	format = FORMAT_PLAIN;

/*
 * Is this a client's backend that has not yet sent a ReadyForQuery?
 *
 * PostgresMain creates MessageContext once the start-up parameters have been
 * applied and the preloaded libraries loaded.  The test matters for a later
 * LOAD, which finds the start-up parameter waiting in a placeholder.
 */
static bool
client_is_starting(void)
{
	return MyProcPort != NULL && !am_walsender && MessageContext == NULL;
}

/*
 * A client that did not ask for rich messages cannot read them.  Requests
 * from elsewhere are overruled and not refused: a refusal would come back to
 * each plain client as a warning, and would fail every parallel worker.
 */
static bool
check_format(int *newval, void **extra, GucSource source)
{
	if (source != PGC_S_CLIENT || !client_is_starting())
		*newval = FORMAT_PLAIN;
	return true;
}

static void
assign_format(int newval, void *extra)
{
	static bool installed = false;

	if (newval == FORMAT_RICH && !installed)
	{
		hooks_install();
		message_install();
		installed = true;
	}

	/* A start-up packet can name the setting twice.  The last one counts. */
	message_set_rich(newval == FORMAT_RICH);
}

void
_PG_init(void)
{
	DefineCustomEnumVariable("pgtether.ready_for_query_message",
							 "Selects the format of ReadyForQuery messages.",
							 "Only a client's start-up packet can select \"rich\".",
							 &format,
							 FORMAT_PLAIN,
							 format_options,
							 PGC_BACKEND,
							 GUC_NOT_IN_SAMPLE | GUC_DISALLOW_IN_FILE,
							 check_format,
							 assign_format,
							 NULL);
}
