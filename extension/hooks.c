/*-------------------------------------------------------------------------
 *
 * hooks.c
 *	  Passes the server's events to the files that track session state.
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/hooks.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/objectaccess.h"
#include "commands/prepare.h"
#include "tcop/utility.h"

#include "internal.h"

static ProcessUtility_hook_type next_ProcessUtility;
static object_access_hook_type next_object_access;

/* What a utility command may do to the state that we track */
typedef struct UtilityEffects
{
	const char *prepares;		/* name of a new statement, or NULL */
	bool		removes;		/* does it remove prepared statements? */
	const char *removes_name;	/* if so, which?  NULL means all */
	bool		listens;		/* may the set of channels change? */
	bool		loads;
	bool		commits_prepared;
} UtilityEffects;

static UtilityEffects
utility_effects(Node *command)
{
	UtilityEffects effects = {0};

	switch (nodeTag(command))
	{
		case T_PrepareStmt:
			/* If the name is taken, the command is about to fail. */
			if (!FetchPreparedStatement(((PrepareStmt *) command)->name, false))
				effects.prepares = ((PrepareStmt *) command)->name;
			break;
		case T_DeallocateStmt:
			effects.removes = true;
			effects.removes_name = ((DeallocateStmt *) command)->name;
			break;
		case T_DiscardStmt:
			if (((DiscardStmt *) command)->target == DISCARD_ALL)
				effects.removes = effects.listens = true;
			break;
		case T_ListenStmt:
		case T_UnlistenStmt:
			effects.listens = true;
			break;
		case T_LoadStmt:
			effects.loads = true;
			break;
		case T_TransactionStmt:
			effects.commits_prepared =
				((TransactionStmt *) command)->kind == TRANS_STMT_COMMIT_PREPARED;
			break;
		default:
			break;
	}
	return effects;
}

static void
on_utility(PlannedStmt *pstmt, const char *queryString, bool readOnlyTree,
		   ProcessUtilityContext context, ParamListInfo params,
		   QueryEnvironment *queryEnv, DestReceiver *dest, QueryCompletion *qc)
{
	const UtilityEffects effects = utility_effects(pstmt->utilityStmt);
	volatile bool succeeded = false;

	if (effects.listens)
		listen_note_command();
	if (effects.removes)
		statements_before_removal(effects.removes_name);

	PG_TRY();
	{
		next_ProcessUtility(pstmt, queryString, readOnlyTree, context,
							params, queryEnv, dest, qc);
		succeeded = true;
	}
	PG_FINALLY();
	{
		/* An error does not undo what was done to prepared statements. */
		if (effects.prepares)
			statements_after_prepare(effects.prepares);
		if (effects.removes)
			statements_after_removal(effects.removes_name, succeeded);
	}
	PG_END_TRY();

	if (effects.loads)
		irreversible_note();
	if (effects.commits_prepared)
		wal_note_commit_prepared();
}

static void
on_object_access(ObjectAccessType access, Oid classId, Oid objectId,
				 int subId, void *arg)
{
	if (next_object_access)
		next_object_access(access, classId, objectId, subId, arg);

	switch (access)
	{
		case OAT_POST_CREATE:
		case OAT_POST_ALTER:
			temp_note_change();
			break;
		case OAT_DROP:
			temp_note_drop(classId, objectId, subId);
			break;
		case OAT_FUNCTION_EXECUTE:
			irreversible_note_call(objectId);
			break;
		default:
			break;
	}
}

static void
on_xact_event(XactEvent event, void *arg)
{
	temp_xact_event(event);
	settings_xact_event(event);

	if (event == XACT_EVENT_COMMIT)
		wal_note_commit();
	else if (event == XACT_EVENT_PRE_PREPARE)
		twophase_note_prepare();
}

void
hooks_install(void)
{
	next_ProcessUtility =
		ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = on_utility;

	next_object_access = object_access_hook;
	object_access_hook = on_object_access;

	RegisterXactCallback(on_xact_event, NULL);

	irreversible_install();
	temp_install();
}
