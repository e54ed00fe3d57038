-- Sets a key of this route unless it is set, and returns what it holds. ARGV: unused, key, value.
redis.call('SET', ARGV[2], ARGV[3], 'NX')
return redis.call('GET', ARGV[2])
