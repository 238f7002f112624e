/** Remembers what `make` returned for up to 4,096 texts, and then starts afresh. */
export function cached<T>(make: (text: string) => T): (text: string) => T {
  const known = new Map<string, T>();
  return (text) => {
    let value = known.get(text);
    if (value === undefined) {
      if (known.size >= 4096) known.clear();
      value = make(text);
      known.set(text, value);
    }
    return value;
  };
}
