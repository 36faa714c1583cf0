-- For nginx: turns an Authorization header into "tenant/roles", or into "" if it is not valid.
-- A token is verified once, and remembered until it expires.

local base64 = require("ngx.base64")
local cjson = require("cjson.safe")
local ffi = require("ffi")
local lrucache = require("resty.lrucache")

-- nginx is linked with OpenSSL, so these need no library of their own.
ffi.cdef([[
  const void *EVP_sha256(void);
  unsigned char *HMAC(const void *digest, const char *key, int key_length,
                      const char *data, size_t data_length, unsigned char *out, unsigned *out_length);
]])

local SIGNATURE_BYTES = 32

local remembered = assert(lrucache.new(65536))
local secret

local function signature_of(text)
  local signature = ffi.new("unsigned char[?]", SIGNATURE_BYTES)
  ffi.C.HMAC(ffi.C.EVP_sha256(), secret, #secret, text, #text, signature, nil)
  return base64.encode_base64url(ffi.string(signature, SIGNATURE_BYTES))
end

local function verify(authorization)
  local header, payload, signature = authorization:match("^Bearer ([%w_-]+)%.([%w_-]+)%.([%w_-]+)$")
  if not header or signature ~= signature_of(header .. "." .. payload) then
    return ""
  end
  local claims = cjson.decode(base64.decode_base64url(payload))
  local lifetime = claims.exp - ngx.now()
  if lifetime <= 0 then
    return ""
  end
  table.sort(claims.roles)
  local scope = claims.tenant .. "/" .. table.concat(claims.roles, ",")
  remembered:set(authorization, scope, lifetime)
  return scope
end

return {
  trust = function(key)
    secret = key
  end,
  of = function(authorization)
    return authorization and (remembered:get(authorization) or verify(authorization)) or ""
  end,
}
