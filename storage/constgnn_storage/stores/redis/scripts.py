"""The Lua that runs in Redis. A script touches the keys of one partition only."""

import hashlib

LOADS: list[tuple[str, str, str]] = []
"""The commands that teach a server every script."""


def _script(flags: str, body: str) -> tuple[str, str]:
    source = f"#!lua flags={flags}\n{body}" if flags else f"#!lua\n{body}"
    LOADS.append(("SCRIPT", "LOAD", source))
    return "EVALSHA", hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()


HEADS = _script(
    "no-writes",
    """-- KEYS: stamp. ARGV: the lists' prefix, the last byte wanted, vertices.
local out = {redis.call('GET', KEYS[1])}
for i = 3, #ARGV do
  out[i - 1] = redis.call('GETRANGE', ARGV[1] .. ARGV[i], '0', ARGV[2])
end
return out
""",
)

RUNS = _script(
    "no-writes",
    """-- KEYS: stamp. ARGV: the lists' prefix, the stamp expected, packed (vertex, first slot, count).
-- Slots past the degree hold leftovers. If a write has shortened the list they wrap round instead.
-- A slot that damage has cut off reads as -1.
local stamp = redis.call('GET', KEYS[1])
local out = {}
for at = 1, #ARGV[3], 12 do
  local vertex, first, count = struct.unpack('<I4I4I4', ARGV[3], at)
  local key, degree = ARGV[1] .. vertex, first + count
  if stamp ~= ARGV[2] then
    degree = struct.unpack('<I4', redis.call('GETRANGE', key, 0, 3) .. '\\0\\0\\0\\0')
  end
  while count > 0 and degree > 0 do
    first = first % degree
    local taken = math.min(count, degree - first)
    local slots = redis.call('GETRANGE', key, 12 + 4 * first, 11 + 4 * (first + taken))
    out[#out + 1] = #slots == 4 * taken and slots or slots .. string.rep('\\255', 4 * taken - #slots)
    first, count = first + taken, count - taken
  end
end
return {stamp, table.concat(out)}
""",
)

SLOTS = _script(
    "no-writes",
    """-- KEYS: stamp. ARGV: the slot tables' prefix, then pairs of a vertex and a neighbour.
local out = {redis.call('GET', KEYS[1])}
for i = 2, #ARGV, 2 do
  out[#out + 1] = redis.call('HGET', ARGV[1] .. ARGV[i], ARGV[i + 1]) or -1
end
return out
""",
)

_GUARDED = """-- KEYS: a guard, then any witnesses.
-- ARGV: the witnesses' values, the guard's, then commands, each after its length.
-- A script that fails keeps its writes, so a step marks its guard with '!' first and may then be run again.
for i = 2, #KEYS do
  if redis.call('GET', KEYS[i]) ~= ARGV[i - 1] then return 0 end
end
local held = redis.call('GET', KEYS[1])
if held ~= ARGV[#KEYS] and held ~= ARGV[#KEYS] .. '!' then return 0 end
local at = #KEYS + 1
while at <= #ARGV do
  local last = at + tonumber(ARGV[at])
  redis.call(unpack(ARGV, at + 1, last))
  at = last + 1
end
return 1
"""
GUARDED = _script("", _GUARDED)
"""Refused whole when Redis is at its maxmemory."""
GUARDED_ANYWAY = _script("allow-oom", _GUARDED)
"""For finishing what was accepted, and for freeing memory."""

STEP = _script(
    "allow-oom",
    """-- KEYS: stamp, journal, then any witnesses. ARGV: the batch's prefix, then the witnesses' values.
-- It runs the batch's next step, and says whether the journal holds more.
for i = 3, #KEYS do
  if redis.call('GET', KEYS[i]) ~= ARGV[i - 1] then return 0 end
end
local stamp = (redis.call('GET', KEYS[1]) or ''):gsub('!', '')
local step = redis.call('HGET', KEYS[2], ARGV[1] .. stamp)
if not step then return 0 end
for _, command in ipairs(cmsgpack.unpack(step)) do redis.call(unpack(command)) end
return redis.call('EXISTS', KEYS[2])
""",
)

ACQUIRE = _script(
    "allow-oom",
    """-- KEYS: the lease, and who is next. ARGV: a token, the lease's and a place's milliseconds.
local holder, waiter = redis.call('GET', KEYS[1]), redis.call('GET', KEYS[2])
if holder == ARGV[1] then return 1 end
if waiter and waiter ~= ARGV[1] then return 0 end
if holder then
  if redis.call('PTTL', KEYS[2]) < ARGV[3] / 2 then  -- not at every poll, since a write may cost an fsync
    redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[3])
  end
  return 0
end
redis.call('DEL', KEYS[2])
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
""",
)
