// Rates and percentiles, from two readings of the server's counters.

export const PERCENTILES = [50, 95, 99];

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** The counters of the models that `isWanted` picks, added up. */
export function totalsOf({ models, bounds_s }, isWanted) {
  const picked = models.filter(isWanted);
  const errorsOf = ({ statuses }) => sum(Object.keys(statuses).map((status) => (status >= 400 ? statuses[status] : 0)));
  const buckets = [...bounds_s, Infinity].map((_, at) => sum(picked.map(({ buckets }) => buckets[at])));
  return {
    buckets,
    requests: sum(buckets),
    errors: sum(picked.map(errorsOf)),
    rows: sum(picked.map(({ n_rows }) => n_rows)),
  };
}

export function ratesBetween(earlier, later, isWanted) {
  const [before, after] = [earlier, later].map((reading) => totalsOf(reading, isWanted));
  // A restart or a deletion makes the counters fall.
  const rate = (name) => Math.max(0, after[name] - before[name]) / (later.clock_s - earlier.clock_s || 1);
  const buckets = after.buckets.map((count, at) => Math.max(0, count - before.buckets[at]));
  return {
    requests: rate("requests"),
    errors: rate("errors"),
    rows: rate("rows"),
    latenciesMs: PERCENTILES.map((percentile) => percentileMs(buckets, later.bounds_s, percentile)),
  };
}

/** Like Prometheus, it interpolates within a bucket and stops at the last bound. */
function percentileMs(buckets, bounds, percentile) {
  let rank = (sum(buckets) * percentile) / 100;
  if (!rank) return null;
  for (const [at, bound] of bounds.entries()) {
    const start = bounds[at - 1] ?? 0;
    if (rank <= buckets[at]) return 1000 * (start + ((bound - start) * rank) / buckets[at]);
    rank -= buckets[at];
  }
  return 1000 * bounds.at(-1);
}
