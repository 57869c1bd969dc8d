// What a failed request throws.

export class Problem extends Error {
  constructor(code, detail, status = 422) {
    super(detail);
    Object.assign(this, { code, status });
  }

  /** Whether the same request may succeed later. */
  get isPassing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export function unreachable() {
  throw new Problem("unreachable", "The service does not answer. Check that it is running, and try again.", 0);
}

export function problemOf(status, body) {
  try {
    const { code, detail } = JSON.parse(body);
    if (code && detail) return new Problem(code, detail, status);
  } catch {
    // A proxy's own error page is not JSON.
  }
  return new Problem("unexpected_answer", `The service, or a proxy before it, answered with status ${status}.`, status);
}
