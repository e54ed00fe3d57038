"""Every command that the source can send, against the rights that operators are told to give.

A command is a string in capitals that Redis knows as one, or a call's first word in any case.
"""

import ast
import re
from pathlib import Path

import pytest

from tests.harness.redis import RedisServer
from tests.harness.topologies import LEAST_RIGHTS

ROOT = Path(__file__).parents[2]
USES_CLIENT = re.compile(r"\.atomically\(|client\.call\(|store\.redis\.(client|server) import")
NEED_NO_RIGHT = {
    "hello",  # every user may
    "info",  # optional, and documented apart
    "sentinel|get-master-addr-by-name",  # sent as the Sentinels' own user
    "shutdown",  # sent only to the private Redis
}
# Users that were set up for 0.1.0 must go on working, so this list never changes.
RELEASED = """
    +eval +evalsha +time +wait +scan +type +exists +del +unlink +expire +pexpire +pexpireat +pexpiretime +get
    +set +incrby +hget +hmget +hgetall +hvals +hstrlen +hset +hsetnx +hincrby +hdel +lindex +llen +lrange
    +lpush +rpush +ltrim +zadd +zrem +zrange +zrangebyscore +xadd +xrange +xread +xtrim +cluster|slots
"""


def rights_in(rule):
    return set(re.findall(r"\+([a-z|-]+)", rule))


def documented():
    (rule,) = re.findall(r"ACL SETUSER.*?```", (ROOT / "docs" / "redis.md").read_text(), re.DOTALL)
    return rights_in(rule)


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    """The names of Redis's commands, and of subcommands as `cluster|slots`."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as redis:
        names = {name.decode() for name in redis.client.command_list()}
    return names | {"sentinel", "sentinel|get-master-addr-by-name"}


def in_lua(source, known):
    """A call's first word counts even if this Redis has no such command, for a newer one may."""
    code = re.sub(r"(?m)^\s*--.*", "", source)
    called = re.findall(r"""\bp?call\s*\(\s*['"](\w+)""", code)
    capitals = re.findall(r"""['"]([A-Z_]+)['"]""", code)
    return {word.lower() for word in called} | ({word.lower() for word in capitals} & known)


def in_python(source, known):
    found = set()
    for node in ast.walk(ast.parse(source)):
        children = list(ast.iter_child_nodes(node))
        words = [text_of(child) for child in children]
        for word, following in zip(words, [*words[1:], ""], strict=False):
            subcommand = f"{word}|{following}".lower()
            if word.isupper() and word.lower() in known:
                found.add(subcommand if subcommand in known else word.lower())
        if sends(node):
            found |= {word.lower() for word in first_words(node) if not word.isupper()}
            found |= {word.lower() for word in first_words(node)} - known
    return found


def text_of(node):
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def sends(node):
    return isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("call", "atomically")


def first_words(call):
    tuples = [argument.elts[0] for argument in call.args if isinstance(argument, ast.Tuple) and argument.elts]
    return list(filter(None, map(text_of, [*call.args[:1], *tuples])))


@pytest.fixture(scope="module")
def sent(known):
    """Each command, with a file that sends it."""
    found = {}
    for path in (ROOT / "allocator").rglob("*.lua"):
        found |= dict.fromkeys(in_lua(path.read_text(), known), path.name)
    for path in (ROOT / "allocator").rglob("*.py"):
        source = path.read_text()
        if path.is_relative_to(ROOT / "allocator/store/redis") or USES_CLIENT.search(source):
            found |= dict.fromkeys(in_python(source, known), path.name)
    assert found.keys() >= {"evalsha", "xadd", "cluster|slots"}, "the search has missed the source"
    return found


@pytest.mark.parametrize("rights", [documented(), rights_in(RELEASED)], ids=["documented", "released"])
def test_the_rights_cover_every_command(sent, rights):
    assert {command: file for command, file in sent.items() if command not in rights | NEED_NO_RIGHT} == {}


def test_the_tests_user_has_just_the_documented_rights():
    assert rights_in(" ".join(LEAST_RIGHTS)) == documented()


@pytest.mark.parametrize(
    ("search", "source", "command"),
    [
        (in_lua, "if call('HEXISTS', key, 'type') then", "hexists"),
        (in_lua, 'redis.pcall("hexpire", key)', "hexpire"),
        (in_lua, "call(late and 'SADD' or name, key)", "sadd"),
        (in_python, "client.atomically(('hlen', key, 'type'))", "hlen"),
        (in_python, "client.call('HEXPIRE', key)", "hexpire"),
        (in_python, "client.call('CONFIG', 'RESETSTAT')", "config|resetstat"),
        (in_python, "WRITE = {'set': 'SADD'}", "sadd"),
        (in_python, "commands = [('ZCARD', key) for key in keys]", "zcard"),
    ],
)
def test_a_command_is_found_however_it_is_written(known, search, source, command):
    assert search(source, known) == {command}
