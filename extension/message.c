/*-------------------------------------------------------------------------
 *
 * message.c
 *	  Turns each ReadyForQuery into a rich one on its way to the client.
 *
 * The server has no hook for this, but it sends every message through the
 * function table PqCommMethods, which we replace with a copy.
 *
 * Most messages equal the one before.  So the buffer keeps the pairs that
 * describe state, and they are formatted again only when the state differs.
 * The pairs that describe events (G, D) and those of other modules follow
 * them and are cut off after sending.
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/message.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "libpq/libpq.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "internal.h"
#include "pgtether.h"

#define READY_FOR_QUERY 'Z'
#define STATUS_IDLE 'I'

/* A buffer that one long message made larger than this is not kept. */
#define MAX_KEPT_BUFFER_BYTES (64 * 1024)

/* The keys of the flags.  The first six are sent even when they are 0. */
#define FLAG_KEYS "THPSNAMQX"

typedef enum Flag
{
	FLAG_TEMP_OBJECTS,
	FLAG_HELD_CURSORS,
	FLAG_TWO_PHASE,
	FLAG_SQL_PREPARE,
	FLAG_LISTEN,
	FLAG_ADVISORY_LOCKS,
	FLAG_TEMP_SCHEMA,
	FLAG_SEQUENCES,
	FLAG_IRREVERSIBLE,
	NUM_FLAGS
} Flag;

#define FIRST_OPTIONAL_FLAG FLAG_TEMP_SCHEMA

typedef struct SessionState
{
	uint32		flags;			/* bit n is Flag n */
	XLogRecPtr	position;
	XLogRecPtr	last_commit;
} SessionState;

static const PQcommMethods *next_methods;
static PQcommMethods rich_methods;
static bool send_rich = false;

static StringInfoData buffer;
static SessionState buffered_state;
static int	buffered_state_len = 0; /* 0 if the buffer holds no state */

static PgtetherHook **hooks;
static MemoryContext hook_context;

static uint32
idle_flags(void)
{
	return temp_objects_exist() << FLAG_TEMP_OBJECTS |
		cursors_held() << FLAG_HELD_CURSORS |
		twophase_pending() << FLAG_TWO_PHASE |
		statements_prepared_by_sql() << FLAG_SQL_PREPARE |
		listen_active() << FLAG_LISTEN |
		locks_advisory_held() << FLAG_ADVISORY_LOCKS |
		temp_schema_exists() << FLAG_TEMP_SCHEMA |
		sequences_used() << FLAG_SEQUENCES |
		irreversible_happened() << FLAG_IRREVERSIBLE;
}

static void
append_flag(Flag flag, bool value)
{
	const char	pair[] = {1, FLAG_KEYS[flag], 1, value ? '1' : '0'};

	appendBinaryStringInfo(&buffer, pair, sizeof(pair));
}

static void
append_lsn(const char *key, XLogRecPtr lsn)
{
	char		text[sizeof("FFFFFFFF/FFFFFFFF")];

	snprintf(text, sizeof(text), "%X/%X", LSN_FORMAT_ARGS(lsn));
	pairs_append(&buffer, key, text);
}

static void
format_state(const SessionState *state)
{
	resetStringInfo(&buffer);
	appendStringInfoChar(&buffer, STATUS_IDLE);

	for (Flag flag = 0; flag < FIRST_OPTIONAL_FLAG; flag++)
		append_flag(flag, state->flags & (1 << flag));

	append_lsn("L", state->position);
	if (state->last_commit != InvalidXLogRecPtr)
		append_lsn("C", state->last_commit);

	for (Flag flag = FIRST_OPTIONAL_FLAG; flag < NUM_FLAGS; flag++)
	{
		if (state->flags & (1 << flag))
			append_flag(flag, true);
	}

	buffered_state = *state;
	buffered_state_len = buffer.len;
}

static bool
is_valid_hook_key(const char *key)
{
	size_t		len = strlen(key);

	if (len == 0 || len > PG_UINT8_MAX)
		return false;
	if (len == 1 && key[0] >= 'A' && key[0] <= 'Z')
		return false;
	for (; *key; key++)
	{
		if (*key < '!' || *key > '~')
			return false;
	}
	return true;
}

static void
add_hook_pair(PgtetherMessage *message, const char *key, const char *value)
{
	if (key == NULL || value == NULL)
		elog(ERROR, "key or value of a ReadyForQuery pair is null");
	if (!is_valid_hook_key(key))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("invalid key for a ReadyForQuery pair: \"%s\"", key),
				 errdetail("A key is 1 to 255 printable ASCII characters, and single upper-case letters are reserved.")));

	pairs_append(&buffer, key, value);
}

static void
call_hooks(char status)
{
	MemoryContext oldcontext = MemoryContextSwitchTo(hook_context);

	/* A cancel request that came too late must not end the session. */
	HOLD_CANCEL_INTERRUPTS();
	for (PgtetherHook *hook = *hooks; hook != NULL; hook = hook->next)
	{
		PgtetherMessage message = {status, add_hook_pair};

		hook->func(&message, hook->arg);
	}
	RESUME_CANCEL_INTERRUPTS();

	MemoryContextSwitchTo(oldcontext);
	MemoryContextReset(hook_context);
}

static void
build_message(char status)
{
	SessionState state;

	state.flags = status == STATUS_IDLE ? idle_flags() : buffered_state.flags;
	state.position = wal_position();
	state.last_commit = wal_last_commit();

	if (buffered_state_len == 0 ||
		state.flags != buffered_state.flags ||
		state.position != buffered_state.position ||
		state.last_commit != buffered_state.last_commit)
		format_state(&state);

	buffer.data[0] = status;
	buffer.len = buffered_state_len;

	if (status == STATUS_IDLE)
		settings_report(&buffer);
	statements_report(&buffer);
	if (*hooks != NULL)
		call_hooks(status);
}

static void
allocate_buffer(void)
{
	MemoryContext oldcontext = MemoryContextSwitchTo(TopMemoryContext);

	initStringInfo(&buffer);
	buffered_state_len = 0;
	MemoryContextSwitchTo(oldcontext);
}

static pg_noinline int
put_rich_message(char status)
{
	bool		save_ExitOnAnyError = ExitOnAnyError;
	int			result;

	/*
	 * The server answers an ERROR with another ReadyForQuery, which would
	 * bring us back here without end.
	 */
	ExitOnAnyError = true;
	build_message(status);
	result = next_methods->putmessage(READY_FOR_QUERY, buffer.data, buffer.len);

	if (unlikely(buffer.maxlen > MAX_KEPT_BUFFER_BYTES))
	{
		pfree(buffer.data);
		allocate_buffer();
	}
	ExitOnAnyError = save_ExitOnAnyError;

	return result;
}

static int
put_message(char msgtype, const char *s, size_t len)
{
	if (msgtype == READY_FOR_QUERY && len == 1 && send_rich)
		return put_rich_message(s[0]);
	return next_methods->putmessage(msgtype, s, len);
}

void
message_install(void)
{
	allocate_buffer();
	hooks = (PgtetherHook **) find_rendezvous_variable(PGTETHER_RENDEZVOUS);
	hook_context = AllocSetContextCreate(TopMemoryContext, "pgtether hooks",
										 ALLOCSET_SMALL_SIZES);

	next_methods = PqCommMethods;
	rich_methods = *PqCommMethods;
	rich_methods.putmessage = put_message;
	PqCommMethods = &rich_methods;
}

void
message_set_rich(bool rich)
{
	send_rich = rich;
}
