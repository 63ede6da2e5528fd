/**
 * Finds the SQL inside a PL/pgSQL body, the way pl_gram.y does: by reading up to the keyword that ends
 * each expression. libpg-query's own PL/pgSQL parser has no catalog, and so rejects ordinary functions,
 * such as those that assign to a field of a %ROWTYPE variable.
 *
 * The input is masked, so it has no comments and nothing to misread inside strings. Whatever is not
 * recognized here is passed on as SQL, and fails there.
 */

export interface PlpgsqlParts {
  /** Its statements, and its expressions as SELECTs. */
  readonly statements: string[];
  /** For each EXECUTE, the string its text visibly starts with, if any. */
  readonly dynamic: { readonly start: string | undefined; readonly whole: boolean }[];
  /** Names in its declarations that may be types. */
  readonly typeNames: string[];
  /** How many of `statements` run, in order, before anything that can branch. Undefined when all do. */
  unconditional: number | undefined;
  closesCursor: boolean;
  endsTransaction: boolean;
}

interface Token {
  /** Lower case, unless quoted. */
  readonly word: string;
  readonly start: number;
  readonly end: number;
  /** How many brackets enclose it. A bracket does not enclose itself. */
  readonly depth: number;
}

type Tokens = readonly Token[];

const TOKEN = /'[^']*'\/\*\*\/|(?:"[^"]*")+|[\w$\u0080-\uffff]+|:=|\.\.|<<|>>|\S/g;
const NAME = /^["a-z_\u0080-\uffff]/;
const QUERY_START = /^(?:\(|select|with|values|table|insert|update|delete|merge|explain|show|fetch|call)$/;

export function splitPlpgsql(masked: string): PlpgsqlParts {
  return new Splitter(masked).split();
}

function tokenize(text: string): Token[] {
  let depth = 0;
  return Array.from(text.matchAll(TOKEN), ({ 0: written, index: start }): Token => {
    if (written === ')' || written === ']') depth--;
    const word = written.startsWith('"')
      ? written
      : written.replace(/[A-Z]+/g, (upper) => upper.toLowerCase());
    const token = { word, start, end: start + written.length, depth };
    if (written === '(' || written === '[') depth++;
    return token;
  });
}

/** The tokens before and after the first of `words` outside brackets. Without one, all come before. */
function cut(tokens: Tokens, ...words: string[]): [before: Tokens, after: Tokens] {
  const at = tokens.findIndex((token) => token.depth === 0 && words.includes(token.word));
  return at < 0 ? [tokens, []] : [tokens.slice(0, at), tokens.slice(at + 1)];
}

function skip(tokens: Tokens, word: string): Tokens {
  return tokens[0]?.word === word ? tokens.slice(1) : tokens;
}

class Splitter {
  private readonly parts: PlpgsqlParts = {
    statements: [],
    dynamic: [],
    typeNames: [],
    unconditional: undefined,
    closesCursor: false,
    endsTransaction: false,
  };
  private readonly tokens: Tokens;
  private at = 0;
  private declaring = false;

  constructor(private readonly text: string) {
    this.tokens = tokenize(text);
  }

  split(): PlpgsqlParts {
    while (this.at < this.tokens.length) this.step();
    return this.parts;
  }

  private step(): void {
    const word = this.tokens[this.at]?.word;
    if (word === '<<' || word === '#') {
      // A label, or an option such as #variable_conflict use_column.
      this.at += 3;
    } else if (word === 'declare' || word === 'begin') {
      this.declaring = word === 'declare';
      this.at++;
    } else if (this.declaring) {
      this.declaration(this.until(';'));
    } else if (this.atAssignment()) {
      // The target too, for its subscripts.
      for (const side of cut(this.until(';'), ':=', '=')) this.expression(side);
    } else {
      if (word !== 'perform' && word !== 'set' && word !== 'select') this.branch();
      this.control(word);
    }
  }

  private branch(): void {
    this.parts.unconditional ??= this.parts.statements.length;
  }

  private atAssignment(): boolean {
    for (let at = this.at + 1; at < this.tokens.length; at++) {
      const { word, depth } = this.tokens[at] as Token;
      if (word === '.') at++;
      else if (depth === 0 && word !== '[' && word !== ']') return word === ':=' || word === '=';
    }
    return false;
  }

  private control(word: string | undefined): void {
    switch (word) {
      case 'else':
      case 'loop':
      case 'exception':
        this.at++;
        break;
      case 'if':
      case 'elsif':
      case 'elseif':
        this.condition(this.until('then').slice(1));
        break;
      case 'when':
        // An exception handler's conditions happen to parse as an expression too.
        this.expression(this.until('then').slice(1));
        break;
      case 'case':
        this.expression(this.until('when').slice(1));
        this.at--;
        break;
      case 'while':
        this.expression(this.until('loop').slice(1));
        break;
      case 'foreach':
        this.expression(cut(this.until('loop'), 'array')[1]);
        break;
      case 'for':
        this.loopSource(cut(this.until('loop'), 'in')[1]);
        break;
      default:
        this.simple(this.until(';'));
    }
  }

  /** A statement that runs up to its semicolon. */
  private simple(tokens: Tokens): void {
    const rest = tokens.slice(1);
    switch (tokens[0]?.word) {
      case 'end':
      case 'null':
      case 'get':
        break;
      case 'close':
        this.parts.closesCursor = true;
        break;
      case 'commit':
      case 'rollback':
        this.parts.endsTransaction = true;
        break;
      case 'exit':
      case 'continue':
        this.expression(cut(rest, 'when')[1]);
        break;
      case 'perform':
      case 'assert':
        this.expression(rest);
        break;
      case 'return':
        if (rest[0]?.word === 'query') this.query(rest.slice(1));
        else this.expression(skip(rest, 'next'));
        break;
      case 'raise':
        this.raise(rest);
        break;
      case 'fetch':
      case 'move':
        this.fetchCount(rest);
        break;
      case 'open':
        if (cut(rest, 'for')[1].length > 0) this.query(cut(rest, 'for')[1]);
        else this.cursorArguments(rest);
        break;
      default:
        this.query(tokens);
    }
  }

  private declaration(tokens: Tokens): void {
    const [cursor, query] = cut(tokens, 'for', 'is');
    if (cursor.slice(1).some((token) => token.word === 'cursor') && query.length > 0) {
      this.branch();
      this.query(query);
      return;
    }
    const [type, initial] = cut(tokens.slice(1), ':=', '=', 'default');
    for (const { word } of type) if (NAME.test(word)) this.parts.typeNames.push(word.replace(/"(.?)/g, '$1'));
    this.expression(initial);
  }

  /** As in a WHERE clause, NULL counts as false. */
  private condition(tokens: Tokens): void {
    const { statements } = this.parts;
    const at = statements.length;
    this.expression(tokens);
    if (statements.length > at) statements[at] = `SELECT WHERE (${statements[at]})`;
  }

  private loopSource(tokens: Tokens): void {
    const [low, high] = cut(skip(tokens, 'reverse'), '..');
    const first = tokens[0]?.word ?? '';
    if (high.length > 0) for (const bound of [low, ...cut(high, 'by')]) this.expression(bound);
    else if (first === 'execute' || QUERY_START.test(first)) this.query(tokens);
    else this.cursorArguments(tokens);
  }

  private raise(tokens: Tokens): void {
    const [message, options] = cut(tokens, 'using');
    this.expression(cut(message, ',')[1]);
    for (let rest = options; rest.length > 0; rest = cut(rest, ',')[1])
      this.expression(cut(rest, ',')[0].slice(2));
  }

  private fetchCount(tokens: Tokens): void {
    const [direction, cursor] = cut(tokens, 'from', 'in');
    const keyword = /^(?:next|prior|first|last|absolute|relative|forward|backward)$/.test(
      direction[0]?.word ?? '',
    );
    if (cursor.length > 0) this.expression(skip(keyword ? direction.slice(1) : direction, 'all'));
  }

  /** They may be named, so they parse only as the arguments of some harmless function. */
  private cursorArguments(tokens: Tokens): void {
    const open = tokens.findIndex((token) => token.word === '(');
    if (open >= 0) this.parts.statements.push(`SELECT num_nulls${this.textOf(tokens.slice(open))}`);
  }

  private query(tokens: Tokens): void {
    const [before, after] = this.aroundInto(tokens);
    if (tokens[0]?.word !== 'execute') {
      this.parts.statements.push(`${this.textOf(before)} ${this.textOf(after)}`);
      return;
    }
    const [command, parameters] = cut(before.slice(1), 'using');
    const first = skip(skip(skip(command, 'format'), '('), 'e')[0]?.word;
    const start = first?.startsWith("'") ? first.slice(1, first.lastIndexOf("'")) : undefined;
    this.parts.dynamic.push({ start, whole: command.length === 1 });
    for (const part of [command, parameters, skip(after, 'using')]) this.expression(part);
  }

  /** Takes out INTO [STRICT] target, ..., which belongs to PL/pgSQL unless it follows INSERT or MERGE. */
  private aroundInto(tokens: Tokens): [before: Tokens, after: Tokens] {
    const into = tokens.findIndex(
      (token, at) => token.word === 'into' && !/^(?:insert|merge)$/.test(tokens[at - 1]?.word ?? ''),
    );
    if (into < 0 || tokens[0]?.word === 'import') return [tokens, []];
    let end = into + (tokens[into + 1]?.word === 'strict' ? 3 : 2);
    while (tokens[end]?.word === '.' || tokens[end]?.word === ',') end += 2;
    return [tokens.slice(0, into), tokens.slice(end)];
  }

  private expression(tokens: Tokens): void {
    if (tokens.length > 0) this.parts.statements.push(`SELECT ${this.textOf(tokens)}`);
  }

  /** Consumes the tokens up to `word` outside brackets, and that word. */
  private until(word: string): Tokens {
    const start = this.at;
    for (; this.at < this.tokens.length; this.at++) {
      const token = this.tokens[this.at] as Token;
      if (token.word === word && token.depth === 0) return this.tokens.slice(start, this.at++);
    }
    // Only the final END may go without its semicolon.
    if (this.tokens[start]?.word !== 'end') throw new SyntaxError(`missing ${word}`);
    return this.tokens.slice(start);
  }

  private textOf(tokens: Tokens): string {
    return this.text.slice(tokens[0]?.start ?? 0, tokens.at(-1)?.end ?? 0);
  }
}
