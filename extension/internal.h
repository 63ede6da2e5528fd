/*-------------------------------------------------------------------------
 *
 * internal.h
 *	  Declarations that the files of the module share.
 *
 * Each kind of session state has a file that answers one question about it.
 * hooks.c tells those files what happens, and message.c asks the questions.
 * It asks outside any transaction, so no answer may come from the catalogs.
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/internal.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef PGTETHER_INTERNAL_H
#define PGTETHER_INTERNAL_H

#include "access/xact.h"
#include "access/xlogdefs.h"
#include "lib/stringinfo.h"
#include "nodes/nodes.h"
#include "utils/guc.h"
#include "utils/guc_tables.h"

/*
 * Several answers rest on how the server arranges its private state.  That
 * has to be checked for each major version before this range is widened.
 */
#if PG_VERSION_NUM < 140000 || PG_VERSION_NUM >= 190000
#error "pgtether supports PostgreSQL 14 to 18"
#endif

/* Before 16, a module's symbols are visible to all other modules by default. */
#pragma GCC visibility push(hidden)

/* cursors.c */
extern bool cursors_held(void);

/* hooks.c */
extern void hooks_install(void);

/* irreversible.c */
extern void irreversible_install(void);
extern void irreversible_note(void);
extern void irreversible_note_call(Oid function);
extern bool irreversible_happened(void);

/* listen.c */
extern void listen_note_command(void);
extern bool listen_active(void);

/* locks.c */
extern bool locks_advisory_held(void);

/* message.c */
extern void message_install(void);
extern void message_set_rich(bool rich);

/* pairs.c */
extern void pairs_append(StringInfo buf, const char *key, const char *value);
extern void pairs_append_escaped(StringInfo buf, const char *text,
								 const char *reserved);

/* sequences.c */
extern bool sequences_used(void);

/* settings.c */
extern void settings_xact_event(XactEvent event);
extern void settings_report(StringInfo buf);

/* statements.c */
extern void statements_before_removal(const char *name);
extern void statements_after_removal(const char *name, bool succeeded);
extern void statements_after_prepare(const char *name);
extern bool statements_prepared_by_sql(void);
extern void statements_report(StringInfo buf);

/* temp.c */
extern void temp_install(void);
extern void temp_note_change(void);
extern void temp_note_drop(Oid classId, Oid objectId, int subId);
extern void temp_xact_event(XactEvent event);
extern bool temp_objects_exist(void);
extern bool temp_schema_exists(void);

/* twophase.c */
extern void twophase_note_prepare(void);
extern bool twophase_pending(void);

/* variables.c */
extern struct config_generic *variables_find(const char *name);
extern List *variables_set_by_session(void);

/* wal.c */
extern void wal_note_commit(void);
extern void wal_note_commit_prepared(void);
extern XLogRecPtr wal_position(void);
extern XLogRecPtr wal_last_commit(void);

#pragma GCC visibility pop

#endif							/* PGTETHER_INTERNAL_H */
