# For hvdrun --config-file. The keys are horovodrun's; flags override the file.
controller: mpi

params:
  fusion_threshold_mb: 32
  cycle_time_ms: 2.5
  cache_capacity: 2048

logging:
  level: INFO
  with_timestamp: true
