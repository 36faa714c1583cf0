-- Replaces a lock's value for a new term, or with '' deletes it, unless another has taken it.

local lock, expected, replacement, term = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
if redis.call('GET', lock) ~= expected then
  return 0
elseif replacement == '' then
  redis.call('UNLINK', lock)
else
  redis.call('SET', lock, replacement, 'PX', term)
end
return 1
