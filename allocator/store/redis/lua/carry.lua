-- Appends a batch that an upgrade has made, or with none opens the log to new facts. Once it is open, nothing
-- is done. ARGV: the time; then the batch's field and the batch.
if log_is_open() then return 0 end
if ARGV[3] then
  append(ARGV[3], ARGV[4])
else
  call('HSET', LOG_STATE, 'upgraded', call('HGET', LOG_STATE, 'last') or 0, 'upgraded_at', ARGV[2])
end
return 1
