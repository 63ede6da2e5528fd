/*-------------------------------------------------------------------------
 *
 * wal.c
 *	  L and C: the server's WAL position, and this session's last commit.
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/wal.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#if PG_VERSION_NUM >= 150000
#include "access/xlogrecovery.h"
#endif

#include "internal.h"

static XLogRecPtr last_commit = InvalidXLogRecPtr;

/*
 * Only a transaction with an XID writes a commit record.  One without, such
 * as a SELECT that pruned a page, moves XactLastCommitEnd too, but to a
 * record that nobody is in a hurry to flush.
 */
void
wal_note_commit(void)
{
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
		last_commit = XactLastCommitEnd;
}

/* COMMIT PREPARED has just written a commit record for another XID. */
void
wal_note_commit_prepared(void)
{
	last_commit = XactLastRecEnd;
}

XLogRecPtr
wal_position(void)
{
	return RecoveryInProgress() ? GetXLogReplayRecPtr(NULL) : GetXLogInsertRecPtr();
}

XLogRecPtr
wal_last_commit(void)
{
	return last_commit;
}
