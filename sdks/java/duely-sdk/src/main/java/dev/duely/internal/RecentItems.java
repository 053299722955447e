package dev.duely.internal;

import duely.worker.v1.Worker.ItemRange;
import duely.worker.v1.Worker.Items;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** The latest chunks of items that a worker has read, which its next map tasks often need. */
final class RecentItems {
  private static final int CHUNKS_KEPT = 32;

  private record Key(long list, int first) {}

  private final Map<Key, Items> chunks = new LinkedHashMap<>();

  synchronized void add(long list, Items chunk) {
    chunks.put(new Key(list, chunk.getFirst()), chunk);
    if (chunks.size() > CHUNKS_KEPT) {
      chunks.remove(chunks.keySet().iterator().next());
    }
  }

  /** In the list's order. */
  synchronized List<Items> of(long list) {
    return chunks.keySet().stream()
        .filter(key -> key.list() == list)
        .sorted(Comparator.comparingInt(Key::first))
        .map(chunks::get)
        .toList();
  }

  /** As many of the range's items, from its first, as these chunks hold with no gap. */
  static List<String> select(ItemRange range, List<Items> chunks) {
    List<String> items = new ArrayList<>();
    for (Items chunk : chunks) {
      int from = range.getFirst() + items.size() - chunk.getFirst();
      if (from >= 0 && from < chunk.getItemsCount()) {
        items.addAll(
            chunk
                .getItemsList()
                .subList(
                    from, Math.min(chunk.getItemsCount(), from + range.getCount() - items.size())));
      }
    }
    return items;
  }
}
