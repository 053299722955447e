package dev.duely;

/** How a run divides into tasks. */
public enum Mode {
  /** One task. */
  SINGLE,
  /** A task for each shard, which reads {@link JobContext#shard}. */
  SHARDED,
  /** A task on each worker. */
  BROADCAST,
  /** A task for each item of the {@link DuelySplit}. */
  MAP,
  /** The same, and then the {@link DuelyReduce}. */
  MAP_REDUCE
}
