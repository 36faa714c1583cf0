-- Redis, nginx and wrk all embed Lua 5.1 or LuaJIT.
std = "lua51"

files["gateway/src/**/*.lua"] = { read_globals = { "redis", "KEYS", "ARGV" } }
files["xtask/bench/scope.lua"] = { std = "ngx_lua" }
files["xtask/bench/wrk.lua"] = { globals = { "init", "request", "done" } }
