/** Cutting UTF-8 between its characters. */

/** The length of the longest start of `data` within `limit` that ends between characters. */
export function boundary(data: Uint8Array, limit: number): number {
  if (limit >= data.length) return data.length;
  while (limit > 0 && (data[limit]! & 0xc0) === 0x80) limit--;
  return limit;
}

/** At most `limit` bytes, with a mark if that is not all. */
export function shorten(text: string, limit: number): string {
  if (Buffer.byteLength(text) <= limit) return text;
  const data = Buffer.from(text.slice(0, limit));
  return `${data.toString("utf8", 0, boundary(data, limit - Buffer.byteLength("…")))}…`;
}
