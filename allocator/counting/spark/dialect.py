"""From DuckDB's SQL to Spark's. Spark cannot change a table, so each statement becomes a query."""

from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import sqlglot
from sqlglot import ErrorLevel, exp

from allocator.counting.sql_files import source

_TYPES = {exp.DType.UBIGINT: exp.DType.BIGINT, exp.DType.UTINYINT: exp.DType.INT}


class Effect(Enum):
    """What becomes of a query's rows."""

    RESULT = auto()
    VIEW = auto()  # they are the target, and are computed wherever it is read
    TABLE = auto()  # they are the target, and are computed now
    APPEND = auto()
    APPEND_BY_NAME = auto()


class Step(NamedTuple):
    effect: Effect
    target: str
    query: str  # with a `{name}` for each of `tables`, and `{variables[name]}` for a variable
    tables: set[str]


class _Macro(NamedTuple):
    parameters: list[str]
    body: exp.Expr


@cache
def translate(sql: str) -> list[Step]:
    return [_step(statement) for statement in _parse(sql)]


def _parse(sql: str) -> list[exp.Expr]:
    return [one for one in sqlglot.parse(sql, "duckdb") if one and not isinstance(one, exp.Semicolon)]


def _step(statement: exp.Expr) -> Step:
    effect, target, query = _as_query(statement)
    query = _expanded(query)
    own_names = {one.alias for one in query.find_all(exp.CTE)}
    tables = [table for table in query.find_all(exp.Table) if table.name not in own_names]
    names = {table.name for table in tables}
    for table in tables:
        table.set("alias", exp.TableAlias(this=exp.to_identifier(table.alias_or_name)))
        table.set("this", exp.var(f"{{{table.name}}}"))
    for cte in query.find_all(exp.CTE):
        cte.set("materialized", None)
    text = query.sql("spark", comments=False, unsupported_level=ErrorLevel.RAISE)
    return Step(effect, target, text, names)


def _as_query(statement: exp.Expr) -> tuple[Effect, str, exp.Expr]:
    match statement:
        case exp.Query():
            return Effect.RESULT, "", statement
        case exp.Create(this=exp.Schema(this=table, expressions=columns)):
            nulls = [exp.cast(exp.null(), column.kind).as_(column.name) for column in columns]
            return Effect.VIEW, table.name, exp.select(*nulls).limit(0)
        case exp.Create(this=table, expression=query):
            is_computed_now = statement.kind == "TABLE" and statement.find(exp.TemporaryProperty)
            query.set("order", None)  # it is only how DuckDB should lay out the rows
            return Effect.TABLE if is_computed_now else Effect.VIEW, table.name, query
        case exp.Insert(this=table, expression=query):
            return (
                Effect.APPEND_BY_NAME if statement.args.get("by_name") else Effect.APPEND,
                table.name,
                query,
            )
        case exp.Delete(this=table) if not statement.args.get("using"):
            where = statement.args.get("where")
            is_deleted = exp.func("coalesce", where.this, exp.false()) if where else exp.true()
            return Effect.VIEW, table.name, exp.select("*").from_(table).where(exp.not_(is_deleted))
    raise NotImplementedError(f"Spark cannot run {statement.sql('duckdb', comments=False)[:80]}")


def _expanded(tree: exp.Expr) -> exp.Expr:
    """With macros written out, and Spark's words for what sqlglot leaves alone."""

    def replacement(node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.DataType) and node.this in _TYPES:
            return exp.DataType.build(_TYPES[node.this])
        if not isinstance(node, exp.Anonymous):
            return node
        name, arguments = node.name.lower(), [_expanded(one) for one in node.expressions]
        if name == "getvariable":
            return exp.var(f"{{variables[{arguments[0].name}]}}")
        if name in _macros():
            return _called(_macros()[name], arguments)
        return exp.Anonymous(this="xxhash64" if name == "hash" else name, expressions=arguments)

    return tree.transform(replacement)


def _called(macro: _Macro, arguments: list[exp.Expr]) -> exp.Expr:
    given = dict(zip(macro.parameters, arguments, strict=True))

    def argument(node: exp.Expr) -> exp.Expr:
        return exp.paren(given[node.name]) if isinstance(node, exp.Column) else node

    return exp.paren(_expanded(macro.body).transform(argument))


@cache
def _macros() -> dict[str, _Macro]:
    return {
        macro.this.this.name: _Macro([one.name for one in macro.this.expressions], macro.expression)
        for macro in _parse(source("rules/macros") + source("spark/macros"))
    }
