// What a failed request throws.

export class Problem extends Error {
  constructor(code, detail, status = 422, { remedies = [], setting = null, upload = null } = {}) {
    super(detail);
    Object.assign(this, { code, status, remedies, setting, upload });
  }

  /** Whether the same request may succeed later. */
  get isPassing() {
    if (this.code === "file_missing" || this.code === "file_damaged") return false;
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export function unreachable() {
  throw new Problem("unreachable", "The service does not answer. Check that it is running, and try again.", 0);
}

export function problemOf(status, body) {
  try {
    const { code, detail, ...fields } = JSON.parse(body);
    if (code && detail) return new Problem(code, detail, status, fields);
  } catch {
    // A proxy's own error page is not JSON.
  }
  return new Problem("unexpected_answer", `The service, or a proxy before it, answered with status ${status}.`, status);
}
