-- One step of an upgrade, unless that is over: 'append' a batch, note that the 'counted' data ends here, or
-- 'open' the log to new facts. ARGV: the step; then a batch's field, the batch and its origin, if it
-- has one; or nothing; or the time.
if log_is_open() then return 0 end
if ARGV[2] == 'append' then
  append(ARGV[3], ARGV[4], ARGV[5])
elseif ARGV[2] == 'counted' then
  call('HSETNX', LOG_STATE, 'upgraded', call('HGET', LOG_STATE, 'last') or 0)
else
  call('HSET', LOG_STATE, 'upgraded_at', ARGV[3])
end
return 1
