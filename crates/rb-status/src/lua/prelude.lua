-- Turns a new Lua 5.1 state into the environment that Karmada gives its scripts.
-- Returns the two helpers that dialect.rs writes into a script.
local host = ...

-- Scripts assign to globals freely, even to `type` and `error`.
local error, next, pcall, rawset, select, setmetatable, type, unpack =
  error, next, pcall, rawset, select, setmetatable, type, unpack
local plain_tostring, concat, sort, format, gsub = tostring, table.concat, table.sort, string.format, string.gsub

local MAX_STRING_ARGUMENT = 1000000
-- Up to this length Go sorts by insertion, which keeps ties in order.
local MAX_INSERTION_SORT = 12

local function text(value)
  if type(value) == "number" then return host.number_text(value) end
  return plain_tostring(value)
end

-- Ends a wrapper, by a tail call: passes results on, or blames the script's own line for an error.
local function relay(name, ok, ...)
  if ok then return ... end
  error((gsub(text((...)), "'%?'", "'" .. name .. "'")), 3)
end

local function forbid(library, prefix, names)
  for _, name in next, names do
    library[name] = function() error(prefix .. name .. " is not available to interpreter scripts", 2) end
  end
end

tostring = text
math.huge = 1.7976931348623157e308

function print(...)
  local words = { ... }
  for i = 1, select("#", ...) do words[i] = text(words[i]) end
  host.print(concat(words, "\t") .. "\n")
end

-- A range is cut to the list's own.
function table.concat(list, separator, first, last)
  if type(list) == "table" then
    local texts = {}
    for key, value in next, list do texts[key] = type(value) == "number" and text(value) or value end
    if type(first) == "number" and first < 1 then first = 1 end
    if type(last) == "number" and last > #list then last = #list end
    list = texts
  end
  return relay("concat", pcall(concat, list, separator, first, last))
end

function table.sort(list, precedes)
  if type(list) ~= "table" or type(precedes) ~= "function" or #list > MAX_INSERTION_SORT then
    return relay("sort", pcall(sort, list, precedes))
  end
  for unsorted = 2, #list do
    for i = unsorted, 2, -1 do
      if not precedes(list[i], list[i - 1]) then break end
      list[i], list[i - 1] = list[i - 1], list[i]
    end
  end
end

-- As in Go, %s takes a value of any type, and so does %v.
function string.format(pattern, ...)
  local values, position = { ... }, 0
  if type(pattern) == "string" then
    pattern = gsub(pattern, "(%%[-+ #%d.]*)(.)", function(flags, verb)
      if verb == "%" then return end
      position = position + 1
      if verb == "s" or verb == "v" then
        values[position] = text(values[position])
        return flags .. "s"
      end
    end)
  end
  return format(pattern, unpack(values, 1, select("#", ...)))
end

for _, name in next, { "byte", "find", "format", "gfind", "gmatch", "lower", "match", "reverse", "sub", "upper" } do
  local unchecked = string[name]
  string[name] = function(subject, ...)
    if type(subject) == "string" and #subject > MAX_STRING_ARGUMENT then
      error("string." .. name .. " takes at most " .. MAX_STRING_ARGUMENT .. " bytes", 2)
    end
    return relay(name, pcall(unchecked, subject, ...))
  end
end

local kube = {}
for name, call in next, host.kube do
  kube[name] = function(...) return relay(name, call(...)) end
end

os = { time = os.time, date = os.date }
coroutine, gcinfo = nil, nil
package = { loaded = { _G = _G, kube = kube, math = math, os = os, string = string, table = table }, preload = {} }
local loaded, preload = package.loaded, package.preload
loaded.package = package

function require(name)
  if loaded[name] == nil then
    if preload[name] == nil then error("module " .. text(name) .. " not found; only kube can be required", 2) end
    loaded[name] = preload[name](name) or true
  end
  return loaded[name]
end

forbid(_G, "", {
  "collectgarbage", "dofile", "getfenv", "getmetatable", "load", "loadfile", "loadstring", "module", "newproxy",
  "rawequal", "rawget", "rawset", "setfenv", "setmetatable",
})
forbid(string, "string.", { "dump", "gsub", "rep" })
forbid(package, "package.", { "loadlib" })

-- `a .. b` runs as `a .. glue .. b`, from the right: the first step notes b, and the second joins the two.
local glue, right_operand = {}, nil

local function operand_text(value)
  if type(value) == "string" then return value end
  if type(value) == "number" then return text(value) end
  error("attempt to concatenate a " .. type(value) .. " value", 3)
end

setmetatable(glue, {
  __concat = function(left, right)
    if left ~= glue then return operand_text(left) .. right_operand end
    right_operand = operand_text(right)
    return glue
  end,
})

-- For each table that the script made: when each of its keys was first set.
local arrivals, clock = setmetatable({}, { __mode = "k" }), 0

local function note_arrival(subject, key)
  local times = arrivals[subject] or {}
  arrivals[subject], clock = times, clock + 1
  times[key] = times[key] or clock
end

local tracking = {
  __newindex = function(subject, key, value)
    if key == nil or key ~= key then error("table index is " .. text(key), 2) end
    if type(key) ~= "number" then note_arrival(subject, key) end
    rawset(subject, key, value)
  end,
}

-- Wraps each table constructor, and is told the names of its fields.
local function tracked(subject, ...)
  for _, key in next, { ... } do note_arrival(subject, key) end
  return setmetatable(subject, tracking)
end

-- Visits numbers in order, then the keys that came with the table by name, then the rest as they arrived.
function pairs(subject)
  if type(subject) ~= "table" then error("bad argument #1 to 'pairs' (table expected, got " .. type(subject) .. ")", 2) end
  local times, keys, others = arrivals[subject] or {}, {}, {}
  for key in next, subject do
    local group = type(key) == "number" and keys or others
    group[#group + 1] = key
  end
  sort(keys)
  sort(others, function(a, b)
    local a_time, b_time = times[a] or 0, times[b] or 0
    if a_time ~= b_time then return a_time < b_time end
    return plain_tostring(a) < plain_tostring(b)
  end)
  for i = 1, #others do keys[#keys + 1] = others[i] end

  local position = 0
  local function advance()
    for i = position + 1, #keys do
      position = i
      if subject[keys[i]] ~= nil then return keys[i], subject[keys[i]] end
    end
  end
  return advance, subject, nil
end

return glue, tracked
