/*-------------------------------------------------------------------------
 *
 * pairs.c
 *	  The encoding of pairs, and of the names and values inside G and D.
 *
 * Copyright (c) 2026, The pgtether contributors
 *
 * IDENTIFICATION
 *	  extension/pairs.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "internal.h"

/* Returns the length of the UTF-8 character at s, or 0 if there is none. */
static int
utf8_char_length(const char *s)
{
	int			len = pg_utf_mblen((const unsigned char *) s);

	if (strnlen(s, len) < len || !pg_utf8_islegal((const unsigned char *) s, len))
		return 0;
	return len;
}

/*
 * Append a key and its value, as several pairs if the value is too long for
 * one.  Each piece is valid UTF-8 by itself.
 */
void
pairs_append(StringInfo buf, const char *key, const char *value)
{
	int			key_len = strlen(key);

	Assert(key_len > 0 && key_len <= PG_UINT8_MAX);

	do
	{
		char		piece[PG_UINT8_MAX];
		int			len = 0;

		while (*value != '\0' && len < sizeof(piece))
		{
			int			char_len;

			if (!IS_HIGHBIT_SET(*value))
				piece[len++] = *value++;
			else if ((char_len = utf8_char_length(value)) == 0)
			{
				piece[len++] = '?';
				value++;
			}
			else if (len + char_len <= sizeof(piece))
			{
				memcpy(piece + len, value, char_len);
				len += char_len;
				value += char_len;
			}
			else
				break;
		}

		appendStringInfoCharMacro(buf, (char) key_len);
		appendBinaryStringInfo(buf, key, key_len);
		appendStringInfoCharMacro(buf, (char) len);
		appendBinaryStringInfo(buf, piece, len);
	} while (*value != '\0');
}

/*
 * Append text, writing as %XX each byte that is reserved or is not visible
 * ASCII.  The result is the same in every encoding, which spares us a
 * conversion that might need the catalogs.
 */
void
pairs_append_escaped(StringInfo buf, const char *text, const char *reserved)
{
	for (const unsigned char *s = (const unsigned char *) text; *s; s++)
	{
		if (*s < '!' || *s > '~' || *s == '%' || strchr(reserved, *s))
			appendStringInfo(buf, "%%%02X", *s);
		else
			appendStringInfoCharMacro(buf, *s);
	}
}
